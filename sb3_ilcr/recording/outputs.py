"""Checking where a result will go before the work is done."""

import os
import tempfile
from pathlib import Path


def check_output(path: str | os.PathLike, overwrite: bool) -> Path:
    """Refuse a path that cannot be written, or that holds a file which is not to be replaced."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True in Python).")
    folder = path.resolve().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {folder} is not a writable folder ({error.strerror}).") from error
    return path
