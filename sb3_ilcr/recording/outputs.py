"""Checking where a result will go before the work is done, and getting a recording there."""

import os
import tempfile
import time
from itertools import chain, count
from pathlib import Path

from sb3_ilcr.common.files import check_writable
from sb3_ilcr.demos import Game
from sb3_ilcr.demos.native import write_native

# Play goes on this many times as long as the last save took before the next, so saving stays a fixed share of the job.
_PLAY_PER_SAVE = 10


def check_output(path: str | os.PathLike, overwrite: bool) -> Path:
    """Refuse a path that cannot be written, or that holds a file which is not to be replaced."""
    path = Path(path).expanduser()
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True in Python).")
    check_writable(path)
    return path


class RecordingFile:
    """
    The file of a recording in progress. It is brought up to date during play, in case the process is killed outright.

    :param path: Where it goes. While another file is there, it takes the next free name.
    :param overwrite: Whether it replaces that file once it ends as the user meant it to
    """

    def __init__(self, path: str | os.PathLike, overwrite: bool) -> None:
        self.requested = check_output(path, overwrite).absolute()
        #: Where the games have been written so far
        self.path: Path | None = None
        self._overwrite = overwrite
        self._due = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether enough time has passed to save again."""
        return time.monotonic() >= self._due

    def save(self, games: list[Game]) -> None:
        """Write all the games so far."""
        start = time.monotonic()
        others = (self.requested.with_stem(f"{self.requested.stem}-{number}") for number in count(1))
        self._write(games, self.path or next(name for name in chain([self.requested], others) if not name.exists()))
        now = time.monotonic()
        self._due = now + _PLAY_PER_SAVE * (now - start)

    def finish(self, games: list[Game], failed: bool) -> None:
        """
        Write the games a last time. If that fails, leave them in the temporary folder and raise an ``OSError``.

        :param failed: Whether an error or a signal cut the recording short. Then it replaces no earlier file.
        """
        try:
            if self._overwrite and not failed:
                interim = self.path
                self._write(games, self.requested)
                if interim is not None and interim != self.requested:
                    interim.unlink(missing_ok=True)
            else:
                self.save(games)
        except OSError as error:
            self._write(games, Path(tempfile.mkdtemp(prefix="sb3-ilcr-"), self.requested.name))
            raise OSError(
                f"Cannot write {self.requested} ({error}), so the recording was saved to {self.path}."
            ) from error

    def _write(self, games: list[Game], path: Path) -> None:
        write_native([[game] for game in games], path)
        self.path = path
