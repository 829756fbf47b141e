"""What the values suggest where names say nothing. Only the usual orders of a tuple are ever acted on."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_ilcr.demos.readers.columns import Choices, ready_to_paste
from sb3_ilcr.demos.readers.common import Reading
from sb3_ilcr.demos.readers.names import FLAGS, plain_name
from sb3_ilcr.demos.readers.plain import Stored, flattened, shape_of

CLOCK = re.compile(r"^(t|index|idx|frame|unnamed.*)$|time|date|stamp|sec")
_EPISODE = re.compile(r"^ep|run|trial|traj|game|demo|roll|session|attempt|round|take|seed|(^|_)(id|no|nr)$")
_MARKS = (*FLAGS, "episode", "step", "lengths", "indices", "next_obs")


def sample(value: Any, n_rows: int | None = 200) -> np.ndarray | None:
    """The first rows as an array of numbers, if they are that. Of a list of uneven episodes, it is the first."""
    if not shape_of(value) or (isinstance(value, Stored) and len(value.shape) > 1 and n_rows is None):
        return None
    rows = value[:n_rows]
    for candidate in (rows, *rows[:1]):
        try:
            array = np.asarray(candidate.tolist() if getattr(candidate, "dtype", "") == "O" else candidate)
        except ValueError:
            continue
        return array if array.dtype.kind in "biuf" and array.size else None
    return None


def by_position(fields: Mapping[int, Any]) -> Choices:
    """The roles in (s, a), (s, a, r, s', done) and their usual variants, or none if the values do not bear that out."""
    samples = {n: sample(_first_part(value)) for n, value in fields.items()}
    obs = samples.pop(0)
    rest = {n: values for n, values in samples.items() if values is not None}
    if obs is None or not rest:
        return {}
    alike = [n for n, values in rest.items() if values.shape == obs.shape and len(rest) > 1]
    following = [n for n in alike if follows(rest[n], obs)]
    nexts = [n for n in following if n > 1 or obs.any()][-1:] or [n for n in alike if n > 1 and obs.ndim > 1][:1]
    action, *others = (n for n in rest if n not in nexts)
    if obs.ndim == 1 and not nexts and (others or (obs % 1 != 0).any()):
        return {}  # A row of numbers, such as (position, speed, action)
    choices = {"obs": [0], "actions": [action], "next_obs": nexts}
    if others and rest[others[0]].dtype != bool:
        choices["rewards"] = [others.pop(0)]
    flags = [rest[n] for n in others]
    if len(flags) > 2 or not all(np.isin(f, (0, 1)).all() and (f.dtype == bool or f.mean() <= 0.5) for f in flags):
        return {}
    choices |= {
        role: [n] for role, n in zip(("terminations", "truncations") if flags[1:] else ("dones",), others, strict=False)
    }
    return {(role, ""): list(names) for role, names in choices.items() if names}


def _first_part(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        key = next(iter(value[0]), None)
        return _first_part([item.get(key) for item in value[:200]])
    return next(iter(flattened(value).values()), None) if isinstance(value, Mapping) else value


def follows(after: np.ndarray | None, before: np.ndarray | None) -> bool:
    """Whether most rows of ``after`` are the next row of ``before``."""
    if after is None or before is None or after.shape != before.shape or len(after) < 2:
        return False
    return bool((after[:-1] == before[1:]).reshape(len(after) - 1, -1).all(axis=1).mean() >= 0.5)


def by_env(table: Mapping, reading: Reading) -> Choices:
    """The roles of unnamed columns that are as many as an observation has values, plus one of discrete actions."""
    shape, space = getattr(reading.observation_space, "shape", None), reading.action_space
    if shape is None or getattr(space, "shape", None) != () or list(table) != list(range(int(np.prod(shape)) + 1)):
        return {}
    first, last = (sample(table[n], None) for n in (0, len(table) - 1))
    if first is None or last is None or (last % 1 != 0).any() or (first % 1 == 0).all():
        return {}
    return {("obs", ""): list(range(len(table) - 1)), ("actions", ""): [len(table) - 1]}


def _boundary_role(name: Any, value: Any) -> str | None:
    """ "episode" for a column whose values come in runs and never return, and "step" for a count that starts again."""
    if len(shape_of(value)) != 1 or len(value) < 4:
        return None
    column = np.asarray(value[:])
    if column.dtype == object:
        numbers = sample(column, None)
        column = column.astype(str) if numbers is None else numbers
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    is_number = column.dtype.kind in "iuf"
    if 1 < len(starts) <= len(column) / 2 and len(np.unique(column[starts])) == len(starts):
        counts_up = is_number and len(starts) > 2 and (np.diff(column[starts]) == 1).all()
        word = plain_name(name)
        if _EPISODE.search(word) or (counts_up and not CLOCK.search(word) and not re.search("score|level", word)):
            return "episode"
    if is_number and 0 < (falls := (steps := np.diff(column.astype(float))) < 0).sum() <= len(column) / 3:
        tick = np.median(steps)
        is_clock = CLOCK.search(plain_name(name)) or (tick == 1 and (steps[~falls] == 1).all())
        if is_clock and tick > 0 and (column[1:][falls] <= column[0] + tick / 2).all():
            return "step"
    return None


def _runs_backwards(name: Any, value: Any) -> bool:
    if plain_name(name) not in ("t", "time", "timestamp") or (times := sample(value, None)) is None:
        return False
    return times.ndim == 1 and len(times) > 2 and bool((np.diff(times.astype(float)) < 0).all())


def unread_boundary(source: Mapping, choices: Choices) -> Choices:
    """The role of a column that was not chosen, and seems to divide the rows or to put them in order."""
    used = {name for names in choices.values() for name in names}
    n_rows = {shape_of(source[name])[:1] for name in used}
    unused = [name for name in source if name not in used and (not used or shape_of(source[name]) in n_rows)]
    if ("step", "") not in choices and (clocks := [name for name in unused if _runs_backwards(name, source[name])]):
        return {("step", ""): clocks[:1]}
    found = {}
    if not any(role in _MARKS for role, _ in choices):
        found = {role: name for name in unused if (role := _boundary_role(name, source[name]))}
    return {(role, ""): [found[role]] for role in sorted(found)[:1]}


def check_unread(source: Mapping, choices: Choices, reading: Reading, where: str) -> None:
    """Refuse to take the rows as they come when a column that was not read seems to divide or reorder them."""
    if {("episode", ""), ("step", "")} & reading.choices.keys():
        return
    for target, names in unread_boundary(source, choices).items():
        yes, no = (ready_to_paste(reading.choices | {target: value}) for value in (names, []))
        raise ValueError(
            f"{where}: the column {names[0]!r} seems to say which {target[0]} each row is. If so, pass {yes}\n"
            f"To take the rows as they come, pass {no}"
        )
