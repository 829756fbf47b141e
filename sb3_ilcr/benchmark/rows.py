"""Result rows, stored one to a line in JSON Lines files."""

import hashlib
import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

FORMAT = "sb3-ilcr-run"
VERSION = 1
_LINE_START = json.dumps({"format": FORMAT}).removesuffix("}")
_REQUIRED = {"id", "settings", "finished"}

Row = dict[str, Any]
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def digest(value: Any) -> str:
    """A short name for anything that JSON can hold, which changes whenever the value does."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def plain(value: Any) -> Any:
    """A value as JSON holds it, the same in every process. Classes become their names, and other objects text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    return value.__name__ if isinstance(value, type) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group ``items`` by ``key``, in the order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _read_file(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if not line:
                continue
            try:
                row = json.loads(line)
            except ValueError as error:
                if not _LINE_START.startswith(line[: len(_LINE_START)]):
                    raise ValueError(f"{path}, line {number}, is not JSON: is this a file of results?") from error
                warnings.warn(f"{path}, line {number}: left out a row that was cut off", stacklevel=1)
                continue
            if not isinstance(row, dict) or row.get("format") != FORMAT:
                continue
            if row.get("version") not in range(1, VERSION + 1):
                raise ValueError(f"{path}, line {number}, has row version {row.get('version')}: upgrade sb3_ilcr")
            if missing := (_REQUIRED if "error" in row else _REQUIRED | {"scores", "reference", "curve"}) - row.keys():
                raise ValueError(f"{path}, line {number}, lacks {', '.join(sorted(missing))}: restore or remove it")
            yield row


def read_rows(paths: Iterable[str | os.PathLike]) -> list[Row]:
    """
    Read results, oldest first. A run that appears twice counts once: its latest success, or else its latest failure.

    :param paths: Files, and folders whose ``.jsonl`` files are read at any depth. JSON of other kinds is passed over.
    """
    rows: list[Row] = []
    for path in (Path(path).expanduser() for path in paths):
        for file in sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]:
            rows += _read_file(file)
    latest = {row["id"]: row for row in sorted(rows, key=lambda row: ("error" not in row, row["finished"]))}
    return sorted(latest.values(), key=lambda row: row["finished"])


def append_line(path: Path, record: dict[str, Any]) -> None:
    """Add a line of JSON in one write, and wait for the disk. A last line that was cut off stays on its own."""
    line = json.dumps(record).encode() + b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            line = line if file.read() == b"\n" else b"\n" + line
        file.write(line)
        file.flush()
        os.fsync(file.fileno())
