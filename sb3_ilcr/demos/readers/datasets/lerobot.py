"""LeRobot datasets of versions 2 and 3, read from their folder without ``lerobot``."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos.episodes import Episode
from sb3_ilcr.demos.readers.columns import Choices
from sb3_ilcr.demos.readers.common import Reading, require
from sb3_ilcr.demos.readers.containers.arrow import as_table, open_parquet
from sb3_ilcr.demos.readers.layouts.cells import gather
from sb3_ilcr.demos.readers.layouts.roles import choose, describe, is_complete
from sb3_ilcr.demos.readers.layouts.rows import split_rows
from sb3_ilcr.demos.readers.layouts.suggestions import no_recording
from sb3_ilcr.demos.readers.names import plain_name
from sb3_ilcr.demos.readers.plain import Stored


def is_lerobot(folder: Path) -> bool:
    return (folder / "meta" / "info.json").exists()


def env_spelling(key: str) -> str:
    """One spelling for a feature and for the key that LeRobot's envs give it, such as ``pixels/top``."""
    name = re.sub(r"^images?(?=_|$)", "pixels", plain_name(key).removeprefix("observation_"))
    return {"state": "agent_pos", "env_state": "environment_state"}.get(name, name)


def read_lerobot(folder: Path, reading: Reading) -> Iterator[Episode]:
    info = json.loads((folder / "meta" / "info.json").read_bytes())
    version = str(info.get("codebase_version"))
    if not version.startswith(("v2.", "v3.")):
        raise ValueError(f"{folder}: this is LeRobot's format {version}. Convert it to v2.1 or v3 with LeRobot.")
    require("pyarrow", "pyarrow", str(folder))
    if not any(role == "obs" for role, _ in reading.choices):
        reading = replace(reading, choices=_observations(info["features"], reading) | reading.choices)
    read_file = lru_cache(maxsize=1)(lambda path: open_parquet(path, reading.budget, str(path)))
    for entry in _entries(folder, version, reading):
        index = entry["episode_index"]
        where = f"{folder}, episode {index}"
        table = read_file(_path(folder, info, entry))
        rows = table.filter(table["episode_index"].to_numpy() == index)
        if len(rows) != entry["length"]:
            raise ValueError(f"{where}: the data has {len(rows)} of its {entry['length']} steps. Copy it again.")
        source = _features(folder, info, entry, rows, reading, where)
        if not is_complete(choices := choose(source, reading, where)):
            raise no_recording(source, choices, reading, where)
        describe(source, choices, reading)
        yield from split_rows(
            gather(source, choices, reading, where), reading, str(folder), iter([index] * len(rows)), True
        )


def _observations(features: dict[str, Any], reading: Reading) -> Choices:
    """The features to observe: those that the env has, or else all."""
    names = [
        name
        for name, feature in features.items()
        if feature["dtype"] in ("image", "video")
        or (re.match("observation|state$", name) and feature["dtype"] != "string")
    ]
    spaces = parts(reading.observation_space) if reading.observation_space is not None else {}
    if "" in spaces:
        names = [name for name in names if sorted(features[name]["shape"]) == sorted(spaces[""].shape or ())] or names
    elif (wanted := set(map(env_spelling, spaces))) and wanted <= set(map(env_spelling, names)):
        names = [name for name in names if env_spelling(name) in wanted]
    if len(names) == 1 and (not spaces or "" in spaces):
        return {("obs", ""): [names[0]]}
    # PyTorch allows no dots in the names of modules, which SB3 takes from these keys.
    return {("obs", name.removeprefix("observation.").replace(".", "/")): [name] for name in names}


def _entries(folder: Path, version: str, reading: Reading) -> list[dict[str, Any]]:
    """What the metadata says about each episode."""
    if version.startswith("v2."):
        entries = [json.loads(line) for line in (folder / "meta/episodes.jsonl").read_bytes().splitlines() if line]
    else:
        entries = []
        for path in (folder / "meta/episodes").glob("*/*.parquet"):
            table = open_parquet(path, reading.budget, str(path))
            entries += table.select([name for name in table.column_names if not name.startswith("stats/")]).to_pylist()
    return sorted(entries, key=lambda entry: entry["episode_index"])


def _path(folder: Path, info: dict[str, Any], entry: dict[str, Any], video: str | None = None) -> Path:
    """The file with an episode's steps, or with one of its videos."""
    index, prefix = entry["episode_index"], f"videos/{video}" if video else "data"
    numbers = {name: entry.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
    template = info["video_path" if video else "data_path"]
    chunk = index // info.get("chunks_size", 1000)
    path = folder / template.format(episode_chunk=chunk, episode_index=index, video_key=video, **numbers)
    if not path.exists():
        raise ValueError(
            f"{folder}: episode {index} needs {path}, which is missing. Download the whole dataset, or read the "
            "episodes before it with n_demos."
        )
    return path


def _features(
    folder: Path, info: dict[str, Any], entry: dict[str, Any], rows: Any, reading: Reading, where: str
) -> dict[str, Any]:
    """An episode's columns. Pictures are decoded only if they are asked for."""
    pictures = {name: f for name, f in info["features"].items() if f["dtype"] in ("image", "video")}
    source = dict(as_table(rows.select([n for n in rows.column_names if n not in pictures]), reading.budget, where))
    for name, feature in info["features"].items():
        if name.startswith(("observation", "action")) and name in source and feature["dtype"].startswith("float"):
            source[name] = source[name].reshape(len(rows), *feature["shape"])  # A shape of [1] is stored as a scalar
    for name, feature in pictures.items():
        if feature["dtype"] == "image":
            frames = partial(_images, folder, rows[name])
        else:
            times = entry.get(f"videos/{name}/from_timestamp", 0) + source["timestamp"].astype(float).reshape(-1)
            frames = partial(_video, partial(_path, folder, info, entry, name), times, info["fps"])
        source[name] = Stored((len(rows), *feature["shape"]), partial(_stacked, frames, reading, f"{where}, {name}"))
    return source


def _stacked(frames: Any, reading: Reading, where: str, start: int, stop: int) -> np.ndarray:
    array = np.empty(0, np.uint8)
    for row, frame in enumerate(frames(start, stop)):
        if row == 0:
            reading.budget.spend((stop - start, *frame.shape), frame.dtype, where)
            array = np.empty((stop - start, *frame.shape), frame.dtype)
        array[row] = frame
    return array


def _images(folder: Path, column: Any, start: int, stop: int) -> Iterator[np.ndarray]:
    from PIL import Image

    for cell in column[start:stop]:
        data, path = cell["bytes"].as_py(), cell["path"].as_py()
        with Image.open(io.BytesIO(data) if data else folder / path, formats=("PNG", "JPEG", "TIFF")) as image:
            yield np.atleast_3d(image.convert("RGB") if image.mode in ("P", "RGBA") else image)


def _video(find_file: Any, times: np.ndarray, fps: float, start: int, stop: int) -> Iterator[np.ndarray]:
    """Decode the frame at each time."""
    path, wanted = find_file(), times[start:stop].tolist()[::-1]
    av = require("av", "av", str(path))
    with path.open("rb") as file, av.open(file, format="mp4") as video:
        stream = video.streams.video[0]
        video.seek(max(0, int((times[start] - 0.5 / fps) / stream.time_base)), stream=stream)
        for frame in video.decode(stream):
            while wanted and abs(frame.time - wanted[-1]) <= 0.5 / fps:
                wanted.pop()
                yield frame.to_ndarray(format="rgb24")
            if not wanted:
                return
    raise ValueError(f"{path}: the video has no frame at {wanted[-1]:.3f} s. Copy it again.")
