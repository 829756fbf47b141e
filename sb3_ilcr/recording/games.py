"""Collecting the games that are played in a VecEnv."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ilcr.demos import Episode, Game
from sb3_ilcr.demos.episodes import End
from sb3_ilcr.demos.live_env import Pipeline, describe_env


def observation_of(batch: Any, index: int) -> Any:
    """A copy of one env's observation."""
    return deepcopy({key: part[index] for key, part in batch.items()} if isinstance(batch, dict) else batch[index])


class GameLog(VecEnvWrapper):
    """
    Keeps the raw frames that pass through it, and groups them into episodes and whole games.

    :param venv: An env whose frames are not yet normalised or stacked
    :param n_games: How many games to keep. They are shared out among the envs in advance, since taking the first
        to finish would favour short games.
    """

    def __init__(self, venv: VecEnv, n_games: int) -> None:
        super().__init__(venv)
        self.n_games = n_games
        self.finished: list[Game] = []
        self._info = describe_env(venv)
        self._lives = _has_lives(venv)
        # Game k is played in env k % num_envs. It is entered here at each episode's end, and so survives a stop.
        self._games: dict[int, Game] = {}
        self._numbers = list(range(self.num_envs))
        self._steps: list[list[tuple[Any, np.ndarray, float]]] = []

    @property
    def games(self) -> list[Game]:
        """The finished games, then the finished lives of any game that is still on."""
        return sorted((game for _, game in sorted(self._games.items())), key=lambda game: game not in self.finished)

    def reset(self) -> VecEnvObs:
        if self._lives:  # Otherwise EpisodicLifeEnv carries on with whatever game the env was last used for.
            self.env_method("set_wrapper_attr", "was_real_done", True)
        obs = self.venv.reset()
        self._frames = [observation_of(obs, index) for index in range(self.num_envs)]
        self._steps = [[] for _ in range(self.num_envs)]
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.copy()
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for index, steps in enumerate(self._steps):
            if self._numbers[index] < self.n_games:
                steps.append((self._frames[index], self._actions[index], rewards[index]))
                self._frames[index] = observation_of(obs, index)
                if dones[index]:
                    self._end_episode(index, infos[index])
        return obs, rewards, dones, infos

    def _end_episode(self, index: int, info: dict[str, Any]) -> None:
        number = self._numbers[index]
        frames, actions, rewards = zip(*self._steps[index], strict=True)
        self._steps[index].clear()
        if "terminal_observation" in info:
            frames += (info["terminal_observation"],)
        end: End = "truncated" if info.get("TimeLimit.truncated") else "terminated"
        obs: Any = frames
        episode = Episode(obs, np.array(actions), np.array(rewards), end, f"recorded game {number}")
        earlier = self._games[number].episodes if number in self._games else []
        # The Monitor sees rewards before they are clipped, and reports an episode only when the game is over.
        over = "episode" in info or not self._lives
        score = info.get("episode", {}).get("r") if over else sum(self.get_attr("rewards", index)[0])
        self._games[number] = Game([*earlier, episode], score, self._info)
        if over:
            self.finished.append(self._games[number])
            self._numbers[index] += self.num_envs


def _has_lives(env: VecEnv) -> bool:
    """Whether a lost life ends an episode but not the game."""
    layers = env.env_method("__str__", indices=0)[0]
    innermost = max(layers.rfind("<EpisodicLifeEnv<"), layers.rfind("<ClipRewardEnv<"))
    if innermost >= 0 and "<Monitor<" not in layers[innermost:]:
        raise ValueError(
            "The env hides the game's true score. Put a Monitor under its Atari wrappers, as make_atari_env does: "
            "AtariWrapper(Monitor(env))."
        )
    return "<EpisodicLifeEnv<" in layers


@contextmanager
def logging_games(env: VecEnv, n_games: int) -> Iterator[tuple[VecEnv, GameLog]]:
    """Slip a :class:`GameLog` under an env's wrappers and freeze its statistics. Yields the env to step and the log."""
    frame_env = Pipeline(env).frame_env
    if (hidden := unwrap_vec_normalize(frame_env)) is not None and hidden.norm_obs:
        raise ValueError(
            f"The env's VecNormalize lies under {type(frame_env).__name__}, so its raw observations cannot be "
            "recorded. Apply VecNormalize after that wrapper."
        )
    log = GameLog(frame_env, n_games)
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
