"""What the values suggest where names say nothing. Only the usual orders of a tuple are ever acted on."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_ilcr.demos.readers.columns import Choices, ready_to_paste
from sb3_ilcr.demos.readers.common import NoRecordingError, Reading, listed
from sb3_ilcr.demos.readers.names import FLAGS, NAMES, plain_name
from sb3_ilcr.demos.readers.plain import Stored, Table, flattened, shape_of

_ACTION = re.compile(
    r"(^|_)(u|y|key|label|move)s?(\d|_|$)|act|cmd|command|control|ctrl|steer|throttle|brake|push|torque"
)
_CLOCK = re.compile(r"^(t|index|idx|frame|unnamed.*)$|time|date|stamp|sec")
_EPISODE = re.compile(r"^ep|run|trial|traj|game|demo|roll|session|attempt|round|take|seed|(^|_)(id|no|nr)$")
_MARKS = (*FLAGS, "episode", "step", "lengths", "indices", "next_obs")


def _sample(value: Any, n_rows: int | None = 200) -> np.ndarray | None:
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
    samples = {n: _sample(_first_part(value)) for n, value in fields.items()}
    obs = samples.pop(0)
    rest = {n: sample for n, sample in samples.items() if sample is not None}
    if obs is None or not rest:
        return {}
    alike = [n for n, sample in rest.items() if sample.shape == obs.shape and len(rest) > 1]
    following = [n for n in alike if len(obs) > 1 and 2 * _n_equal(rest[n][:-1], obs[1:]) >= len(obs) - 1]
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


def _n_equal(one: np.ndarray, other: np.ndarray) -> int:
    return int((one == other).reshape(len(one), -1).all(axis=1).sum())


def by_env(table: Mapping, reading: Reading) -> Choices:
    """The roles of unnamed columns that are as many as an observation has values, plus one of discrete actions."""
    shape, space = getattr(reading.observation_space, "shape", None), reading.action_space
    if shape is None or getattr(space, "shape", None) != () or list(table) != list(range(int(np.prod(shape)) + 1)):
        return {}
    first, last = (_sample(table[n], None) for n in (0, len(table) - 1))
    if first is None or last is None or (last % 1 != 0).any() or (first % 1 == 0).all():
        return {}
    return {("obs", ""): list(range(len(table) - 1)), ("actions", ""): [len(table) - 1]}


def _boundary_role(name: Any, value: Any) -> str | None:
    """ "episode" for a column whose values come in runs and never return, and "step" for a count that starts again."""
    if len(shape_of(value)) != 1 or len(value) < 4:
        return None
    column = np.asarray(value[:])
    if column.dtype == object:
        numbers = _sample(column, None)
        column = column.astype(str) if numbers is None else numbers
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    is_number = column.dtype.kind in "iuf"
    if 1 < len(starts) <= len(column) / 2 and len(np.unique(column[starts])) == len(starts):
        counts_up = is_number and len(starts) > 2 and (np.diff(column[starts]) == 1).all()
        word = plain_name(name)
        if _EPISODE.search(word) or (counts_up and not _CLOCK.search(word) and not re.search("score|level", word)):
            return "episode"
    if is_number and 0 < (falls := (steps := np.diff(column.astype(float))) < 0).sum() <= len(column) / 3:
        tick = np.median(steps)
        is_clock = _CLOCK.search(plain_name(name)) or (tick == 1 and (steps[~falls] == 1).all())
        if is_clock and tick > 0 and (column[1:][falls] <= column[0] + tick / 2).all():
            return "step"
    return None


def _unread_boundary(source: Mapping, choices: Choices) -> Choices:
    if any(role in _MARKS for role, _ in choices):
        return {}
    used = {name for names in choices.values() for name in names}
    n_rows = {shape_of(source[name])[:1] for name in used}
    unused = (name for name in source if name not in used and (not used or shape_of(source[name]) in n_rows))
    found = {role: name for name in unused if (role := _boundary_role(name, source[name]))}
    return {(role, ""): [found[role]] for role in sorted(found)[:1]}


def check_unread(source: Mapping, choices: Choices, reading: Reading, where: str) -> None:
    """Refuse to run episodes together when a column that was not read seems to tell them apart."""
    for (role, _), (name,) in _unread_boundary(source, choices).items():
        if not {("episode", ""), ("step", "")} & reading.choices.keys():
            yes, no = (ready_to_paste(reading.choices | {(role, ""): names}) for names in ([name], []))
            raise ValueError(
                f"{where}: the column {name!r} seems to mark episodes, and no other does. If so, pass {yes}\n"
                f"If all rows are one episode, pass {no}"
            )


def no_recording(source: Mapping, found: Choices, reading: Reading, where: str) -> NoRecordingError:
    """The error for a source that lacks observations or actions, with the likeliest mapping."""
    for value in source.values():
        if isinstance(value, ValueError):
            raise value
    missing = "obs" if not any(role == "obs" for role, _ in found) else "actions"
    message = f"{where}: found no {missing!r} among {listed(list(source), 40)}. "
    guess = _suggestion(source, found, reading)
    if not guess:
        return NoRecordingError(message + f"Name it one of {NAMES[missing][:2]}, or map it with columns=.")
    return NoRecordingError(message + f"Say which is which. Check this guess, and pass it: {ready_to_paste(guess)}")


def _suggestion(source: Mapping, found: Choices, reading: Reading) -> Choices:
    guess = {target: names for target, names in found.items() if target in reading.choices or target == ("actions", "")}
    guess |= _unread_boundary(source, found) if all(len(shape_of(v)) < 2 for v in source.values()) or found else {}
    used = {name for names in (found | guess).values() for name in names}
    length = max((shape_of(value)[:1] for value in source.values()), default=())
    free = [name for name, value in source.items() if name not in used and _holds_numbers(value, length, source)]
    free = [name for name in free if not _CLOCK.search(plain_name(name))] or free
    sizes = {name: int(np.prod(shape_of(source[name])[1:])) for name in free}
    vectors: Choices = {}
    has_obs = any(role == "obs" for role, _ in found)
    if ("actions", "") not in found:
        n_actions = int(np.prod(getattr(reading.action_space, "shape", None) or 1))
        named = [name for name in free if _ACTION.search(re.sub(r"^y$", "", plain_name(name)))]
        if named and (has_obs or len(named) < len(free)):
            vectors["actions", ""] = named
        elif sizes.get(0, 1) > 1:  # A tuple, which starts with an observation
            vectors["actions", ""] = [name for name in free if sizes[name] != sizes[0]][:1] or free[1:2]
            free = [0]
        elif set(sizes.values()) == {1}:
            vectors["actions", ""] = _action_columns(free, n_actions, has_obs, reading)
        else:
            vectors["actions", ""] = sorted(free[::-1], key=lambda name: abs(sizes[name] - n_actions))[:1]
    if not has_obs:
        obs = [name for name in free if name not in vectors.get(("actions", ""), [])]
        if isinstance(next(iter(source), None), int):
            obs = [name for name in obs if name < min(vectors.get(("actions", "")) or [len(source)])] or obs
        images = [name for name in obs if len(shape_of(source[name])) > 3]
        if len(obs) > 1 and images:
            vectors = {("obs", plain_name(name)): [name] for name in obs} | vectors
        else:
            vectors = {("obs", ""): obs} | vectors
    return vectors | guess if all(vectors.values()) else {}


def _action_columns(free: list[Any], n_actions: int, has_obs: bool, reading: Reading) -> list[Any]:
    """Those that follow the env's number of observed values, or else the last."""
    shape = getattr(reading.observation_space, "shape", None)
    start = len(free) if shape is None or has_obs else int(np.prod(shape))
    return free[start : start + n_actions] if start + n_actions <= len(free) else free[-n_actions:]


def _holds_numbers(value: Any, length: tuple[int, ...], source: Mapping) -> bool:
    shape = shape_of(value)
    if not shape or 2 * shape[0] < length[0]:
        return False
    if isinstance(value, Stored) or _sample(value, 1) is not None:
        return True
    return isinstance(source, Table) and bool(re.fullmatch(r"[-+]?[\d.,]+|\w*[\[(].*\d.*", str(value[0]), re.DOTALL))
