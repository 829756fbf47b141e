"""Converting demonstrations to an env's terms where that is unambiguous, and refusing the rest."""

import hashlib
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos.conversion.actions import check_units, clip_actions, convert_actions
from sb3_ilcr.demos.conversion.observations import FrameConverter, white_level
from sb3_ilcr.demos.conversion.spaces import Note, same_range, squeezed
from sb3_ilcr.demos.conversion.wrappers import Flatten, in_layout, repeat_wrappers
from sb3_ilcr.demos.demonstrations import Demonstrations
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import End, Observations, obs_name
from sb3_ilcr.demos.frames import PADDING, FrameStore
from sb3_ilcr.demos.live_env import Pipeline, describe_env, wrapper_names

_LIFE_LOSS = "terminal_on_life_loss"
_RESIZERS = ("WarpFrame", "AtariPreprocessing")
_HASH_STEPS = 256


@dataclass
class Converted:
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

    def first_steps(self, episode: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """The newest raw frames and the actions of an episode's first steps, if observations are no Dict."""
        step = sum(length for length, _, _ in self.episodes[:episode])
        row = sum(n_obs for _, n_obs, _ in self.episodes[:episode])
        length = min(self.episodes[episode][0], limit)
        return self.frames[""][self.tables[""][row : row + length, -1]], self.actions[step : step + length]

    def episode_digests(self) -> list[str]:
        """A hash of each episode's steps: the newest raw frame of each observation, and the action."""
        digests, row, step = [], 0, 0
        for length, n_obs, _ in self.episodes:
            digest = hashlib.sha256(self.actions[step : step + length].tobytes())
            for key in sorted(self.frames):
                newest = self.tables[key][row : row + length, -1]
                for start in range(0, length, _HASH_STEPS):
                    digest.update(self.frames[key][newest[start : start + _HASH_STEPS]].tobytes())
            digests.append(digest.hexdigest())
            row, step = row + n_obs, step + length
        return digests


def convert_to_env(demos: Demonstrations, env: VecEnv | gym.Env) -> Converted:
    """
    Convert demonstrations to an env's terms, leaving ``demos`` as they are.

    :param demos: The demonstrations
    :param env: The env, with all its wrappers
    :raises ValueError: With the cause, if they do not belong to the env
    """
    pipeline, live = Pipeline(env), describe_env(env)
    conversions: dict[str, None] = {}
    note: Note = conversions.setdefault
    resizes = live.preprocessing.get("frames") in _RESIZERS
    converters = {
        key: FrameConverter(obs_name(key), space, pipeline.n_stack, pipeline.stack_axis(key), resizes, note)
        for key, space in pipeline.frame_spaces.items()
    }
    hidden = unwrap_vec_normalize(pipeline.frame_env)
    if hidden is not None and hidden.norm_obs:
        raise ValueError(
            f"The env's VecNormalize lies under {type(pipeline.frame_env).__name__}, whose effect on observations "
            "cannot be repeated on demonstrations. Apply VecNormalize after that wrapper."
        )
    stores = {key: FrameStore() for key in converters}
    tables: dict[str, list[np.ndarray]] = {key: [] for key in converters}
    actions, of_unknown_units, episodes = [], [], []
    previous, same_space = None, False
    for game in demos.games:
        recorded = game.env or EnvInfo()
        if recorded is not previous:  # The games of one file share their record
            _check_env(recorded, live, game.episodes[0].source)
            _check_observation_space(recorded, live, pipeline, game.episodes[0].source)
            previous, same_space = recorded, recorded.observation_space == live.observation_space
        if recorded.preprocessing.get("jpeg"):
            note("decoded JPEG images, which differ slightly from the env's")
        lives_differ = recorded.preprocessing.get(_LIFE_LOSS) and live.preprocessing.get(_LIFE_LOSS) is False
        for episode in game.episodes:
            for key, obs in _entries(parts(episode.obs), pipeline, episode.source, note).items():
                frames, table = converters[key](obs, episode.source, same_space)
                if pipeline.repeats_first_frame:
                    table = np.maximum(table, 0)
                tables[key].append(np.where(table == PADDING, PADDING, table + stores[key].add(frames)))
            actions.append(convert_actions(episode, recorded, live, note))
            if recorded.action_space is None or recorded.action_space != live.action_space:
                of_unknown_units.append((episode.source, actions[-1]))
            end = episode.end
            if lives_differ and episode is not game.episodes[-1]:
                note("took lost lives as truncations, since the env plays on")
                end = "truncated"
            episodes.append((len(episode), episode.n_obs, end))
    all_actions = np.concatenate(actions)
    if isinstance(live.action_space, spaces.Box):
        if of_unknown_units:
            check_units(of_unknown_units, live.action_space)
        all_actions = clip_actions(all_actions, live.action_space, note)
    if pipeline.normalizes:
        note("normalised with the env's VecNormalize when sampled")
    return Converted(
        pipeline,
        {key: store.finish() for key, store in stores.items()},
        {key: np.concatenate(table) for key, table in tables.items()},
        all_actions,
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
        if name in old and name in new and old[name] != new[name] and old[name] != "raw":
            raise ValueError(
                f"{where}: recorded with {name}={old[name]!r}, but the env has {name}={new[name]!r}. Give the env the "
                "recording's preprocessing, or record again in this env. Under AtariWrapper, which skips frames "
                "itself, use a NoFrameskip id or frameskip=1."
            )


def _check_observation_space(recorded: EnvInfo, live: EnvInfo, pipeline: Pipeline, where: str) -> None:
    """Refuse a recording whose observations have the env's shape but count other things, or have another scale."""
    if recorded.observation_space is None or live.observation_space is None:
        return
    # Gymnasium has corrected the bounds of some envs from one version to the next.
    other_version = recorded.env_id and live.env_id and recorded.env_id != live.env_id
    for space in (live.observation_space, *(wrapper.inner for wrapper in pipeline.gym_wrappers)):
        for key, new in parts(space).items():
            old = parts(recorded.observation_space).get(key)
            if old is None or type(old) is not type(new) or new.shape is None:
                continue
            is_box = isinstance(new, spaces.Box)
            rescaled = is_box and white_level(old) and white_level(new)
            if squeezed(old.shape) != squeezed(new.shape) or (is_box and other_version) or rescaled:
                continue
            if not same_range(old, new):
                raise ValueError(
                    f"{where}: {obs_name(key)} was recorded in the space {old}, but the env has {new}. Make the env "
                    "with the recording's arguments and wrappers or, to mix them on purpose, pass "
                    "Demonstrations.load(source).without_env()."
                )


def _entries(obs: dict[str, np.ndarray], pipeline: Pipeline, where: str, note: Note) -> dict[str, np.ndarray]:
    """The parts of an episode's observations that the env has, after any Gymnasium wrappers that they lack."""
    wanted, wrappers = pipeline.frame_spaces, pipeline.frame_wrappers
    if wrappers and not any(in_layout(obs, space) for space in (pipeline.frame_space, pipeline.gym_space)):
        obs = repeat_wrappers(obs, wrappers, where, note)
    if list(wanted) == [""] and len(obs) == 1:
        return {"": next(iter(obs.values()))}
    if not wanted.keys() <= obs.keys():
        has, wants = ("one array" if "" in keys else f"the keys {list(keys)}" for keys in (obs, wanted))
        advice = "Rename, join or split the entries to match the env."
        if flatten := next((wrapper for wrapper in wrappers if isinstance(wrapper, Flatten)), None):
            wants += f", flattened from {flatten.inner}"
        elif "FlattenObservation" in wrapper_names(pipeline.env):
            advice += " FlattenObservation is repeated in a DummyVecEnv, if no later wrapper changes observations."
        raise ValueError(f"{where}: obs has {has}, but the env's observations have {wants}. {advice}")
    if unused := [key for key in obs if key not in wanted]:
        note(f"left out the entries {unused}")
    return {key: obs[key] for key in wanted}
