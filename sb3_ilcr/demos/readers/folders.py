"""Finding the recordings in a folder."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_ilcr.demos.readers.common import Budget, Reading, listed, natural_order
from sb3_ilcr.demos.readers.containers.files import SUFFIXES, open_file, split_name
from sb3_ilcr.demos.readers.datasets.lerobot import is_lerobot
from sb3_ilcr.demos.readers.datasets.minari import dataset_folder
from sb3_ilcr.demos.readers.layouts.cells import as_matrix
from sb3_ilcr.demos.readers.layouts.nesting import Layouts
from sb3_ilcr.demos.readers.layouts.roles import choose, is_complete
from sb3_ilcr.demos.readers.names import NAMES, plain_name, role_of
from sb3_ilcr.demos.readers.plain import Table, as_plain, flattened, loaded

_MAX_STEP_BYTES = 2**24


def is_dataset(folder: Path) -> bool:
    is_saved = (folder / "state.json").exists() and (folder / "dataset_info.json").exists()
    return is_saved or (folder / "dataset_dict.json").exists() or is_lerobot(folder) or bool(dataset_folder(folder))


def _entries(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The files and datasets under a folder, with 2 before 10. Hidden files and lock files are left out."""
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name)):
        if entry.name.startswith((".", "~$", "__")):
            continue
        if not entry.is_dir() or is_dataset(entry):
            yield entry
        elif entry.resolve() not in seen:
            yield from _entries(entry, seen)


def find_recordings(folder: Path) -> tuple[list[Path | dict[str, Path]], list[Path]]:
    """The readable entries, with those such as ``run1_obs.npy`` and ``run1_actions.npy`` joined, and the others."""
    entries = list(_entries(folder, set()))
    readable = [entry for entry in entries if entry.is_dir() or split_name(entry)[1] in SUFFIXES]
    groups: dict[tuple, dict[str, Path]] = defaultdict(dict)
    for entry in readable:
        words = plain_name(split_name(entry)[0]).split("_")
        spans = [(start, start + size) for size in (2, 1) for start in reversed(range(len(words) - size + 1))]
        roles = ((role_of("_".join(words[a:b])), (entry.parent, *words[:a], *words[b:])) for a, b in spans)
        role, rest = next(((role, rest) for role, rest in roles if role not in (None, "episode", "step")), (None, ()))
        if role is not None and not entry.is_dir():
            groups[rest].setdefault(role, entry)
    joined = {path: g for g in groups.values() if {"obs", "actions"} <= g.keys() for path in g.values()}
    recordings = [
        joined.get(entry, entry) for entry in readable if entry not in joined or joined[entry]["obs"] == entry
    ]
    return recordings, sorted(set(entries) - set(readable))


def kind_of(path: Path) -> tuple:
    """Files of one kind are all recordings, or none is. Models, logs and settings differ by more than a number."""
    stem, suffix = split_name(path)
    return path.parent, suffix, *(natural_order(stem)[::2] if suffix in (".json", ".txt", ".pt", ".pth") else ())


def content_of(recording: Path | dict[str, Path], reading: Reading) -> Any:
    """All the data in a file, or in the files of each role."""
    if isinstance(recording, Path):
        with open_file(recording, reading) as content:
            return content if isinstance(content, Table) else loaded(content)
    arrays = {}
    for role, path in recording.items():
        content = content_of(path, reading)
        if isinstance(content, Table):
            content = as_matrix(content, role, reading, str(path))
        elif isinstance(content, dict) and len(content) == 1:
            (content,) = content.values()
        arrays[NAMES[role][0] if role == "actions" else role] = content
    reading.note(f"Joined the files for {listed(list(recording))} by their names.")
    return arrays


def as_one_recording(recordings: list[Any], reading: Reading) -> Any:
    """The data of a folder that only has one file for each role or for each step, and otherwise None."""
    if len(recordings) == 1 and isinstance(recordings[0], dict):
        return content_of(recordings[0], reading)
    paths = [recording["obs"] if isinstance(recording, dict) else recording for recording in recordings]
    names = {(path.parent, *natural_order(path.name)[::2]) for path in paths}
    if len(paths) < 2 or len(names) > 1 or split_name(paths[0])[1] in (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl"):
        return None
    trial = replace(reading, budget=Budget(_MAX_STEP_BYTES), notes={}, orders={})
    try:
        first = [as_plain(content_of(recording, trial)) for recording in recordings[:2]]
        are_named = all(isinstance(item, dict) and is_complete(choose(flattened(item), trial, "")) for item in first)
        if not (are_named and Layouts(trial).is_one_recording(first, "")):
            return None
    except Exception:  # Reading each file as a recording will name the cause
        return None
    reading.note("Read each file as one step.")
    return [content_of(recording, reading) for recording in recordings]
