"""Choosing a file's container, by its first bytes or else by its suffix."""

import bz2
import gzip
import io
import json
import lzma
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from sb3_ilcr.demos.readers.common import Budget, NoRecordingError, Reading, listed, require
from sb3_ilcr.demos.readers.containers.arrow import read_parquet
from sb3_ilcr.demos.readers.containers.hdf5 import read_hdf5
from sb3_ilcr.demos.readers.containers.numpy_files import Archive, read_npy
from sb3_ilcr.demos.readers.containers.pickles import read_pickle, read_torch
from sb3_ilcr.demos.readers.containers.spreadsheets import read_csv, read_text, read_xlsx

_PICKLES = (".pkl", ".pickle", ".p", ".pt", ".pth")
_HDF5 = (".hdf5", ".h5")
_JSON = (".json", ".jsonl", ".ndjson")
_CSV = (".csv", ".tsv", ".txt")
SUFFIXES = (".npz", ".npy", *_PICKLES, *_HDF5, *_JSON, ".parquet", *_CSV, ".xlsx")
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_BYTES_PER_JSON_VALUE = 40


def split_name(path: Path) -> tuple[str, str]:
    """A file's stem and its suffix in lower case, without that of a compression."""
    path = path.with_suffix("") if path.suffix.lower() in (".gz", ".gzip", ".bz2", ".xz") else path
    return path.stem, path.suffix.lower()


@contextmanager
def open_file(path: Path, reading: Reading, keep_archive_with: str | None = None) -> Iterator[Any]:
    """
    Give a file's content as plain data, whose arrays can be read until the context ends.

    :param keep_archive_with: An ``.npz`` that has this entry is given as its ``Archive``
    """
    where, budget, suffix = str(path), reading.budget, split_name(path)[1]
    with ExitStack() as stack:
        file = _decompressed(stack.enter_context(path.open("rb")), budget, where)
        start = file.read(8)
        file.seek(0)
        if not start:
            raise ValueError(f"{path}: the file is empty. Copy or record it again.")
        if start.startswith(b"PK\3\4"):
            yield _read_zip(file, stack, keep_archive_with, reading, where)
        elif start.startswith(b"\x93NUMPY"):
            yield read_npy(file, budget, where)
        elif start.startswith(b"PAR1"):
            yield read_parquet(file, budget, where)
        elif start.startswith(b"\x89HDF") or suffix in _HDF5:
            opened = require("h5py", "h5py", where).File(file if isinstance(file, io.BytesIO) else path, "r")
            yield read_hdf5(stack.enter_context(opened), budget, where)
        elif start.startswith(b"\x80") or suffix in _PICKLES:
            yield read_pickle(file, budget, where)
        elif suffix in _JSON:
            yield _read_json(file, budget, where)
        elif suffix in _CSV:
            yield read_csv(file, reading, where)
        else:
            raise ValueError(
                f"{path}: the file starts with {start!r}, which is none of the formats {', '.join(SUFFIXES)}. "
                "Save it with np.savez(path, obs=..., actions=..., episode_starts=...)."
            )


def _decompressed(file: IO[bytes], budget: Budget, where: str) -> IO[bytes]:
    start = file.read(8)
    file.seek(0)
    library = next((library for magic, library in _COMPRESSIONS.items() if start.startswith(magic)), None)
    if library is None:
        return file
    with library.open(file) as stream:
        while stream.read(2**20):  # These formats do not declare their size, so measure it before holding anything
            budget.check(stream.tell(), where)
        size = stream.tell()
        stream.seek(0)
        return io.BytesIO(stream.read(size))


def _read_zip(file: IO[bytes], stack: ExitStack, keep_archive_with: str | None, reading: Reading, where: str) -> Any:
    zip_file = stack.enter_context(ZipFile(file))
    names = zip_file.namelist()
    if "xl/workbook.xml" in names:
        reading.budget.check(sum(member.file_size for member in zip_file.infolist()), where)
        return read_xlsx(file, reading, where)
    if pickles := [name for name in names if name.endswith("/data.pkl")]:
        return read_torch(zip_file, pickles[0], reading.budget, where)
    archive = Archive(zip_file, reading.budget, where)
    if not archive:
        raise NoRecordingError(
            f"{where}: the zip holds {listed(names)}, and no arrays. Unpack it, and pass the folder."
        )
    return archive if keep_archive_with in archive else archive.unread(stack.enter_context)


def _read_json(file: IO[bytes], budget: Budget, where: str) -> Any:
    """Read one value, or several in a row as a list, which is what JSON Lines are."""
    text = read_text(file, budget, where)
    budget.spend([sum(map(text.count, ",[{\n")), _BYTES_PER_JSON_VALUE], "u1", where)
    values = []
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _not_json(error, error.lineno, where) from None
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise _not_json(error, number, where) from None
    return values


def _not_json(error: json.JSONDecodeError, line: int, where: str) -> ValueError:
    return ValueError(
        f"{where}, line {line}: this is cut off or is not JSON ({error.msg}, at {error.doc[error.pos :][:20]!r}). "
        "Fix the line, and save the file as UTF-8, without comments or trailing commas."
    )
