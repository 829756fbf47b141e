"""``.npy`` and ``.npz`` files. Unlike ``np.load``, this checks an array's declared size before allocating it."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from sb3_ilcr.demos.readers.common import Budget
from sb3_ilcr.demos.readers.containers.pickles import read_pickle
from sb3_ilcr.demos.readers.plain import Stored, loaded

_CHUNK = 2**18


def read_npy(file: IO[bytes], budget: Budget, where: str) -> Any:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return _open_array(file, size, budget, where)


def _open_array(file: IO[bytes], size: int, budget: Budget, where: str) -> Any:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    offset, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize
    if dtype.hasobject:
        budget.check(size, where)
        return read_pickle(io.BytesIO(file.read()), budget, where)
    if (n_bytes := math.prod(shape) * dtype.itemsize) > size - offset:
        budget.check(n_bytes, where)
        raise ValueError(f"{where} is cut off before the end of its shape {shape}. Copy or save it again.")

    def read(start: int, wanted: tuple[int, ...]) -> np.ndarray:
        budget.spend(wanted, dtype, where)
        array = np.empty(wanted, dtype)
        data = array.reshape(-1).view(np.uint8)
        file.seek(offset + start * row_bytes)
        for at in range(0, len(data), _CHUNK):
            data[at : at + _CHUNK] = np.frombuffer(file.read(min(_CHUNK, len(data) - at)), np.uint8)
        return array

    everything = cache(lambda: read(0, shape[::-1]).T if fortran else read(0, shape))
    if not shape or dtype.names:
        return everything()
    if fortran:
        return Stored(shape, lambda start, stop: everything()[start:stop])
    return Stored(shape, lambda start, stop: read(start, (stop - start, *shape[1:])))


class Archive(Mapping[str, Any]):
    """
    The arrays of an open ``.npz``, each read when it is asked for.

    :param archive: The open file
    :param budget: The size limit
    :param where: Its name in messages
    """

    def __init__(self, archive: ZipFile, budget: Budget, where: str) -> None:
        self._archive, self._budget, self._where = archive, budget, where
        self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def _open(self, name: str, file: IO[bytes]) -> Any:
        return _open_array(file, self._members[name].file_size, self._budget, f"{self._where}, array {name!r}")

    def __getitem__(self, name: str) -> Any:
        with self._archive.open(self._members[name]) as file:
            return loaded(self._open(name, file))

    def unread(self, keep_open: Callable[[Any], IO[bytes]]) -> dict[str, Any]:
        """
        All entries, with the numeric arrays still in the file.

        :param keep_open: Takes each member's stream, to close it later
        """
        entries = {}
        for name in self:
            if name == "infos":  # imitation pickles a dict for every step
                continue
            try:
                entries[name] = self._open(name, keep_open(self._archive.open(self._members[name])))
            except ValueError as error:  # It matters only if the entry is needed
                entries[name] = error
        return entries

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
