"""The native format: a compressed ``.npz`` with JSON metadata. docs/demonstrations.md specifies it."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.frames import join_stacks, split_stacks, stack_table, unstack
from sb3_ilcr.demos.readers.common import Budget

METADATA = "sb3_ilcr"
VERSION = 1
_MAX_STACK = 16


def write_native(demos: list[list[Game]], path: str | os.PathLike) -> None:
    """Write demonstrations, each a list of games, one episode at a time."""
    envs: list[dict[str, Any] | None] = []
    described = []
    with atomic_write(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=3) as archive:
        for d, demo in enumerate(demos):
            games = []
            for g, game in enumerate(demo):
                env = None if game.env is None else game.env.to_json()
                if env not in envs:
                    envs.append(env)
                episodes = [_write_episode(archive, f"{d}/{g}/{e}", one) for e, one in enumerate(game.episodes)]
                games.append({"env": envs.index(env), "score": game.score, "episodes": episodes})
            described.append(games)
        metadata = {"version": VERSION, "envs": envs, "demonstrations": described}
        text = json.dumps(metadata, default=lambda value: value.tolist())
        _write_array(archive, METADATA, np.array(text.encode()))


def _write_array(archive: ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, array, allow_pickle=False)


def _obs_member(prefix: str, key: str) -> str:
    return f"{prefix}/obs/{key}" if key else f"{prefix}/obs"


def _write_episode(archive: ZipFile, prefix: str, episode: Episode) -> dict[str, Any]:
    stacking = {}
    for key, obs in parts(episode.obs).items():
        frames, stacking[key] = _single_frames(obs)
        _write_array(archive, _obs_member(prefix, key), frames)
    _write_array(archive, f"{prefix}/actions", episode.actions)
    if episode.rewards is not None:
        _write_array(archive, f"{prefix}/rewards", episode.rewards)
    return {"end": episode.end, "obs": stacking, "success": episode.success}


def _single_frames(obs: np.ndarray) -> tuple[np.ndarray, dict[str, int] | None]:
    """If images are rolling stacks of grey or colour frames, give the frames and how to stack them again."""
    if obs.ndim != 4 or len(obs) < 2:
        return obs, None
    for axis, depth in ((0, obs.shape[1]), (-1, obs.shape[-1])):
        for n_stack in (depth // channels for channels in (1, 3) if depth % channels == 0):
            if 1 < n_stack <= _MAX_STACK:
                stacks = split_stacks(obs, n_stack, axis)
                if np.array_equal(stacks[1, :-1], stacks[0, 1:]):
                    frames, _ = unstack(stacks)
                    if len(frames) == len(obs) + n_stack - 1:
                        return frames, {"n_stack": n_stack, "axis": axis}
    return obs, None


def read_native(archive: Mapping[str, np.ndarray], budget: Budget, where: str) -> Iterator[list[Game]]:
    """Read a native file, one demonstration at a time."""
    metadata = json.loads(archive[METADATA].item())
    if metadata["version"] > VERSION:
        raise ValueError(
            f"{where}: the file has format version {metadata['version']}, and this release reads up to {VERSION}. "
            "Upgrade sb3_ilcr."
        )
    envs = [None if env is None else EnvInfo.from_json(env, budget, where) for env in metadata["envs"]]
    number = 0
    for d, demo in enumerate(metadata["demonstrations"]):
        games = []
        for g, game in enumerate(demo):
            episodes = []
            for e, entry in enumerate(game["episodes"]):
                episodes.append(_read_episode(archive, f"{d}/{g}/{e}", entry, budget, f"{where}, episode {number}"))
                number += 1
            games.append(Game(episodes, game["score"], envs[game["env"]]))
        yield games


def _read_episode(
    archive: Mapping[str, np.ndarray], prefix: str, entry: dict[str, Any], budget: Budget, where: str
) -> Episode:
    obs = {}
    for key, stacking in entry["obs"].items():
        obs[key] = frames = archive[_obs_member(prefix, key)]
        if stacking is not None:
            n_stack = stacking["n_stack"]
            budget.spend((n_stack - 1, *frames.shape), frames.dtype, where)
            obs[key] = join_stacks(frames[stack_table(len(frames), n_stack)[n_stack - 1 :]], stacking["axis"])
    actions, rewards = archive[f"{prefix}/actions"], archive.get(f"{prefix}/rewards")
    return Episode(whole(obs), actions, rewards, entry["end"], where, entry.get("success"))
