"""Fitting demonstrations to an env: converting what is unambiguous, and refusing the rest."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos.conversion.actions import Note, fit_actions
from sb3_ilcr.demos.conversion.observations import FrameFitter
from sb3_ilcr.demos.demonstrations import Demonstrations
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import End, Episode, Observations, obs_name
from sb3_ilcr.demos.frames import PADDING, FrameStore
from sb3_ilcr.demos.live_env import Pipeline, describe_env

_LIFE_LOSS = "terminal_on_life_loss"


@dataclass
class Fitted:
    """
    Demonstrations in an env's terms.

    :param pipeline: The env's wrappers
    :param frames: For each part of the observations, its single raw frames
    :param tables: For each part, the frames of every observation, the episodes' final ones included
    :param actions: The actions of all steps
    :param episodes: Each episode's number of steps, number of observations and end
    :param conversions: What was converted, as phrases
    """

    pipeline: Pipeline
    frames: dict[str, np.ndarray]
    tables: dict[str, np.ndarray]
    actions: np.ndarray
    episodes: list[tuple[int, int, End]]
    conversions: list[str]

    def observations(self, rows: np.ndarray) -> Observations:
        """The observations in these rows of the tables, as the env would give them now."""
        numbers = {key: table[rows].reshape(-1) for key, table in self.tables.items()}
        frames = {key: self.frames[key][numbers[key]] for key in numbers}
        return self.pipeline(frames, {key: numbers[key] == PADDING for key in numbers})


def fit_to_env(demos: Demonstrations, env: VecEnv | gym.Env) -> Fitted:
    """
    Convert demonstrations to an env's terms, leaving ``demos`` as they are.

    :param demos: The demonstrations
    :param env: The env, with all its wrappers
    :raises ValueError: With the cause, if they do not fit
    """
    pipeline, live = Pipeline(env), describe_env(env)
    conversions: dict[str, None] = {}
    note: Note = conversions.setdefault
    warps = live.preprocessing.get("frames") == "WarpFrame"
    fitters = {
        key: FrameFitter(obs_name(key), space, pipeline.n_stack, pipeline.stack_axis(key), warps, note)
        for key, space in pipeline.frame_spaces.items()
    }
    hidden = unwrap_vec_normalize(pipeline.frame_env)
    if hidden is not None and hidden.norm_obs:
        raise ValueError(
            f"The env's VecNormalize lies under {type(pipeline.frame_env).__name__}, whose effect on observations "
            "cannot be repeated on demonstrations. Apply VecNormalize after that wrapper."
        )
    stores = {key: FrameStore() for key in fitters}
    tables: dict[str, list[np.ndarray]] = {key: [] for key in fitters}
    actions, episodes = [], []
    for game in demos.games:
        recorded = game.env or EnvInfo()
        _check_env(recorded, live, game.episodes[0].source)
        if recorded.preprocessing.get("jpeg"):
            note("decoded JPEG images, which differ slightly from the env's")
        same_space = recorded.observation_space == live.observation_space
        lives_differ = recorded.preprocessing.get(_LIFE_LOSS) and live.preprocessing.get(_LIFE_LOSS) is False
        for episode in game.episodes:
            for key, obs in _entries(episode, fitters, note).items():
                frames, table = fitters[key](obs, episode.source, same_space)
                tables[key].append(np.where(table == PADDING, PADDING, table + stores[key].add(frames)))
            actions.append(fit_actions(episode, recorded, live, note))
            end = episode.end
            if lives_differ and episode is not game.episodes[-1]:
                note("took lost lives as truncations, since the env plays on")
                end = "truncated"
            episodes.append((len(episode), episode.n_obs, end))
    if pipeline.normalizes:
        note("normalised with the env's VecNormalize when sampled")
    return Fitted(
        pipeline,
        {key: store.finish() for key, store in stores.items()},
        {key: np.concatenate(table) for key, table in tables.items()},
        np.concatenate(actions),
        episodes,
        list(conversions),
    )


def _check_env(recorded: EnvInfo, live: EnvInfo, where: str) -> None:
    """Refuse a recording that says that it comes from another task or pipeline."""
    if recorded.task and live.task and recorded.task != live.task:
        raise ValueError(
            f"{where}: recorded in {recorded.env_id}, but the env is {live.env_id}. Use demonstrations of this env or, "
            "to mix them on purpose, pass Demonstrations.load(source).without_env()."
        )
    old, new = recorded.preprocessing, live.preprocessing
    if old.get("normalize_observation") or new.get("normalize_observation"):
        raise ValueError(
            f"{where}: Gymnasium's NormalizeObservation keeps statistics that the recording and the env do not share. "
            "Record raw observations, and normalise the env with VecNormalize."
        )
    for name in ("frame_skip", "frames"):
        if name in old and name in new and old[name] != new[name] and (old[name], new[name]) != ("raw", "WarpFrame"):
            raise ValueError(
                f"{where}: recorded with {name}={old[name]!r}, but the env has {name}={new[name]!r}. Give the env the "
                "recording's preprocessing, or record again in this env. Under AtariWrapper, which skips frames "
                "itself, use a NoFrameskip id or frameskip=1."
            )


def _entries(episode: Episode, fitters: dict[str, FrameFitter], note: Note) -> dict[str, np.ndarray]:
    """The parts of an episode's observations that the env has."""
    obs = parts(episode.obs)
    if list(fitters) == [""] and len(obs) == 1:
        return {"": next(iter(obs.values()))}
    if not fitters.keys() <= obs.keys():
        has, wants = ("one array" if "" in keys else f"the keys {list(keys)}" for keys in (obs, fitters))
        raise ValueError(
            f"{episode.source}: obs has {has}, but the env's observations have {wants}. "
            "Rename, join or split the entries to match the env."
        )
    if unused := [key for key in obs if key not in fitters]:
        note(f"left out the entries {unused}")
    return {key: obs[key] for key in fitters}
