"""Playing whole episodes greedily, and scoring them under the benchmark protocol."""

import inspect
import random
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Literal, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from sb3_ilcr.common.checks import NotFiniteError, check_count
from sb3_ilcr.common.observations import check_finite, map_obs
from sb3_ilcr.envs import make_env, wrap_for

EnvSource: TypeAlias = str | gym.Env | VecEnv | Callable[..., gym.Env | VecEnv]

N_EPISODES = 24
#: The first game's seed, far from those of training and of the bundled demonstrations
EVALUATION_SEED = 1_000_000
#: An Atari game is stuck after this many steps (over a minute of play) with no point and no frame that is new to it
STALL_STEPS = 1_000
#: The limit for an env that has none of its own. It equals ALE's half hour.
MAX_STEPS = 27_000
MAX_BATCH = 32


class Outcome(NamedTuple):
    """
    How one episode, or one whole Atari game, went.

    :param score: The true return: that of the env's ``Monitor`` if it has one
    :param length: The number of actions
    :param end: "terminated" or "truncated" by the env, or "cut" here for being stuck or for reaching ``MAX_STEPS``
    :param success: The last step's ``info["is_success"]``, or None if the env gives none
    """

    score: float
    length: int
    end: Literal["terminated", "truncated", "cut"]
    success: bool | None


class _Game:
    """The first episode after a reset, in one copy of an env."""

    def __init__(self, env: VecEnv, index: int) -> None:
        self.env, self.index = env, index
        self.outcome: Outcome | None = None
        # A Monitor lies under AtariWrapper, where rewards are unclipped and a lost life ends nothing.
        self._n_earlier = len(self._get("episode_returns")) if env.env_is_wrapped(Monitor, index)[0] else None
        self._has_limit = env.env_is_wrapped(gym.wrappers.TimeLimit, index)[0]
        self._can_stall = len(env.observation_space.shape or ()) == 3 and env.has_attr("ale")
        self._score, self._length, self._stalled_for = 0.0, 0, 0
        self._frames: set[int] = set()

    def _get(self, name: str) -> Any:
        return self.env.get_attr(name, self.index)[0]

    def count(self, obs: Any, reward: float, done: bool, info: dict[str, Any]) -> None:
        """Take in one step, and set ``outcome`` if it was the last."""
        self._score, self._length = self._score + reward, self._length + 1
        if self._can_stall:
            stack = obs[self.index]
            frame = zlib.crc32((stack[-1] if stack.shape[0] < stack.shape[-1] else stack[..., -1]).tobytes())
            self._stalled_for = self._stalled_for + 1 if frame in self._frames and reward == 0 else 0
            self._frames.add(frame)
        success = bool(info["is_success"]) if "is_success" in info else None
        monitored = self._n_earlier is not None
        if done and (scores := self._get("episode_returns")[self._n_earlier :] if monitored else [self._score]):
            check_finite(info.get("terminal_observation", 0))
            self._score = float(scores[0])
            end: Any = "truncated" if info.get("TimeLimit.truncated") else "terminated"
            self.outcome = Outcome(self._score, self._length, end, success)
        elif self._stalled_for >= STALL_STEPS or (self._length >= MAX_STEPS and not self._has_limit):
            self._score = float(sum(self._get("rewards"))) if monitored else self._score
            self.outcome = Outcome(self._score, self._length, "cut", success)
        if not np.isfinite(self._score):
            raise NotFiniteError(f"The env's reward is not finite at step {self._length}, so there is no score.")


class _Table:
    """An env whose first so many copies each play one game."""

    def __init__(self, env: VecEnv, seed: int, n_games: int) -> None:
        self.env = env
        self.has_masks = env.has_attr("action_masks")
        self._normalizer = unwrap_vec_normalize(env)
        if env.env_is_wrapped(EpisodicLifeEnv, 0)[0]:
            env.env_method("set_wrapper_attr", "was_real_done", True)  # Or a reset goes on with the last game
        env.seed(seed)
        self.obs: Any = env.reset()
        self.games = [_Game(env, index) for index in range(n_games)]

    @property
    def playing(self) -> list[int]:
        return [game.index for game in self.games if game.outcome is None]

    def step(self, actions: np.ndarray) -> None:
        self.obs, rewards, dones, infos = self.env.step(actions)
        if self._normalizer is not None:
            rewards = self._normalizer.get_original_reward()
        for index in self.playing:
            self.games[index].count(self.obs, float(rewards[index]), dones[index], infos[index])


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


@contextmanager
def env_for_playing(model: Any, env: EnvSource, env_kwargs: dict[str, Any] | None = None) -> Iterator[VecEnv]:
    """An env with the model's wrappers and frozen statistics. It is closed afterwards if it was made here."""
    with ExitStack() as stack:
        if isinstance(env, gym.Env | VecEnv):
            if env_kwargs:
                raise ValueError(
                    "env_kwargs cannot change an env that exists. Pass its id, or a function that makes it."
                )
            made = env
        else:
            made = make_env(env, 1, env_kwargs=env_kwargs) if isinstance(env, str) else env(**(env_kwargs or {}))
            stack.enter_context(closing(made))
        venv = wrap_for(model, made if isinstance(made, VecEnv) else DummyVecEnv([lambda: made]))
        if (normalizer := unwrap_vec_normalize(venv)) is not None:
            stack.callback(setattr, normalizer, "training", normalizer.training)
            normalizer.training = False
        yield venv


def _choose(model: Any, tables: list[_Table]) -> list[np.ndarray]:
    """Each table's actions, from one batch."""
    obs = map_obs(lambda *batches: np.concatenate(batches), *(table.obs for table in tables))
    check_finite(obs)
    if model is None:
        return [np.array([table.env.action_space.sample() for _ in range(table.env.num_envs)]) for table in tables]
    masks = {}
    if tables[0].has_masks and "action_masks" in inspect.signature(model.predict).parameters:  # As MaskablePPO's has
        masks["action_masks"] = np.concatenate([table.env.env_method("action_masks") for table in tables])
    actions, state = model.predict(obs, deterministic=True, **masks)
    if state is not None:
        raise ValueError("This model has a recurrent state, which is not kept here. Use SB3's evaluate_policy.")
    if not np.isfinite(actions).all():
        raise NotFiniteError("The model chose an action that is not finite.")
    return np.split(np.asarray(actions), len(tables))


def play_episodes(
    model: Any,
    env: EnvSource,
    n_episodes: int = N_EPISODES,
    seed: int = EVALUATION_SEED,
    env_kwargs: dict[str, Any] | None = None,
    observe: Callable[[Any], None] | None = None,
) -> list[Outcome]:
    """
    Play whole games greedily. Training's random streams are left as they were.

    A stuck Atari game (see ``STALL_STEPS``) is cut and keeps its score, which more looping would not change.

    :param model: Anything with SB3's ``predict`` and no recurrent state, or None for uniformly random actions.
        The frame stack and ``VecNormalize`` statistics that it was trained under are added to an env that lacks them.
    :param env: An id for :func:`sb3_ilcr.envs.make_env`, a Gymnasium env or ``VecEnv``, or a function that makes one
    :param n_episodes: The number of games
    :param seed: The first game's seed; the others count up from it
    :param env_kwargs: Arguments for ``gym.make``, or for the function
    :param observe: Called with each batch of the observations that the model acts on
    :raises NotFiniteError: If an observation, a reward or an action is NaN or infinite
    """
    outcomes: list[Any] = []
    check_count("n_episodes", n_episodes)
    with _own_random_streams(seed), ExitStack() as stack:
        shared = None if isinstance(env, str) else stack.enter_context(env_for_playing(model, env, env_kwargs))
        size = MAX_BATCH if shared is None else shared.num_envs
        for first in range(seed, seed + n_episodes, size):
            n_games = min(size, seed + n_episodes - first)
            with _own_random_streams(first), ExitStack() as own_envs:
                tables = [] if shared is None else [_Table(shared, first, n_games)]
                # On an env of its own, a finished game costs nothing while the others go on.
                for game_seed in range(first, first + n_games) if shared is None else ():
                    tables.append(_Table(own_envs.enter_context(env_for_playing(model, env, env_kwargs)), game_seed, 1))
                _play(model, tables, first, observe)
            outcomes += [game.outcome for table in tables for game in table.games]
    return outcomes


def _play(model: Any, tables: list[_Table], seed: int, observe: Callable[[Any], None] | None) -> None:
    if model is None:
        for number, table in enumerate(tables):
            table.env.action_space.seed(seed + number)
    while tables := [table for table in tables if table.playing]:
        for table, actions in zip(tables, _choose(model, tables), strict=True):
            if observe is not None:
                observe(map_obs(lambda batch, rows=table.playing: batch[rows], table.obs))
            table.step(actions)


def evaluate(
    model: Any,
    env_id: EnvSource,
    n_episodes: int = N_EPISODES,
    seed: int = EVALUATION_SEED,
    env_kwargs: dict[str, Any] | None = None,
) -> list[float]:
    """The true scores of :func:`play_episodes`, whose arguments these are. ``env_id`` may be any kind of env."""
    outcomes = play_episodes(model, env_id, n_episodes, seed, env_kwargs)
    if n_cut := sum(each.end == "cut" and each.length >= MAX_STEPS for each in outcomes):
        warnings.warn(
            f"{n_cut} of {n_episodes} episodes were cut at {MAX_STEPS:,} steps. Give the env a max_episode_steps.",
            stacklevel=2,
        )
    return [each.score for each in outcomes]


def evaluate_random(
    env_id: EnvSource,
    n_episodes: int = N_EPISODES,
    seed: int = EVALUATION_SEED,
    env_kwargs: dict[str, Any] | None = None,
) -> list[float]:
    """The scores of uniformly random actions. The arguments are those of :func:`evaluate`."""
    return evaluate(None, env_id, n_episodes, seed, env_kwargs)
