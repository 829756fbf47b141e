"""Finding the recordings in a folder."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sb3_ilcr.demos.readers.common import natural_order
from sb3_ilcr.demos.readers.containers.files import SUFFIXES, split_name
from sb3_ilcr.demos.readers.datasets.lerobot import is_lerobot
from sb3_ilcr.demos.readers.datasets.minari import dataset_folder
from sb3_ilcr.demos.readers.names import plain_name, role_of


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
