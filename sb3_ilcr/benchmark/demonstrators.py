"""Scripted demonstrators: functions of the observation and the env, which give every seed fresh demonstrations."""

import pkgutil
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import set_random_seed

from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.demos import Demonstrations, Episode, Game
from sb3_ilcr.demos.episodes import End
from sb3_ilcr.evaluation import MAX_STEPS

Demonstrator = Callable[[Any, gym.Env], Any]


def find_demonstrator(name: str) -> Demonstrator:
    """Import the function that ``module:function`` names."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"The demonstrator {name!r} cannot be imported as `module:function`: {error}") from error
    if not callable(found):
        raise ValueError(f"The demonstrator {name!r} is no function of the observation and the env")
    return found


def _episode(demonstrator: Demonstrator, env: gym.Env, seed: int, source: str) -> Episode:
    # Copies, since an env may change one array in place
    observations: Any = [deepcopy(env.reset(seed=seed)[0])]
    env.action_space.seed(seed)
    actions: list[Any] = []
    rewards = []
    end: End = "unknown"
    limit = (env.spec and env.spec.max_episode_steps) or MAX_STEPS
    while end == "unknown" and len(actions) < limit:
        actions.append(deepcopy(demonstrator(observations[-1], env)))
        obs, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(deepcopy(obs))
        rewards.append(float(reward))
        end = "terminated" if terminated else "truncated" if truncated else "unknown"
    success = bool(info["is_success"]) if "is_success" in info else None
    return Episode(observations, np.array(actions), np.array(rewards), end, f"{source}, seed {seed}", success=success)


def play_demonstrator(run: Run, seed: int, n_episodes: int) -> Demonstrations:
    """
    Have a run's demonstrator play in the run's env.

    :param run: A run whose ``expert_data`` names a demonstrator
    :param seed: The first episode's seed; the others count up from it
    :param n_episodes: How many to play
    """
    assert isinstance(run.expert_data, dict)
    name = run.expert_data["demonstrator"]
    demonstrator = find_demonstrator(name)
    set_random_seed(seed % 2**32)  # For a demonstrator or an env that draws from a global generator
    with gym.make(run.env, **run.env_kwargs) as env:
        episodes = [_episode(demonstrator, env, seed + index, name) for index in range(n_episodes)]
    return Demonstrations(Game([episode]) for episode in episodes)
