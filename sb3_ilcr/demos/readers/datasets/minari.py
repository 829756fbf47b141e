"""Minari datasets, read by Minari."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import End, Episode, Game
from sb3_ilcr.demos.readers.common import Reading, listed, require

_PACKAGES = '"minari[arrow,hdf5]" pillow'


def dataset_folder(folder: Path) -> Path | None:
    """The ``data`` folder of a Minari dataset, given that folder or its parent."""
    for data in (folder / "data", folder):
        if (data / "metadata.json").exists() and ((data / "main_data.hdf5").exists() or (data / "0").is_dir()):
            return data
    return None


def local_dataset(dataset_id: str) -> Path:
    """Where Minari keeps a dataset. Nothing is downloaded."""
    folder = Path(require("minari.storage", _PACKAGES, dataset_id).get_dataset_path(dataset_id))
    if not folder.exists():
        raise FileNotFoundError(
            f"{dataset_id}: no such file, and no such Minari dataset in {folder}. "
            f"Check the name, or run: minari download {dataset_id}"
        )
    return folder


def _open(folder: Path) -> Any:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError(
            f"{folder}: metadata.json lists no spaces, so Minari would run the code that its env_spec names. "
            "If you trust the dataset, pass minari.MinariDataset(folder) instead of the path."
        )
    return require("minari", _PACKAGES, str(folder)).MinariDataset(folder)


def _leaves(space: Any, value: Any = None, name: str = "") -> dict[str, tuple[Any, Any]]:
    """The spaces inside nested Dicts and Tuples, each with its part of ``value``, named as ``arm/joints``."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: (space, value)}
    keys: Any = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    inner = (_leaves(space[k], None if value is None else value[k], f"{name}/{k}".lstrip("/")) for k in keys)
    return {key: leaf for leaves in inner for key, leaf in leaves.items()}


def read_minari(source: Any, reading: Reading) -> Iterator[Game]:
    """Read a ``MinariDataset``, or the ``data`` folder of one."""
    dataset = _open(source) if isinstance(source, Path) else source
    where, leaves = str(dataset.storage.data_path), _leaves(dataset.observation_space)
    kept = {key: space for key, (space, _) in leaves.items() if space.shape is not None}
    if not kept or dataset.action_space.shape is None:
        space = dataset.action_space if kept else dataset.observation_space
        raise ValueError(f"{where}: the space {space} is not supported. Record with a wrapper that flattens it.")
    if others := [key for key in leaves if key not in kept]:
        reading.note(f"Did not read the entries {listed(others)} of obs, which are not arrays of numbers.")
    env = _env_info(dataset, kept[""] if "" in kept else spaces.Dict(kept))
    step_bytes = sum(np.prod(s.shape, dtype=int) * s.dtype.itemsize for s in (*kept.values(), dataset.action_space))
    for index in dataset.episode_indices:
        place = f"{where}, episode {index}"
        (metadata,) = dataset.storage.get_episode_metadata([index])
        reading.budget.spend((metadata["total_steps"] + 1, step_bytes), np.uint8, place)
        (data,) = dataset.iterate_episodes([index])
        end: End = (
            "terminated" if any(data.terminations[-1:]) else "truncated" if any(data.truncations[-1:]) else "unknown"
        )
        values = _leaves(dataset.observation_space, data.observations)
        infos = data.infos if isinstance(data.infos, dict) else {}
        success = next((np.ravel(infos[name])[-1] for name in ("is_success", "success") if name in infos), None)
        obs = whole({key: values[key][1] for key in kept})
        yield Game([Episode(obs, data.actions, data.rewards, end, place, success)], env=env)


def _env_info(dataset: Any, observation_space: spaces.Space) -> EnvInfo:
    info = EnvInfo(None, observation_space, dataset.action_space)
    is_image = getattr(sys.modules["minari.dataset.minari_storage"], "is_image_space", lambda _: False)
    if getattr(dataset.storage, "jpeg_encoding", True) and any(map(is_image, parts(info.observation_space).values())):
        info.preprocessing["jpeg"] = True
    spec = dataset.env_spec
    if spec is None:
        return info
    info.env_id = spec.id
    wrappers = {wrapper.name: wrapper.kwargs or {} for wrapper in spec.additional_wrappers}
    if "NormalizeObservation" in wrappers:
        info.preprocessing["normalize_observation"] = True
    if "AtariEnv" in str(spec.entry_point):
        frames = next((name for name in ("WarpFrame", "AtariPreprocessing") if name in wrappers), "raw")
        info.preprocessing["frames"] = frames
        # SB3's wrappers leave their arguments out of the spec.
        if "frameskip" in spec.kwargs and not {"MaxAndSkipEnv", "MaxAndSkipObservation"} & wrappers.keys():
            skip = wrappers.get("AtariPreprocessing", {}).get("frame_skip", 1)
            info.preprocessing["frame_skip"] = (skip * np.array(spec.kwargs["frameskip"])).tolist()
    return info
