"""Environments as the benchmark protocol builds them."""

from contextlib import suppress
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_ilcr.ale import FastAtariWrapper

with suppress(ImportError):
    import ale_py  # Importing it registers the Atari games

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

STICKY_ACTIONS = 0.25
FRAME_STACK = 4


def env_spec(env_id: str) -> EnvSpec:
    """
    Look up an env in Gymnasium's registry.

    :param env_id: A Gymnasium id. As in ``gym.make``, ``module:Name-v0`` first imports the module that registers it.
    """
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        raise ValueError(
            f"Unknown env {env_id!r}: {error} Atari games need `pip install ale-py`, "
            "and an env of your own is named `module:Name-v0`."
        ) from error


def is_atari(env_id: str) -> bool:
    """Whether ``env_id`` names an Atari game."""
    return "AtariEnv" in str(env_spec(env_id).entry_point)


def make_env(env_id: str, n_envs: int = 8, seed: int | None = None, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
    """
    Make a monitored vector env. Atari games get sticky actions, ``AtariWrapper``'s frames and a stack of four frames.

    :param env_id: A Gymnasium id
    :param n_envs: The number of copies
    :param seed: The first copy's seed; the others count up from it
    :param env_kwargs: Arguments for ``gym.make``
    """
    if not is_atari(env_id):
        return make_vec_env(env_id, n_envs, seed, env_kwargs=env_kwargs)
    # AtariWrapper skips frames, so the emulator must not, whichever id names the game.
    env_kwargs = {"repeat_action_probability": STICKY_ACTIONS, "frameskip": 1, **(env_kwargs or {})}
    env = make_vec_env(env_id, n_envs, seed, wrapper_class=FastAtariWrapper, env_kwargs=env_kwargs)
    return VecFrameStack(env, FRAME_STACK)
