"""Collecting the games that are played in a VecEnv."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Episode, Game
from sb3_ilcr.demos.episodes import End
from sb3_ilcr.demos.live_env import Pipeline, describe_env, wrapper_names

# SB3's name, and that of Gymnasium-Robotics' mazes and Meta-World
_SUCCESS_KEYS = ("is_success", "success")


class Result(NamedTuple):
    score: float | None
    length: int
    success: bool | None


def observation_of(batch: Any, index: int) -> Any:
    """A copy of one env's observation."""
    return deepcopy({key: part[index] for key, part in batch.items()} if isinstance(batch, dict) else batch[index])


class GameLog(VecEnvWrapper):
    """
    Keeps the raw frames that pass through it, and groups them into episodes and whole games.

    :param venv: An env whose frames are not yet normalised or stacked
    :param n_games: How many games to keep. They are shared out among the envs in advance, since taking the first
        to finish would favour short games.
    :param only_successes: Whether a game that does not end in success is played again
    """

    def __init__(self, venv: VecEnv, n_games: int, only_successes: bool = False) -> None:
        super().__init__(venv)
        self.n_games = n_games
        self.only_successes = only_successes
        #: Every game that was played to its end, as its score, length and success
        self.results: list[Result] = []
        self._info = describe_env(venv)
        self._lives = _has_lives(venv)
        self._reports_success = False
        # Game k is played in env k % num_envs. It is entered at each episode's end, and so survives a stop.
        self._finished: dict[int, Game] = {}
        self._unfinished: dict[int, Game] = {}
        self._numbers = list(range(self.num_envs))
        self._steps: list[list[tuple[Any, np.ndarray, float]]] = []

    @property
    def n_finished(self) -> int:
        """The number of whole games that are kept."""
        return len(self._finished)

    @property
    def games(self) -> list[Game]:
        """The finished games, then the finished lives of any game that is still on."""
        kept = (self._finished,) if self.only_successes else (self._finished, self._unfinished)
        return [games[number] for games in kept for number in sorted(games)]

    def reset(self) -> VecEnvObs:
        if self._lives:  # Otherwise EpisodicLifeEnv carries on with whatever game the env was last used for.
            self.env_method("set_wrapper_attr", "was_real_done", True)
        obs = self.venv.reset()
        self._frames = [observation_of(obs, index) for index in range(self.num_envs)]
        self._steps = [[] for _ in range(self.num_envs)]
        _check_finite("env's first observation", obs)
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        _check_finite("expert's action", actions)
        self._actions = actions.copy()
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        earlier = list(self.venv.buf_infos) if isinstance(self.venv, DummyVecEnv) else []
        try:
            obs, rewards, dones, infos = self.venv.step_wait()
        except BaseException:
            # A VecEnv resets within the step that ends an episode. If the reset fails, the episode is whole still.
            if isinstance(self.venv, DummyVecEnv):
                for index, info in enumerate(self.venv.buf_infos):
                    if info is not earlier[index] and "terminal_observation" in info:
                        self._add_step(index, self.venv.buf_rews[index], True, info)
            raise
        for index in range(self.num_envs):
            self._add_step(index, rewards[index], dones[index], infos[index])
            self._frames[index] = observation_of(obs, index)
        _check_finite("env's observation", obs)
        _check_finite("env's reward", rewards)
        return obs, rewards, dones, infos

    def _add_step(self, index: int, reward: float, done: bool, info: dict[str, Any]) -> None:
        self._reports_success |= any(key in info for key in _SUCCESS_KEYS)
        if self._numbers[index] < self.n_games:
            self._steps[index].append((self._frames[index], self._actions[index], reward))
            if done:
                self._end_episode(index, info)

    def _end_episode(self, index: int, info: dict[str, Any]) -> None:
        number = self._numbers[index]
        frames, actions, rewards = zip(*self._steps[index], strict=True)
        self._steps[index].clear()
        if "terminal_observation" in info:
            frames += (info["terminal_observation"],)
        end: End = "truncated" if info.get("TimeLimit.truncated") else "terminated"
        success = any(info.get(key) for key in _SUCCESS_KEYS) if self._reports_success else None
        obs: Any = frames
        episode = Episode(obs, np.array(actions), np.array(rewards), end, f"recorded game {number}", success)
        earlier = self._unfinished[number].episodes if number in self._unfinished else []
        # The Monitor sees rewards before they are clipped, and reports an episode only when the game is over.
        over = "episode" in info or not self._lives
        score = info.get("episode", {}).get("r") if over else sum(self.get_attr("rewards", index)[0])
        self._unfinished[number] = game = Game([*earlier, episode], score, self._info)
        if over:
            del self._unfinished[number]
            if success or not self.only_successes:
                self._finished[number] = game
                self._numbers[index] += self.num_envs
            self.results.append(Result(game.score, sum(map(len, game.episodes)), success))


def _check_finite(name: str, values: Any) -> None:
    for part in parts(values).values():
        if part.dtype.kind == "f" and not np.isfinite(part).all():
            raise ValueError(f"The {name} is NaN or infinite: {part}.")


def _has_lives(env: VecEnv) -> bool:
    """Whether a lost life ends an episode but not the game."""
    names = wrapper_names(env)
    hiding = [depth for depth, name in enumerate(names) if name in ("EpisodicLifeEnv", "ClipRewardEnv")]
    if hiding and "Monitor" not in names[hiding[-1] :]:
        raise ValueError(
            "The env hides the game's true score. Put a Monitor under its Atari wrappers, as make_atari_env does: "
            "AtariWrapper(Monitor(env))."
        )
    return "EpisodicLifeEnv" in names


@contextmanager
def logging_games(env: VecEnv, n_games: int, only_successes: bool) -> Iterator[tuple[VecEnv, GameLog]]:
    """Slip a :class:`GameLog` under an env's wrappers and freeze its statistics. Yields the env to step and the log."""
    frame_env = Pipeline(env).frame_env
    if (hidden := unwrap_vec_normalize(frame_env)) is not None and hidden.norm_obs:
        raise ValueError(
            f"The env's VecNormalize lies under {type(frame_env).__name__}, so its raw observations cannot be "
            "recorded. Apply VecNormalize after that wrapper."
        )
    log = GameLog(frame_env, n_games, only_successes)
    if env is frame_env:
        yield log, log
        return
    above: Any = env
    while above.venv is not frame_env:
        above = above.venv
    normalizer = unwrap_vec_normalize(env)
    was_training = normalizer is not None and normalizer.training
    above.venv = log
    if normalizer is not None:
        normalizer.training = False
    try:
        yield env, log
    finally:
        above.venv = frame_env
        if normalizer is not None:
            normalizer.training = was_training
