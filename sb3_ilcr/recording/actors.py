"""Models and functions behind one interface: observations and episode starts in, actions out."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.recording.games import observation_of

Actor = Callable[[Any, np.ndarray], np.ndarray]


def model_actor(model: Any, env: VecEnv, deterministic: bool) -> Actor:
    """Act with anything that has SB3's ``predict``, keeping its recurrent state and passing it any action masks."""
    masked = "action_masks" in inspect.signature(model.predict).parameters and env.has_attr("action_masks")
    state = None

    def act(obs: Any, starts: np.ndarray) -> np.ndarray:
        nonlocal state
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if masked else {}
        actions, state = model.predict(obs, state=state, episode_start=starts, deterministic=deterministic, **masks)
        return actions

    return act


def function_actor(function: Callable[[Any], Any], env: VecEnv) -> Actor:
    """Act with a function from one observation to one action."""

    def act(obs: Any, starts: np.ndarray) -> np.ndarray:
        actions = (function(observation_of(obs, index)) for index in range(env.num_envs))
        return np.stack([as_action(action, env.action_space) for action in actions])

    return act


def as_action(value: Any, space: spaces.Space) -> np.ndarray:
    """Turn a value into a member of the space. A continuous one is clipped to its bounds, as SB3 clips a policy's."""
    try:
        numbers = np.asarray(value, dtype=np.float64).reshape(space.shape or ())
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if np.isfinite(numbers).all():
        if isinstance(space, spaces.Box):
            return numbers.clip(space.low, space.high).astype(space.dtype)
        action = numbers.astype(space.dtype)
        if (action == numbers).all() and action in space:
            return action
    raise ValueError(f"The action {value!r} is not in the env's action space, {space}.")
