"""Scoring a policy under the benchmark protocol."""

import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.envs import env_spec, is_atari, make_env

N_EPISODES = 24
#: The first game's seed, far from those of training and of the bundled demonstrations
EVALUATION_SEED = 1_000_000
#: An Atari game is stuck after this many steps (over a minute of play) with no point and no frame that is new to it
STALL_STEPS = 1_000
#: The limit for an env that has none of its own. It equals ALE's half hour.
MAX_STEPS = 27_000
MAX_BATCH = 32


class _Game:
    """One whole episode on an env of its own, so that a finished game costs nothing while the others go on."""

    def __init__(self, env_id: str, seed: int, env_kwargs: dict[str, Any] | None) -> None:
        self.env = make_env(env_id, 1, seed, env_kwargs)
        self.obs: Any = self.env.reset()
        # The Monitor lies under AtariWrapper, where rewards are unclipped and a lost life ends nothing.
        # It starts a new list of rewards with each game, so this one holds the first game alone.
        self._returns: list[float] = self.env.get_attr("episode_returns")[0]
        self._rewards: list[float] = self.env.get_attr("rewards")[0]
        limit = (env_kwargs or {}).get("max_episode_steps") or env_spec(env_id).max_episode_steps
        self._steps_left = limit or MAX_STEPS
        self._can_stall = is_atari(env_id)
        self._frames: set[int] = set()
        self._stalled_for = 0

    @property
    def score(self) -> float:
        return float(sum(self._rewards))

    @property
    def over(self) -> bool:
        return bool(self._returns) or self._steps_left == 0 or self._stalled_for >= STALL_STEPS

    def step(self, action: np.ndarray) -> None:
        self.obs, reward, _, _ = self.env.step(action[None])
        self._steps_left -= 1
        if self._can_stall:
            frame = zlib.crc32(self.obs[..., -1].tobytes())
            self._stalled_for = self._stalled_for + 1 if frame in self._frames and reward[0] == 0 else 0
            self._frames.add(frame)


@contextmanager
def _own_random_streams(seed: int) -> Iterator[None]:
    """Seed the global generators, which some envs draw from, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with th.random.fork_rng(devices=[]):
            random.seed(seed)
            np.random.seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _play(
    choose: Callable[[list[_Game]], Any], env_id: str, n_episodes: int, seed: int, env_kwargs: dict[str, Any] | None
) -> list[float]:
    if n_episodes < 1:
        raise ValueError(f"n_episodes must be at least 1, not {n_episodes}")
    scores: list[float] = []
    for first in range(seed, seed + n_episodes, MAX_BATCH):
        with _own_random_streams(first), ExitStack() as stack:
            games = []
            for game_seed in range(first, min(first + MAX_BATCH, seed + n_episodes)):
                games.append(_Game(env_id, game_seed, env_kwargs))
                stack.enter_context(closing(games[-1].env))
            while playing := [game for game in games if not game.over]:
                for game, action in zip(playing, choose(playing), strict=True):
                    game.step(np.asarray(action))
            scores += [game.score for game in games]
    return scores


def evaluate(
    model: BaseAlgorithm,
    env_id: str,
    n_episodes: int = N_EPISODES,
    seed: int = EVALUATION_SEED,
    env_kwargs: dict[str, Any] | None = None,
) -> list[float]:
    """
    Play whole games greedily and return their true scores. Training's random streams are left as they were.

    A stuck Atari game (see ``STALL_STEPS``) ends early and keeps its score, which more looping would not change.

    :param model: A model without recurrent state. If its env has ``VecNormalize``, those statistics are applied.
    :param env_id: A Gymnasium id, built by :func:`sb3_ilcr.envs.make_env`
    :param n_episodes: The number of games
    :param seed: The first game's seed; the others count up from it
    :param env_kwargs: Arguments for ``gym.make``
    """
    normalizer = model.get_vec_normalize_env()

    def choose(games: list[_Game]) -> np.ndarray:
        obs: Any
        if isinstance(games[0].obs, dict):
            obs = {key: np.concatenate([game.obs[key] for game in games]) for key in games[0].obs}
        else:
            obs = np.concatenate([game.obs for game in games])
        return model.predict(normalizer.normalize_obs(obs) if normalizer else obs, deterministic=True)[0]

    return _play(choose, env_id, n_episodes, seed, env_kwargs)


def evaluate_random(
    env_id: str, n_episodes: int = N_EPISODES, seed: int = EVALUATION_SEED, env_kwargs: dict[str, Any] | None = None
) -> list[float]:
    """The scores of uniformly random actions. The arguments are those of :func:`evaluate`."""
    return _play(lambda games: [game.env.action_space.sample() for game in games], env_id, n_episodes, seed, env_kwargs)
