"""
Finding a checkpoint's files again without storing the name of any folder.

A path is saved as the way to it from the checkpoint, and from the folder where training started. Each folder on
the way is saved as a salted hash of its name, and is recognised among its neighbours when the checkpoint is loaded.
"""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any


def absolute(source: Any) -> Any:
    """Spell paths so that they hold from any folder. Ids such as "bundled" stay as they are."""
    if isinstance(source, list | tuple):
        return [absolute(each) for each in source]
    if isinstance(source, str | os.PathLike) and source != "bundled":
        path = Path(source).expanduser()
        return str(path.parent.resolve() / path.name) if path.exists() else source
    return source


def refer(source: Any, starts: dict[str, Path]) -> Any:
    """
    What to save in place of a path, an id or a list of them. None means that the source holds the data itself.

    :param source: The source
    :param starts: The folders to give the way from, by the names that :func:`resolve` will be given
    """
    if isinstance(source, list | tuple):
        references = [refer(each, starts) for each in source]
        return None if None in references else references
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if source == "bundled" or (isinstance(source, str) and not path.is_absolute() and not path.exists()):
        return source
    folder, name = (path, "") if path.is_dir() else (path.parent, path.name)
    salt, ways = secrets.token_hex(8), {}
    for start_name, start in starts.items():
        with suppress(ValueError):  # On Windows there is no way to another drive
            steps = Path(os.path.relpath(folder.resolve(), start.resolve())).parts
            ways[start_name] = [step if step == ".." else _hashed(step, salt) for step in steps]
    return {"name": name, "salt": salt, "ways": ways}


def resolve(reference: Any, starts: dict[str, Path]) -> Any:
    """
    Undo :func:`refer`, by the first way that leads somewhere.

    :raises FileNotFoundError: If none does
    """
    if isinstance(reference, list):
        return [resolve(each, starts) for each in reference]
    if not isinstance(reference, dict):
        return reference
    for start_name, start in starts.items():
        with suppress(OSError, KeyError):
            folder = start.resolve()
            for step in reference["ways"][start_name]:
                folder = folder.parent if step == ".." else _folders(folder, reference["salt"])[step]
            if (path := folder / reference["name"]).exists():
                return str(path)
    raise FileNotFoundError(f"{reference['name'] or 'their folder'} is not where it was")


def _folders(folder: Path, salt: str) -> dict[str, Path]:
    return {_hashed(each.name, salt): each for each in folder.iterdir()}


def _hashed(name: str, salt: str) -> str:
    return hashlib.sha256(salt.encode() + os.fsencode(name)).hexdigest()[:16]
