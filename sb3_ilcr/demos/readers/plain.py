"""Plain data, which containers give and layouts take: arrays, dicts, lists, tuples, numbers, text and these classes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np


@dataclass
class Stored:
    """
    An array that is still in its file.

    :param shape: Its shape
    :param read: Gives the rows from a start to a stop, and charges them to the size limit
    """

    shape: tuple[int, ...]
    read: Callable[[int, int], Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> Any:
        if isinstance(rows, slice):
            return self.read(*rows.indices(len(self))[:2])
        return self.read(rows, rows + 1)[0]


class Table(dict):
    """
    Columns with a row per step, whose cells may be empty or hold text.

    :param names: The header, which may repeat a name or leave one out
    :param columns: An array for each name
    :param lines: The number of each row in its file, by default from 0
    :param unit: What those numbers count
    :param decimal: The decimal mark, if the file has shown what it is
    :param nested: Whether names such as ``obs/arm_0`` come from nested dicts, so that their keys are exact
    """

    def __init__(
        self,
        names: Iterable[Any],
        columns: Iterable[Any],
        lines: Any = None,
        unit: str = "row",
        decimal: str = ".",
        nested: bool = False,
    ) -> None:
        for position, (name, column) in enumerate(zip(names, columns, strict=True)):
            name = f"Unnamed: {position}" if name == "" else name
            self[f"{name}{' ' * position}" if name in self else name] = column
        self.lines, self.unit, self.decimal, self.nested = lines, unit, decimal, nested

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{self.unit} {row if self.lines is None else self.lines[row]}"


def as_plain(value: Any) -> Any:
    """View one of Python's or a library's own collections as a dict, a list or a table. Its items stay as they are."""
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return {name: value[name] for name in value.dtype.names}
        return value.tolist() if value.dtype == object else value
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping | list | Stored | str | bytes | int | float):
        return value
    if is_dataclass(value):
        return vars(value).get("_d", vars(value))  # imitation's DictObs only wraps a dict
    if hasattr(value, "to_pandas"):
        value = value.to_pandas()
    if hasattr(value, "iloc") and value.ndim == 2:
        return _from_frame(value)
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    if hasattr(value, "__array__"):
        return as_plain(np.asarray(value))
    return [value[number] for number in range(len(value))] if isinstance(value, Sequence) else value


def _from_frame(frame: Any) -> Table:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name for name in frame.columns]
    columns = (column for _, column in frame.items())
    return Table(names, (c.to_numpy(object, na_value=None) if c.hasnans else c.to_numpy() for c in columns))


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of nested data, going by its first items and reading nothing."""
    value = as_plain(value)
    if isinstance(value, Mapping):
        return shape_of(next(iter(value.values()), None))
    if isinstance(value, list | tuple):
        return (len(value), *shape_of(value[0])) if value else (0,)
    return tuple(getattr(value, "shape", ()))


def loaded(value: Any) -> Any:
    """The value in memory. A container puts an error in place of an entry that it refuses, which is raised here."""
    if isinstance(value, Exception):
        raise value
    if isinstance(value, dict):
        return {key: loaded(part) for key, part in value.items()}
    return value[:] if isinstance(value, Stored) else value


def take(value: Any, rows: Any) -> Any:
    """Index an array or, key by key, a dict of arrays."""
    return {key: take(part, rows) for key, part in value.items()} if isinstance(value, Mapping) else value[rows]


def flattened(source: Mapping) -> dict[Any, Any]:
    """Give the entries of nested dicts names such as ``obs/arm``."""
    flat = {}
    for name, value in source.items():
        value = value if isinstance(value, np.ndarray) and value.ndim and not value.dtype.names else as_plain(value)
        if isinstance(value, Mapping):
            flat.update({f"{name}/{key}": part for key, part in flattened(value).items()})
        else:
            flat[name] = value
    return flat
