"""NumPy archives, read one array at a time and never through pickle."""

import math
from collections.abc import Iterator, Mapping
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from sb3_ilcr.demos.readers.common import Budget


class Archive(Mapping[str, np.ndarray]):
    """
    The arrays of an open ``.npz``. Unlike ``np.load``, it checks an array's declared size before allocating it.

    :param archive: The open file
    :param budget: The size limit
    """

    def __init__(self, archive: ZipFile, budget: Budget) -> None:
        self._archive, self._budget = archive, budget
        self._members = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}

    def __getitem__(self, name: str) -> np.ndarray:
        member, where = self._members[name], f"{self._archive.filename}, array {name!r}"
        with self._archive.open(member) as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
            if dtype.hasobject:
                raise ValueError(
                    f"{where} holds pickled objects, which are not read because they can run code. Save flat numeric "
                    "arrays with 'episode_starts', and the entries of dict observations as 'obs/<key>'."
                )
            self._budget.spend(shape, dtype, where)
            if math.prod(shape) * dtype.itemsize > member.file_size - file.tell():
                raise ValueError(f"{where} is cut off before the end of its shape {shape}. Copy or save it again.")
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
