"""Cloning with no simulator: spaces from the demonstrations, and an env that only has them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack

from sb3_ilcr.common.checks import check_count
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos import Demonstrations
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.envs import FRAME_STACK

#: Whole-numbered actions beyond this are amounts, such as a throttle in per cent, rather than choices
_MAX_CHOICES = 64
#: A smaller matrix of bytes is a table rather than a grey picture
_MIN_IMAGE_SIDE = 16


class NoSimulator(gym.Env):
    """Stands in for an env of which only the spaces are known."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **kwargs: Any) -> Any:
        raise ValueError("This model was cloned without a simulator. Give it a real env to play in.")

    def step(self, action: Any) -> Any:
        return self.reset()


def offline_env(observation_space: spaces.Space, action_space: spaces.Space, n_stack: int) -> VecEnv:
    """An env with these spaces and this frame stack, which cannot be played."""
    env = DummyVecEnv([lambda: NoSimulator(observation_space, action_space)])
    return VecFrameStack(env, n_stack) if check_count("n_stack", n_stack) > 1 else env


def is_atari_data(demos: Demonstrations) -> bool:
    """Whether the demonstrations say that they are frames of an Atari game."""
    return demos.env is not None and "frame_skip" in demos.env.preprocessing


def offline_arguments(demos: Demonstrations, given: EnvInfo, n_stack: int | None) -> tuple[dict[str, Any], bool]:
    """
    The arguments of :func:`offline_env`, and whether the action space had to be inferred.

    :param demos: The demonstrations, whose file may record the spaces
    :param given: The spaces that the user gave, which come first
    :param n_stack: By default single Atari frames are stacked as in :func:`sb3_ilcr.envs.make_env`, and nothing else
    """
    recorded = demos.env or EnvInfo()
    frames = recorded.observation_space if given.observation_space is None else given.observation_space
    actions = recorded.action_space if given.action_space is None else given.action_space
    frames = infer_observation_space(demos) if frames is None else frames
    if n_stack is None:
        n_stack = FRAME_STACK if is_atari_data(demos) and (frames.shape or ())[2:] == (1,) else 1
    arguments = {"observation_space": frames, "action_space": infer_action_space(demos) if actions is None else actions}
    return arguments | {"n_stack": n_stack}, actions is None


def infer_observation_space(demos: Demonstrations) -> spaces.Space:
    """Images for arrays of bytes, Discrete for single integers, and otherwise a Box with no bounds."""
    found: dict[str, spaces.Space] = {}
    for key, first in parts(demos.episodes[0].obs).items():
        shape = first.shape[1:]
        if first.dtype == np.uint8 and (len(shape) == 3 or (len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE)):
            found[key] = spaces.Box(0, 255, (*shape, 1)[:3], np.uint8)
        elif first.dtype.kind in "iu" and not shape and (states := _joined(demos, key)).min() >= 0:
            found[key] = spaces.Discrete(int(states.max()) + 1)
        else:
            found[key] = spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)
    return whole(found) if "" in found else spaces.Dict(found)


def _joined(demos: Demonstrations, key: str) -> np.ndarray:
    return np.concatenate([parts(episode.obs)[key].ravel() for episode in demos.episodes])


def infer_action_space(demos: Demonstrations) -> spaces.Space:
    """Choices for small whole numbers from 0, and otherwise a Box that just holds the demonstrated actions."""
    shapes = {episode.actions.shape[1:] or (1,) for episode in demos.episodes}
    if len(shapes) > 1:
        raise ValueError(f"The episodes' actions have different shapes, {sorted(shapes)}. Give them all the same.")
    shape = shapes.pop()
    actions = np.concatenate([episode.actions.reshape(-1, *shape) for episode in demos.episodes]).astype(np.float64)
    low, high = actions.min(0), actions.max(0)
    if len(shape) > 1 or (actions % 1).any() or low.min() < 0 or high.max() >= _MAX_CHOICES:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if shape == (1,):
        return spaces.Discrete(int(high[0]) + 1)
    return spaces.MultiBinary(shape[0]) if high.max() <= 1 else spaces.MultiDiscrete(high.astype(int) + 1)
