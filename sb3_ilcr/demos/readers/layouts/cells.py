"""Turning the chosen entries into one value for each role. Cells of tables may be empty or hold text."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_ilcr.common.observations import whole
from sb3_ilcr.demos.episodes import as_numbers, first_step
from sb3_ilcr.demos.readers.columns import Choices, ready_to_paste
from sb3_ilcr.demos.readers.common import Reading, listed, natural_order
from sb3_ilcr.demos.readers.layouts.roles import is_complete
from sb3_ilcr.demos.readers.names import FLAGS, VECTORS, parse_name, plain_name
from sb3_ilcr.demos.readers.plain import Stored, Table, loaded, shape_of

_LONG = 32  # An axis longer than this, in both observations and actions, counts steps
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_VECTOR = re.compile(r"[\w.]*[\[(].*[\])]", re.DOTALL)
_WRAPPING = re.compile(r",\s*(dtype|device)=[^)]*|[a-zA-Z][\w.]*\(|[\[\](),]")


def gather(source: Mapping, choices: Choices, reading: Reading, where: str) -> dict[str, Any]:
    """
    The values of each role. Under "final" are the rows that have no action, and so hold only a last observation.

    :param source: A flat dict or a table
    :param choices: Its names for each role
    """
    values = {name: source[name] for names in choices.values() for name in names}
    if not reading.partial or any(len(names) > 1 for names in choices.values()):
        values = loaded(values)
    values = {name: value if isinstance(value, Stored) else loaded(value) for name, value in values.items()}
    data: dict[str, Any] = {}
    if isinstance(source, Table) and not _lists_episodes(values[choices["actions", ""][0]]):
        values, data["final"] = _Cells(source, reading, where).read(choices)
    second_axis = shape_of(values[choices["actions", ""][0]])[1:2]
    for (role, key), names in choices.items():
        columns = [values[name] for name in names]
        value = columns[0] if len(names) == 1 else _side_by_side(columns, role, where, *second_axis)
        if role.endswith("obs"):
            data.setdefault(role, {})[key] = value
        else:
            data[role] = value
    if ("actions", "") not in reading.choices:
        data["actions"] = _by_meaning(data["actions"], choices["actions", ""], reading, where)
    return {role: whole(value) if role.endswith("obs") else value for role, value in data.items()}


def as_matrix(table: Table, role: str, reading: Reading, where: str) -> np.ndarray:
    """All the columns of a table that holds one role, except for the row numbers that pandas adds."""
    names = [name for name in table if not str(name).startswith("Unnamed: ")]
    values, _ = _Cells(table, reading, where).read({(role, ""): names})
    return _side_by_side(list(values.values()), role, where) if len(names) > 1 else values[names[0]]


def _lists_episodes(actions: Any) -> bool:
    """Whether the cells of a column of actions differ in length."""
    if getattr(actions, "dtype", None) != np.dtype(object) or not shape_of(actions[0]):
        return False
    return len({shape_of(cell) for cell in actions} - {()}) > 1


def _side_by_side(columns: list[Any], role: str, where: str, n_steps: int = -2) -> Any:
    """
    Join the parts of a vector.

    :param n_steps: The second axis of the actions, which counts steps if the first counts episodes
    """
    if isinstance(columns[0], list) and len({shape_of(item)[:1] for item in columns[0]}) > 1:
        return [_side_by_side(list(episode), role, where) for episode in zip(*columns, strict=True)]
    arrays = [as_numbers(column, role, where) for column in columns]
    leading = {array.shape[:2] for array in arrays}
    is_nested = max(array.ndim for array in arrays) > 2 or (arrays[0].ndim == 2 and arrays[0].shape[1] > _LONG)
    n_axes = 2 if len(leading) == 1 and is_nested and arrays[0].shape[1] - n_steps in (0, 1) else 1
    if len({array.shape[:n_axes] for array in arrays}) > 1:
        shapes = [array.shape for array in arrays]
        raise ValueError(f"{where}: the parts of {role} have the shapes {shapes}. Give each one row per step.")
    return np.concatenate([array.reshape(*array.shape[:n_axes], -1) for array in arrays], axis=-1)


def _by_meaning(actions: Any, names: list[Any], reading: Reading, where: str) -> Any:
    """Order one-hot columns such as ``action_LEFT``, which ``get_dummies`` sorts by the alphabet, as the env does."""
    words = [parsed.word for name in names if (parsed := parse_name(str(name))) and parsed.word]
    if len(words) < 2 or not isinstance(actions, np.ndarray) or actions.shape[1:] != (len(words),):
        return actions
    filled = actions[~np.isnan(actions).any(axis=1)]
    if getattr(reading.action_space, "shape", ()) or not (np.isin(filled, (0, 1)).all() and (filled.sum(1) == 1).all()):
        return actions
    if set(words) <= set(meanings := _meanings(reading)):
        reading.note("Numbered the one-hot actions by the env's names for them.")
        return np.array([meanings.index(word) for word in words])[actions.argmax(axis=1)]
    if words == sorted(words) or names == sorted(names):
        raise ValueError(
            f"{where}: the one-hot columns {listed(names)} are in alphabetical order, which may not be the env's. List "
            f"them from action 0 upwards, as in {ready_to_paste(reading.choices | {('actions', ''): names})}"
        )
    return actions


def _meanings(reading: Reading) -> list[str]:
    return [plain_name(name) for name in getattr(reading.env, "action_meanings", None) or ()]


class _Cells:
    """Reads a table's cells, and makes sure that it has one decimal mark that cannot be a thousands separator."""

    def __init__(self, table: Table, reading: Reading, where: str) -> None:
        self._table, self._where, self._meanings = table, where, _meanings(reading)
        self._first_use: dict[str, str] = {}
        self._certain = {table.decimal}

    def _place(self, row: int, name: Any) -> str:
        return f"{self._where}, {self._table.place(row)}, column {name!r}"

    def read(self, choices: Choices) -> tuple[dict[Any, np.ndarray], np.ndarray]:
        """The chosen columns as numbers, and the rows that hold nothing but an observation."""
        roles = {name: role for (role, _), names in choices.items() for name in names}
        values = {name: self._column(name, role) for name, role in roles.items()}
        self._check_marks()
        empty = {name: _rows_with(np.isnan(v)) for name, v in values.items() if v.dtype.kind == "f"}
        final = np.full(len(next(iter(values.values()))), is_complete(choices))
        # A spreadsheet's row with a flag is a step that lost its action. A program logs the flag with the observation.
        after_step = ("actions", "rewards", *(() if self._table.nested else ("terminations", "truncations", "dones")))
        for name in (name for name, role in roles.items() if role in after_step):
            final &= empty.get(name, False)
        for name, rows in empty.items():
            if (infinite := np.isinf(values[name])).any():
                raise ValueError(f"{self._place(first_step(infinite), name)}: the value is infinite. Fix it.")
            if roles[name] in FLAGS:  # People mark only the rows where a flag is set
                values[name] = np.nan_to_num(values[name], nan=roles[name] == "not_dones")
            elif roles[name] != "success" and (wrong := rows & (~final | (roles[name] == "obs"))).any():
                raise ValueError(f"{self._place(first_step(wrong), name)}: the cell is empty or NaN. Fill it in.")
        return values, final

    def _column(self, name: Any, role: str) -> np.ndarray:
        cells = self._table[name]
        if cells.dtype.kind in "biuf":
            return cells
        if cells.dtype.kind in "mM" and role not in VECTORS:
            return cells.view(np.int64)
        if role == "episode":
            names = list(map(_label, cells.tolist()))
            ranks = {n: rank for rank, n in enumerate(sorted(set(names) - {None}, key=lambda n: natural_order(str(n))))}
            return np.array([ranks.get(n, math.nan) for n in names])
        known: dict[str, Any] = {}
        numbers = []
        for row, cell in enumerate(cells.tolist()):
            if isinstance(cell, str):
                if cell not in known:
                    known[cell] = self._parse(cell.strip().replace("\N{MINUS SIGN}", "-"), row, name, role)
                cell = known[cell]
            numbers.append(None if isinstance(cell, float) and math.isnan(cell) else cell)
        blank = np.full(shape_of(next((cell for cell in numbers if cell is not None), None)), np.nan).tolist()
        return as_numbers([blank if cell is None else cell for cell in numbers], f"column {name!r}", self._where)

    def _parse(self, cell: str, row: int, name: Any, role: str) -> Any:
        if not cell:
            return None
        if role == "actions" and self._meanings and plain_name(cell) in self._meanings:
            return self._meanings.index(plain_name(cell))
        if _VECTOR.fullmatch(cell) and not re.fullmatch(r"\([^\s(]*\d\)", cell):  # Accountants write -1 as (1)
            numbers = [_number(piece) for piece in _WRAPPING.sub(" ", cell).split()]
            if numbers and all(map(math.isfinite, numbers)):
                return numbers
        elif math.isfinite(number := _number(cell.replace(",", "."))):
            if mark := "." if "." in cell else "," if "," in cell else None:
                if mark not in self._first_use:
                    self._first_use[mark] = f"{self._place(row, name)}: {cell!r}"
                if mark not in self._certain and not _GROUPED.fullmatch(cell):
                    self._certain.add(mark)
            return number
        raise ValueError(
            f"{self._place(row, name)}: {cell[:80]!r} is not a finite number. Write plain numbers, without units or "
            "thousands separators, flags as 0 or 1, and a vector in full, as [0.5, 1]."
        )

    def _check_marks(self) -> None:
        if len(self._first_use) > 1:
            raise ValueError(
                f"{self._first_use[',']} has a comma, but {self._first_use['.']} has a point. "
                "Use one decimal mark throughout, and no thousands separators."
            )
        for mark in self._first_use.keys() - self._certain:
            raise ValueError(
                f"{self._first_use[mark]} could have a decimal mark or a thousands separator. "
                "Save the table with commas between cells and decimal points."
            )


def _rows_with(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.reshape(len(mask), -1).any(axis=1))


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return _WORDS.get(text.lower(), math.nan)


def _label(cell: Any) -> Any:
    """An episode's name, such that 1 and "1.0" are the same, or None for an empty cell or a spreadsheet's error."""
    if isinstance(cell, str):
        cell = cell.strip()
        if re.fullmatch(r"[-+]?\d+([.,]0*)?", cell):
            return int(re.split("[.,]", cell)[0])
        return None if re.fullmatch(r"|#[A-Z][A-Z/0]+[!?]?|nan|n/a", cell, re.IGNORECASE) else cell
    return None if cell != cell else int(cell) if isinstance(cell, float) and cell.is_integer() else cell
