"""CSV files with named columns and a row per step."""

import csv
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.episodes import Episode
from sb3_ilcr.demos.readers.arrays import FLAGS, NAMES, read_arrays
from sb3_ilcr.demos.readers.common import Budget

# The positions of the columns of each (role, key of a Dict observation)
Layout = dict[tuple[str, str], list[int]]

_ROLES = {name: role for role, names in NAMES.items() for name in names if role != "indices"}
_VECTORS = ("obs", "next_obs", "actions")
_PREFIX = "|".join(sorted((name for name, role in _ROLES.items() if role in _VECTORS), key=len, reverse=True))
_COLUMN = re.compile(
    rf"""(?P<name>{_PREFIX}) (?:
        [./](?P<key>\D.*?) (?:[./_\[](?P<part>\d+)\]?)?  # obs.arm_0
        | [-_./ \[]*(?P<index>\d+)\]?                    # obs_0
        | [-_ ].+                                        # obs_speed
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_MAX_TITLE_LINES = 50


def read_table(path: Path, budget: Budget) -> Iterator[Episode]:
    budget.spend([path.stat().st_size], np.uint8, str(path))
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        n_above, delimiter, header, layout = _find_header(file, path)
        used = [column for columns in layout.values() for column in columns]
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        numbers, values, lines = _Numbers(path, header, delimiter), array("d"), []
        labels = layout.get(("episode", ""), [])
        for row in reader:
            line = n_above + reader.line_num
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if len(row) <= max(used) or any(cell.strip() for cell in row[len(header) :]):
                raise ValueError(
                    f"{path}, line {line}: {len(row)} cells under a header of {len(header)}. Complete the row if it "
                    "is cut off; with decimal commas, separate the cells with semicolons."
                )
            values.extend(numbers.label(row[i]) if i in labels else numbers.parse(row[i], line, i) for i in used)
            lines.append(line)
    numbers.check_separators()
    if not lines:
        raise ValueError(f"{path}: the table is empty below its header. Add a row per step.")
    cells = dict(zip(used, np.frombuffer(values).reshape(len(lines), -1).T, strict=True))
    yield from _episodes(path, header, layout, cells, np.array(lines))


def _find_header(file: TextIO, path: Path) -> tuple[int, str, list[str], Layout]:
    """Read up to the first line that, under some delimiter, names both observations and actions."""
    for number, line in enumerate(islice(file, _MAX_TITLE_LINES), start=1):
        text = line.replace("\0", "?").lstrip("#")  # np.savetxt writes the header as a comment
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            if {"obs", "actions"} <= {column[0] for column in map(_column, header) if column}:
                return number, delimiter, header, _layout(header, f"{path}, line {number}")
    raise ValueError(
        f"{path}: no header names the observation and action columns. Start the table with a line such as "
        "episode,obs_0,obs_1,action and save it as CSV UTF-8."
    )


def _column(name: str) -> tuple[str, str, int | None] | None:
    """A column's role, key and position in its vector, which is None for a worded name such as ``obs_speed``."""
    if role := _ROLES.get(re.sub(r"[- ]", "_", name.lower())):
        return role, "", 0
    if not (match := _COLUMN.fullmatch(name)):
        return None
    index = match["index"] or match["part"] or ("0" if match["key"] else None)
    return _ROLES[match["name"].lower()], match["key"] or "", None if index is None else int(index)


def _layout(header: list[str], where: str) -> Layout:
    found: dict[tuple[str, str], list[tuple[int | None, int]]] = defaultdict(list)
    for position, column in enumerate(map(_column, header)):
        if column is not None:
            role, key, index = column
            if role == "actions" and key:  # Only observations have keys
                key, index = "", None
            found[role, key].append((index, position))
    layout = {}
    for name, columns in found.items():
        # Beside "action" or "action_0", a column such as "action_name" is a remark.
        numbered = sorted((index, position) for index, position in columns if index is not None)
        indices = [index for index, _ in numbered]
        layout[name] = [position for _, position in numbered or columns]
        names = [header[position] for position in layout[name]]
        if len(set(names)) < len(names) or (indices and indices != list(range(indices[0], indices[0] + len(indices)))):
            raise ValueError(f"{where}: the columns {names} repeat or skip one. Give each value exactly one column.")
    return layout


class _Numbers:
    """Reads cells, and makes sure that the file has one decimal mark that cannot be a thousands separator."""

    def __init__(self, path: Path, header: list[str], delimiter: str) -> None:
        self._path, self._header = path, header
        self._first_use: dict[str, str] = {}
        self._certain = {"."} if delimiter == "," else set()
        self._labels: dict[str, float] = {"": math.nan}

    def _place(self, cell: str, line: int, column: int) -> str:
        return f"{self._path}, line {line}, column {self._header[column]!r}: {cell!r}"

    def label(self, cell: str) -> float:
        """A number for an episode's name."""
        return self._labels.setdefault(cell.strip(), len(self._labels))

    def parse(self, cell: str, line: int, column: int) -> float:
        """A cell's value, or NaN if it is empty."""
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
        if not cell:
            return math.nan
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = _WORDS.get(cell.lower(), math.nan)
        if not math.isfinite(value):
            raise ValueError(
                f"{self._place(cell, line, column)} is not a finite number. Write plain numbers, without units or "
                "thousands separators, and flags as 0 or 1."
            )
        if mark := "." if "." in cell else "," if "," in cell else None:
            if mark not in self._first_use:
                self._first_use[mark] = self._place(cell, line, column)
            if mark not in self._certain and not _GROUPED.fullmatch(cell):
                self._certain.add(mark)
        return value

    def check_separators(self) -> None:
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


def _episodes(
    path: Path, header: list[str], layout: Layout, cells: dict[int, np.ndarray], lines: np.ndarray
) -> Iterator[Episode]:
    # A row with nothing but an observation holds its episode's final one.
    after_step = [
        i for (role, _), columns in layout.items() if role not in ("obs", "episode", "episode_starts") for i in columns
    ]
    final = np.all([np.isnan(cells[i]) for i in after_step], axis=0)
    data: dict[str, Any] = defaultdict(dict)
    for (role, key), columns in layout.items():
        for column in columns:
            if role in FLAGS:  # People mark only the rows where a flag is set
                cells[column] = np.nan_to_num(cells[column])
            elif (empty := np.isnan(cells[column]) & (role == "obs" or ~final)).any():
                raise ValueError(
                    f"{path}, line {lines[empty.argmax()]}, column {header[column]!r}: the cell is empty. Fill it in."
                )
        data[role][key] = np.stack([cells[column] for column in columns], axis=1)
    steps = {role: whole({key: part[~final] for key, part in values.items()}) for role, values in data.items()}
    row = 0
    for number, episode in enumerate(read_arrays(steps, str(path))):
        stop = row + len(episode)
        if final[row:stop].any():
            raise ValueError(
                f"{path}, line {lines[row + final[row:stop].argmax()]}: the action is empty. Fill it in. Only the row "
                "that follows an episode's last step may have none, to hold the final observation."
            )
        obs = parts(episode.obs)
        if stop < len(final) and final[stop] and _same_episode(data, stop):
            stop += 1
            obs = {key: part[row:stop] for key, part in data["obs"].items()}
        yield replace(episode, obs=whole(obs), source=f"{path}, episode {number} (from line {lines[row]})")
        row = stop
    if row < len(lines):
        raise ValueError(f"{path}, line {lines[row]}: the action is empty. Fill it in, or remove the row.")


def _same_episode(data: dict[str, Any], row: int) -> bool:
    """Whether nothing marks this row as the start of another episode."""
    if "episode_starts" in data and data["episode_starts"][""][row, 0]:
        return False
    return "episode" not in data or not abs(np.diff(data["episode"][""][row - 1 : row + 1, 0])[0]) > 0
