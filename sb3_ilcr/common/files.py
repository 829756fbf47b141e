"""Writing files so that an interruption never leaves half of one, and checking a destination beforehand."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def _target(path: str | os.PathLike) -> Path:
    """The file that ``path`` leads to. A rename could replace a read-only file or a device, so those are refused."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it is read-only, or no regular file.")
    return target


def check_writable(path: str | os.PathLike) -> None:
    """
    Raise an ``OSError`` that names the cause unless a file can be written at ``path``. Nothing is left on the disk.

    :param path: The file that some work will end by writing. Its folders need not exist yet.
    """
    folder = next(parent for parent in _target(path).parents if parent.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {folder}: {error.strerror}.") from error


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """
    Open a binary file that replaces ``path`` only once it is complete and on disk. An earlier file's mode is kept.

    :param path: The destination. Missing folders are created, and a symbolic link is followed.
    """
    target = _target(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            if target.exists():
                # Before any content, so that a private file is never open to others. Not every system has these.
                with suppress(OSError, AttributeError):
                    shutil.chown(partial, group=target.stat().st_gid)
                with suppress(OSError):
                    shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
