"""Finding the episodes in plain data, however it is nested."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from sb3_ilcr.demos.episodes import Episode, as_numbers
from sb3_ilcr.demos.readers.columns import Choices
from sb3_ilcr.demos.readers.common import NoRecordingError, Reading, listed, natural_order
from sb3_ilcr.demos.readers.layouts import guesses
from sb3_ilcr.demos.readers.layouts.axes import are_steps, each_episode, has_episode_axis, without_padding
from sb3_ilcr.demos.readers.layouts.cells import gather
from sb3_ilcr.demos.readers.layouts.roles import choose, describe, is_complete, numbered_episodes
from sb3_ilcr.demos.readers.layouts.rows import split_rows
from sb3_ilcr.demos.readers.layouts.suggestions import no_recording
from sb3_ilcr.demos.readers.names import VECTORS, role_of
from sb3_ilcr.demos.readers.plain import Table, as_plain, flattened, loaded, shape_of

_MAX_FIELDS = 8
_SAMPLE = 200
_ONE_EPISODE = re.compile(r"(demo|traj|trajectory|ep|episode)_?\d+")
# What home-made replay buffers call the number of rows that they have filled
_FILLED = ("ptr", "pos", "size", "idx", "position", "mem_cntr", "_n", "_size")


class _Fields(dict):
    """The members of a tuple such as (obs, action, reward), by position."""


def _is_fields(value: Any) -> bool:
    """Whether a sequence holds different things, and not many of one kind."""
    if not isinstance(value, list | tuple) or not 2 <= len(value) <= _MAX_FIELDS:
        return False
    members = [as_plain(member) for member in value]
    if all(_is_item(m) for m in members) or all(isinstance(m, list) and m and _is_item(m[0]) for m in members):
        return False
    return isinstance(value, tuple) or len({(len(shape), shape[-1:]) for shape in map(shape_of, members)}) > 1


def _is_item(value: Any) -> bool:
    return isinstance(value := as_plain(value), Mapping) or _is_fields(value)


def _is_matrix(value: Any) -> bool:
    """Whether these are rows of numbers."""
    if len(shape := shape_of(value)) != 2 or shape[1] == 0:
        return False
    return not isinstance(value, list | tuple) or not (_is_item(value[0]) or _is_item(as_plain(value[0])[0]))


def _as_item(value: Any) -> Any:
    value = as_plain(value)
    return _Fields(enumerate(map(as_plain, value))) if isinstance(value, list | tuple) else value


def _flat(source: Mapping) -> Mapping:
    return source if isinstance(source, Table) else flattened(source)


def _nested(source: Mapping) -> dict[Any, Any]:
    """Gather names such as ``episode_0/obs`` into groups."""
    entries: dict[Any, Any] = {}
    for name, value in source.items():
        group, _, rest = str(name).partition("/")
        if rest:
            entries.setdefault(group, {})[rest] = value
        else:
            entries[name] = as_plain(value)
    return entries


def _without_states(group: str, name: str, value: Any) -> Any:
    """robomimic and ManiSkill set their flags on every step at which the task is solved. Keep only the last."""
    role = role_of(name)
    if role not in ("dones", "terminations") or len(shape_of(value)) != 1 or not len(value):
        return value
    flags = np.asarray(loaded(value), dtype=bool)
    return flags[-1] if (flags[1:] & flags[:-1]).any() or (role, group[:5]) == ("dones", "demo_") else value


class Layouts:
    """
    Turns the plain data of one source into episodes.

    :param reading: The settings of the load
    """

    def __init__(self, reading: Reading) -> None:
        self._reading, self._numbers = reading, count()

    def read(self, data: Any, where: str, is_one: bool = False) -> Iterator[Episode]:
        """
        Read the episodes one by one.

        :param is_one: Whether the data is an item of a list or a group, and so most likely one episode
        """
        data = as_plain(data)
        if isinstance(data, Mapping) or _is_fields(data):
            yield from self._named(_as_item(data), where, is_one)
        elif isinstance(data, list | tuple) and data and _is_item(data[0]) and self._lists_steps(data, where):
            yield from self._steps(data, where, is_one)
        elif _is_matrix(data):
            rows = as_numbers(loaded(data), "the array", where)
            yield from self._named(Table(range(rows.shape[1]), rows.T), where, is_one)
        elif len(shape := shape_of(data)) > 1 or (isinstance(data, list | tuple) and all(map(_is_item, data[:1]))):
            for number in range(len(data)):
                if shape_of(item := data[number]) == (0,):
                    self._reading.warn(f"{where}: skipped item {number}, which is empty.")
                else:
                    yield from self.read(item, f"{where}, item {number}", is_one=True)
        else:
            loaded(data)
            raise NoRecordingError(
                f"{where} is a {type(data).__name__} of shape {shape}, which cannot hold both observations and "
                "actions. Pass a path, a dict with 'obs' and 'actions', a table, or a list of these."
            )

    def is_one_recording(self, items: Any, where: str) -> bool:
        """Whether a list holds the steps or the arrays of one recording, and not a recording in each item."""
        if not items or _is_fields(items):
            return bool(items)
        return self._lists_steps(items, where) if _is_item(items[0]) else _is_matrix(items)

    def _lists_steps(self, items: Any, where: str) -> bool:
        """Whether a list of dicts or tuples has one for each step."""
        if not all(map(_is_item, items[:_SAMPLE])):
            return False
        samples, plural = [], False
        for item in map(_as_item, items[:_SAMPLE]):
            if isinstance(item, Table):
                return False
            if isinstance(item, _Fields):
                action = 2 if len(item) > 2 and shape_of(item[1]) == shape_of(item[0]) else 1
                later = [item[n] for n in item if n > action and shape_of(item[n]) != shape_of(item[0])]
                rewards = min(later, key=lambda value: len(shape_of(value)), default=None)
                samples.append({"obs": item[0], "actions": item[action], "rewards": rewards})
            elif is_complete(choices := choose(flat := flattened(item), self._reading, where)):
                samples.append({role: flat[names[0]] for (role, _), names in choices.items()})
                plural = str(choices["actions", ""][0]).endswith("s")
        if not samples:  # Steps with unknown names, unless the recording lies deeper
            return len(items) > 1 and not self._children(_as_item(items[0]), where)
        return are_steps(samples, plural, self._reading, where)

    def _steps(self, items: Any, where: str, is_one: bool) -> Iterator[Episode]:
        steps = [_as_item(item) for item in items]
        if not all(isinstance(step, Mapping) for step in steps):
            raise ValueError(
                f"{where}: some items are steps and some are single values. Give every step the same form."
            )
        fields = {}
        if isinstance(steps[0], _Fields):
            if len(sizes := set(map(len, steps))) > 1:
                raise ValueError(f"{where}: the steps have {listed(sorted(sizes))} values. Give each the same.")
            fields = {n: [step[n] for step in steps[:_SAMPLE]] for n in steps[0]}
        rows = [flattened(step) for step in steps]
        named = (any(role in VECTORS for role, _ in choose(row, self._reading, where)) for row in rows[:_SAMPLE])
        if start := next((number for number, is_step in enumerate(named) if is_step), 0):
            self._reading.warn(f"{where}: skipped item(s) {listed(range(start))}, which come before the first step.")
        names = list({name: None for row in rows[start:] for name in row})
        self._reading.budget.check(8 * len(names) * len(rows), where)
        columns = (np.fromiter((row.get(name) for row in rows[start:]), object) for name in names)
        table = Table(names, columns, range(start, len(rows)), "step", nested=True)
        yield from self._named(table, where, is_one, fields)

    def _named(self, source: Mapping, where: str, is_one: bool, fields: Mapping | None = None) -> Iterator[Episode]:
        reading, flat = self._reading, _flat(source)
        if not reading.choices and (groups := numbered_episodes(flat)):
            yield from self._each(groups, where)
            return
        choices = choose(flat, reading, where)
        is_header = not all(shape_of(flat[names[0]]) for (role, _), names in choices.items() if role == "obs")
        if (is_header or not is_complete(choices)) and (children := self._children(source, where)):
            if unread := [name for name in source if name not in children]:
                reading.note(f"Did not read {listed(unread)}.")
            success = choices.get(("success", ""), [None])[0]
            known = success is not None and not shape_of(flat[success])
            yield from (replace(e, success=flat[success]) if known else e for e in self._each(children, where))
            return
        if not is_complete(choices):
            choices = self._unnamed(flat, source if isinstance(source, _Fields) else fields, choices, where)
        yield from self.read_chosen(flat, choices, where, is_one)

    def _unnamed(self, flat: Mapping, fields: Mapping | None, found: Choices, where: str) -> Choices:
        reading = self._reading
        if not is_complete(reading.choices):
            guess = (guesses.by_position(fields) if fields else {}) or guesses.by_env(flat, reading)
            if guess and is_complete(choices := choose(flat, replace(reading, choices=guess | reading.choices), where)):
                return choices
        raise no_recording(flat, found, reading, where)

    def read_chosen(self, source: Mapping, choices: Choices, where: str, is_one: bool) -> Iterator[Episode]:
        """Read a flat source whose entries have been given their roles."""
        reading = self._reading
        describe(source, choices, reading)
        data = gather(source, choices, reading, where)
        infos = source.get("infos", source.get("info"))
        if (
            "success" not in data
            and isinstance(infos, list | np.ndarray)
            and len(infos)
            and isinstance(infos[-1], Mapping)
        ):
            data["success"] = [info.get("is_success") if isinstance(info, Mapping) else None for info in infos]
        if has_episode_axis(data, reading, where):
            for rows, is_episode in each_episode(data, reading, where):
                yield from split_rows(rows, reading, where, self._numbers, is_episode)
            return
        if not is_one:
            guesses.check_unread(source, choices, reading, where)
        if any(name in source and not shape_of(source[name]) for name in _FILLED):
            data = without_padding(data, reading, where)
        place = source.place if isinstance(source, Table) else None
        yield from split_rows(data, reading, where, self._numbers, is_one, place)

    def _each(self, children: Mapping, where: str) -> Iterator[Episode]:
        are_sheets = all(isinstance(child, Table) for child in children.values())
        for name in children if are_sheets else sorted(children, key=lambda name: natural_order(str(name))):
            child = children[name]
            if not are_sheets and isinstance(child, Mapping) and _ONE_EPISODE.fullmatch(str(name)):
                child = {key: _without_states(str(name), str(key), value) for key, value in child.items()}
            yield from self.read(child, f"{where}, {name}", is_one=len(children) > 1 and not are_sheets)

    def _children(self, source: Mapping, where: str) -> dict[Any, Any]:
        """The entries that are recordings of their own."""
        if isinstance(source, Table):
            return {}
        entries = _nested(source)
        if any(role_of(str(name)) in ("obs", "actions") and shape_of(value) for name, value in entries.items()):
            return {}
        if children := {name: value for name, value in entries.items() if self._is_recording(value, where)}:
            return children
        groups = {name: value for name, value in entries.items() if isinstance(value, Mapping) and shape_of(value)}
        lists = {name: v for name, v in entries.items() if isinstance(v, list) and v and isinstance(v[0], Mapping)}
        arrays = {name: value for name, value in entries.items() if name not in groups and shape_of(value)}
        shapes = [shape_of(value) for value in arrays.values()]
        # Tables of numbers, with one episode or all of them in each
        is_alike = len({shape[1:] for shape in shapes}) == 1 and len(shapes[0]) > 1
        if is_alike and (len(shapes) != 2 or shapes[0] != shapes[1]) and not isinstance(source, _Fields):
            return arrays
        if len(arrays) == 1 and (lists or (isinstance(source, _Fields) and 0 in arrays)):
            return arrays
        # Groups with the same unknown names, so that the first can show its own in the error
        return groups if not arrays and len({frozenset(group) for group in groups.values()}) == 1 else {}

    def _is_recording(self, value: Any, where: str) -> bool:
        value = as_plain(value)
        if isinstance(value, Table):
            return True
        if isinstance(value, Mapping):
            flat = flattened(value)
            if is_complete(choose(flat, self._reading, where)):
                return True
            return any(self._is_recording(child, where) for child in _nested(value).values())
        if not isinstance(value, list | tuple) or not value:
            return False
        return (_is_fields(value) and bool(shape_of(value[0]))) or self._is_recording(value[0], where)
