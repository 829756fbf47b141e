"""Choosing the reader for a source. Demonstrations are read one by one, each as a list of games."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_ilcr.demos import native
from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.readers.common import NoRecordingError, Reading, listed
from sb3_ilcr.demos.readers.containers.arrow import read_saved_dataset
from sb3_ilcr.demos.readers.containers.files import SUFFIXES, open_file
from sb3_ilcr.demos.readers.containers.numpy_files import Archive
from sb3_ilcr.demos.readers.datasets.lerobot import env_spelling, is_lerobot, read_lerobot
from sb3_ilcr.demos.readers.datasets.minari import dataset_folder, local_dataset, read_minari
from sb3_ilcr.demos.readers.datasets.replay_buffer import read_replay_buffer
from sb3_ilcr.demos.readers.folders import as_one_recording, content_of, find_recordings, is_dataset, kind_of
from sb3_ilcr.demos.readers.layouts.nesting import Layouts
from sb3_ilcr.demos.readers.plain import as_plain

Demos = Iterator[list[Game]]
_DEMONSTRATIONS = ("sb3_ilcr.demos.demonstrations", "Demonstrations")


def read(source: Any, reading: Reading, where: str = "expert_data") -> Demos:
    """Read any source that ``Demonstrations.load`` takes."""
    for demo in _read(source, reading, where):
        yield [_with_env_keys(game, reading) for game in demo]


def _read(source: Any, reading: Reading, where: str) -> Demos:
    if isinstance(source, str | os.PathLike):
        yield from _read_path(source, reading)
    elif _is_instance(source, *_DEMONSTRATIONS):
        reading.notes.update(dict.fromkeys(source.notes))
        yield from source.demos()
    elif _is_instance(source, "minari", "MinariDataset"):
        yield from ([game] for game in read_minari(source, reading))
    elif _is_instance(source, "stable_baselines3.common.buffers", "ReplayBuffer"):
        yield from _each_a_demo(read_replay_buffer(source, where))
    elif source is None:
        raise ValueError(
            f"{where} is None. Pass a path, a dict with 'obs' and 'actions', a Demonstrations, or a list of these."
        )
    elif _lists_sources(source := as_plain(source), reading, where):
        for number, item in enumerate(source):
            yield _as_one_demo(_read(item, reading, f"{where}[{number}]"), reading, f"{where}[{number}]")
    else:
        yield from _each_a_demo(Layouts(reading).read(source, where))


def _is_instance(source: Any, module: str, name: str) -> bool:
    """``isinstance`` without the import: there is no instance of a class that nobody has imported."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _lists_sources(source: Any, reading: Reading, where: str) -> bool:
    """Whether this is a list of recordings, and not of one recording's steps or arrays."""
    if not isinstance(source, list | tuple):
        return False
    if any(isinstance(item, str | os.PathLike) or _is_instance(item, *_DEMONSTRATIONS) for item in source):
        return True
    return not Layouts(reading).is_one_recording(source, where)


def _each_a_demo(episodes: Iterable[Episode]) -> Demos:
    return ([Game([episode])] for episode in episodes)


def _as_one_demo(demos: Demos, reading: Reading, where: str) -> list[Game]:
    games = [game for demo in demos for game in demo]
    if not games:
        raise NoRecordingError(f"{where} holds no episodes. Leave it out.")
    has_lives = getattr(reading.env, "preprocessing", {}).get("terminal_on_life_loss")
    if has_lives and len(games) > 1 and all(game.env is None and len(game.episodes) == 1 for game in games):
        scores = [game.score for game in games if game.score is not None]
        return [Game([game.episodes[0] for game in games], sum(scores) if len(scores) == len(games) else None)]
    return games


def _with_env_keys(game: Game, reading: Reading) -> Game:
    """Give the entries of observations the env's keys, where those are only spelled otherwise."""
    space, obs = reading.observation_space, game.episodes[0].obs
    if not isinstance(space, Mapping) or not isinstance(obs, dict):
        return game
    missing = {env_spelling(key): key for key in space if key not in obs}
    names = {key: missing[env_spelling(key)] for key in obs.keys() - space.keys() if env_spelling(key) in missing}
    for old, new in names.items():
        reading.note(f"Took obs[{old!r}] for the env's {new!r}.")
    if not names:
        return game
    renamed = [replace(e, obs={names.get(key, key): part for key, part in dict(e.obs).items()}) for e in game.episodes]
    return game.with_episodes(renamed)


def _read_path(source: str | os.PathLike, reading: Reading) -> Demos:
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
        yield from _read_folder(path, reading) if path.is_dir() else _read_file(path, reading)
    except (ImportError, MemoryError, PermissionError, Warning):
        raise
    except Exception as error:
        # Libraries report damage with all kinds of errors, which seldom name the file.
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        raise ValueError(
            f"{path}: the data is cut off, damaged or in another format ({type(error).__name__}: {error}). "
            "Copy or save it again."
        ) from error


def _read_file(path: Path, reading: Reading) -> Demos:
    with open_file(path, reading, keep_archive_with=native.METADATA) as content:
        if isinstance(content, Archive):
            _ignore_columns(path, reading)
            yield from native.read_native(content, reading.budget, str(path))
        else:
            yield from _each_a_demo(Layouts(reading).read(content, str(path)))


def _ignore_columns(path: Path, reading: Reading) -> None:
    if reading.choices:
        reading.warn(f"{path}: columns does not apply to this format, which says itself what each array is.")


def _read_folder(folder: Path, reading: Reading) -> Demos:
    if not is_dataset(folder):
        yield from _read_recordings(folder, reading)
    elif is_lerobot(folder):
        yield from _each_a_demo(read_lerobot(folder, reading))
    elif (data := dataset_folder(folder)) is not None:
        _ignore_columns(folder, reading)
        yield from ([game] for game in read_minari(data, reading))
    elif (splits := folder / "dataset_dict.json").exists():
        for split in json.loads(splits.read_bytes())["splits"]:
            reading.note(f"Read the split {split!r}.")
            yield from _read_path(folder / Path(split).name, reading)
    else:
        yield from _each_a_demo(Layouts(reading).read(read_saved_dataset(folder, reading.budget), str(folder)))


def _read_recordings(folder: Path, reading: Reading) -> Demos:
    """Read each recording in a folder and its subfolders as one demonstration, and name whatever else is there."""
    recordings, others = find_recordings(folder)
    skipped = [f"{listed([str(path.relative_to(folder)) for path in others])}: in no known format."] if others else []
    if (content := as_one_recording(recordings, reading)) is not None:
        _report(skipped, reading)
        yield from _each_a_demo(Layouts(reading).read(content, str(folder)))
        return
    loaded: set[tuple] = set()
    refused: dict[tuple, ValueError] = {}
    for paths in recordings:
        path = paths if isinstance(paths, Path) else paths["obs"]
        demos = _read_path(paths, reading) if isinstance(paths, Path) else _read_parts(paths, reading)
        try:
            demo = _as_one_demo(demos, reading, str(path))
        except ValueError as error:
            is_text = kind_of(path)[1] == ".txt" and "over the limit" not in str(error)
            if not (is_text or isinstance(error, NoRecordingError)) or kind_of(path) in loaded:
                raise
            refused.setdefault(kind_of(path), error)
            skipped.append(str(error))
            continue
        if kind_of(path) in refused:
            raise refused[kind_of(path)]
        loaded.add(kind_of(path))
        _report(skipped, reading)
        yield demo
    if not loaded:
        likeliest = sorted(refused.values(), key=lambda error: "--columns" not in str(error))
        raise next(iter(likeliest), None) or NoRecordingError(
            f"{folder}: the folder holds no {', '.join(SUFFIXES)} files. Check the path."
        )
    _report(skipped, reading)


def _report(skipped: list[str], reading: Reading) -> None:
    while skipped:
        reading.warn(f"Skipped {skipped.pop(0)}")


def _read_parts(paths: dict[str, Path], reading: Reading) -> Demos:
    yield from _each_a_demo(Layouts(reading).read(content_of(paths, reading), str(paths["obs"])))
