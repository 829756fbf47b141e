"""Choosing the reader for a source. Demonstrations are read one by one, each as a list of games."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sb3_ilcr.demos import native
from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.readers.arrays import read_arrays
from sb3_ilcr.demos.readers.common import Budget, natural_order
from sb3_ilcr.demos.readers.hdf5 import read_hdf5
from sb3_ilcr.demos.readers.imitation_folder import read_imitation_folder
from sb3_ilcr.demos.readers.minari_dataset import dataset_folder, local_dataset, read_minari
from sb3_ilcr.demos.readers.npz import Archive
from sb3_ilcr.demos.readers.pickles import read_pickle
from sb3_ilcr.demos.readers.replay_buffer import read_replay_buffer
from sb3_ilcr.demos.readers.table import read_table

Demos = Iterator[list[Game]]

_BY_SIGNATURE = {b"\x89HDF": read_hdf5, b"\x80": read_pickle}
_BY_SUFFIX = {
    **dict.fromkeys((".hdf5", ".h5"), read_hdf5),
    **dict.fromkeys((".pkl", ".pickle"), read_pickle),
    **dict.fromkeys((".csv", ".tsv"), read_table),
}
_SUFFIXES = (".npz", *_BY_SUFFIX)


def read(source: Any, budget: Budget, where: str = "expert_data") -> Demos:
    """Read any source that ``Demonstrations.load`` takes."""
    if isinstance(source, str | os.PathLike):
        yield from _read_path(source, budget)
    elif _is_instance(source, "sb3_ilcr.demos.demonstrations", "Demonstrations"):
        yield from source.demos()
    elif _is_instance(source, "minari", "MinariDataset"):
        yield from ([game] for game in read_minari(source, budget))
    elif _is_instance(source, "stable_baselines3.common.buffers", "ReplayBuffer"):
        yield from _each_a_demo(read_replay_buffer(source, where))
    elif isinstance(source, Mapping) or is_dataclass(source):
        yield from _each_a_demo(read_arrays(source if isinstance(source, Mapping) else vars(source), where))
    elif isinstance(source, list | tuple):
        for number, item in enumerate(source):
            yield _as_one_demo(item, budget, f"{where}[{number}]")
    else:
        raise ValueError(
            f"{where} is {'None' if source is None else f'a {type(source).__name__}'}. Pass a path, a dict with 'obs' "
            "and 'actions', a Demonstrations, or a list of these."
        )


def _is_instance(source: Any, module: str, name: str) -> bool:
    """``isinstance`` without the import: there is no instance of a class that nobody has imported."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _each_a_demo(episodes: Iterable[Episode]) -> Demos:
    return ([Game([episode])] for episode in episodes)


def _as_one_demo(source: Any, budget: Budget, where: str) -> list[Game]:
    games = [game for demo in read(source, budget, where) for game in demo]
    if not games:
        raise ValueError(f"{where} holds no episodes. Leave it out.")
    # Episodes that come without an env are taken as the lives of one game.
    if len(games) > 1 and all(game.env is None and len(game.episodes) == 1 for game in games):
        scores = [game.score for game in games if game.score is not None]
        return [Game([game.episodes[0] for game in games], sum(scores) if len(scores) == len(games) else None)]
    return games


def _read_path(source: str | os.PathLike, budget: Budget) -> Demos:
    path = Path(source).expanduser()
    if source == "bundled" and not path.exists():
        raise ValueError('"bundled" depends on the env: pass it by itself as the expert_data of an algorithm.')
    if isinstance(source, str) and not path.exists() and re.fullmatch(r"\w[-\w./]*-v\d+", source):
        path = local_dataset(source)
    if source == "" or not path.exists():
        raise FileNotFoundError(f"{source}: no such file or folder (looked from {Path.cwd()}). Check the path.")
    if not path.name:
        path = path.absolute()  # "." says little in a message
    try:
        yield from _read_folder(path, budget) if path.is_dir() else _read_file(path, budget)
    except ImportError:
        raise
    except Exception as error:
        # Libraries report damage with all kinds of errors, which seldom name the file.
        if isinstance(error, PermissionError) or (isinstance(error, ValueError) and str(error).startswith(str(path))):
            raise
        raise ValueError(
            f"{path}: the data is cut off, damaged or in another format ({type(error).__name__}: {error}). "
            "Copy or save it again."
        ) from error


def _read_file(path: Path, budget: Budget) -> Demos:
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise ValueError(f"{path}: the file is empty. Copy or record it again.")
    if start.startswith(b"PK"):
        with ZipFile(path) as zip_file:
            archive = Archive(zip_file, budget)
            if native.METADATA in archive:
                yield from native.read_native(archive, budget, str(path))
            else:
                yield from _each_a_demo(read_arrays(archive, str(path)))
        return
    by_signature = (reader for signature, reader in _BY_SIGNATURE.items() if start.startswith(signature))
    reader = next(by_signature, _BY_SUFFIX.get(path.suffix.lower()))
    if reader is None:
        raise ValueError(
            f"{path}: the file starts with {start!r}, which is none of the formats {', '.join(_SUFFIXES)}. "
            "Save it with np.savez(path, obs=..., actions=..., episode_starts=...)."
        )
    yield from _each_a_demo(reader(path, budget))


def _read_folder(folder: Path, budget: Budget) -> Demos:
    if (folder / "state.json").exists() and (folder / "dataset_info.json").exists():
        yield from _each_a_demo(read_imitation_folder(folder, budget))
    elif (data := dataset_folder(folder)) is not None:
        yield from ([game] for game in read_minari(data, budget))
    elif entries := _entries(folder):
        yield from (_as_one_demo(entry, budget, str(entry)) for entry in entries)
    else:
        raise ValueError(f"{folder}: the folder holds no {', '.join(_SUFFIXES)} files. Check the path.")


def _entries(folder: Path) -> list[Path]:
    """The recordings in a folder, with 2 before 10. Hidden files and the leavings of other programs are left out."""
    entries = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith((".", "~$", "__"))
        and (entry.suffix.lower() in _SUFFIXES or (entry / "state.json").exists() or dataset_folder(entry))
    ]
    return sorted(entries, key=lambda entry: natural_order(entry.name))
