"""Environments as the benchmark protocol builds them."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

STICKY_ACTIONS = 0.25
FRAME_STACK = 4


def is_atari(env_id: str) -> bool:
    """Whether ``env_id`` names an Atari game."""
    return "AtariEnv" in str(gym.spec(env_id).entry_point)


def make_env(env_id: str, n_envs: int = 8, seed: int | None = None, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
    """
    Make a monitored vector env. Atari games get sticky actions, ``AtariWrapper`` and a stack of four frames.

    :param env_id: A Gymnasium id
    :param n_envs: The number of copies
    :param seed: The first copy's seed; the others count up from it
    :param env_kwargs: Arguments for ``gym.make``
    """
    if not is_atari(env_id):
        return make_vec_env(env_id, n_envs, seed, env_kwargs=env_kwargs)
    env_kwargs = {"repeat_action_probability": STICKY_ACTIONS, **(env_kwargs or {})}
    return VecFrameStack(make_atari_env(env_id, n_envs, seed, env_kwargs=env_kwargs), FRAME_STACK)
