"""Deciding which of a source's entries or columns plays which role."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sb3_ilcr.demos.readers.columns import Choices, ready_to_paste
from sb3_ilcr.demos.readers.common import Reading, listed
from sb3_ilcr.demos.readers.names import NAMES, VECTORS, Name, parse_name, plain_name
from sb3_ilcr.demos.readers.plain import Table, shape_of


def is_complete(choices: Choices) -> bool:
    """Whether there are both observations and actions."""
    return {"obs", "actions"} <= {role for (role, _), names in choices.items() if names}


def names_a_recording(header: Sequence[str], wanted: Choices) -> bool:
    """Whether a row of text is the header of a recording."""
    by_name = [name for names in wanted.values() for name in names if isinstance(name, str)]
    spelled = set(map(plain_name, header))
    roles = {parsed.role for parsed in map(parse_name, header) if parsed} | {role for role, _ in wanted}
    if wanted and not by_name and not any(map(parse_name, header)):
        return False
    return {"obs", "actions"} <= roles and (not by_name or any(plain_name(name) in spelled for name in by_name))


def is_wanted(name: Any, wanted: Choices) -> bool:
    """Whether a column may be read."""
    given = [name for names in wanted.values() for name in names]
    return not isinstance(name, str) or bool(parse_name(name)) or name in given or int in map(type, given)


def choose(source: Mapping, reading: Reading, where: str) -> Choices:
    """Map roles to the names in a flat source: first as the user says, and then by their usual names."""
    choices: Choices = {}
    missing = []
    for (role, key), wanted in reading.choices.items():
        found = [_find(source, name) for name in wanted]
        missing += [name for name, names in zip(wanted, found, strict=True) if not names]
        if role.endswith("obs") and not key and len(wanted) == 1 and found[0] and _is_inside(found[0][0], wanted[0]):
            choices.update({(role, name[len(str(wanted[0])) + 1 :]): [name] for name in found[0]})
        else:
            choices[role, key] = [name for names in found for name in names]
    taken = {name for names in choices.values() for name in names}
    settled = {role for role, _ in reading.choices}
    if "obs" in settled:  # The usual next observations go with the usual observations
        settled |= {"next_obs"} if {_role(name) for name in _named(choices, "obs")} != {"obs"} else set()
    choices |= _by_usual_names(source, taken, settled, reading, where)
    if missing and is_complete(choices):
        raise ValueError(f"{where}: columns names {listed(missing)}, which is not among {listed([*source], 40)}.")
    return {target: names for target, names in choices.items() if names}


def _named(choices: Choices, role: str) -> list[Any]:
    return [name for (other, _), names in choices.items() if other == role for name in names]


def _role(name: Any) -> str | None:
    parsed = parse_name(str(name))
    return parsed.role if parsed and not parsed.word and parsed.number is None else None


def _is_inside(name: Any, group: Any) -> bool:
    return str(name).startswith(f"{group}/")


def _find(source: Mapping, wanted: str | int) -> list[Any]:
    """The entry with a name or at a position, or the entries of the group with that name."""
    for name in (wanted, str(wanted)):
        if name in source:
            return [name]
    if inside := [name for name in source if _is_inside(name, wanted)]:
        return inside
    if isinstance(wanted, int):
        return [list(source)[wanted]] if isinstance(source, Table) and -len(source) <= wanted < len(source) else []
    return [name for name in source if plain_name(name) == plain_name(wanted)][:1]


def _by_usual_names(source: Mapping, taken: set, settled: set[str], reading: Reading, where: str) -> Choices:
    is_table = isinstance(source, Table) and not source.nested
    found: dict[str, list[tuple[Name, Any]]] = defaultdict(list)
    for name, value in source.items():
        parsed = parse_name(str(name))
        if parsed and name not in taken and parsed.role not in settled and _is_given(parsed.role, value):
            found[parsed.role].append((_with_part(parsed) if is_table else parsed, name))
    choices: Choices = {}
    for role in filter(found.get, NAMES):
        # Beside "action" or "action_0", a name such as "action_probs" is a remark.
        def merit(parsed: Name) -> tuple:
            is_part = bool(parsed.key) or (parsed.number is not None and not is_table)
            return (parsed.rank, bool(parsed.word)) if is_table else (bool(parsed.word), parsed.rank, is_part)

        best = min(merit(parsed) for parsed, _ in found[role])
        groups = defaultdict(list)
        for parsed, name in found[role]:
            if merit(parsed) == best:
                groups[parsed.key].append((parsed, name))
        for key, group in groups.items():
            is_vector = role in VECTORS or (is_table and len({plain_name(name) for _, name in group}) < len(group))
            choices[role, key] = _in_order(group, (role, key), reading, where) if is_vector else [group[0][1]]
    return choices


def _is_given(role: str, value: Any) -> bool:
    """Recorders often make a list for everything, and fill only some."""
    return value is not None and (role in ("obs", "actions") or shape_of(value) != (0,))


def _with_part(parsed: Name) -> Name:
    """In a table, ``obs.arm_0`` is a part of the entry ``arm``."""
    part = re.fullmatch(r"(.+?)[./_\[](\d+)\]?", parsed.key)
    return parsed._replace(key=part[1], number=int(part[2])) if part else parsed


def _in_order(group: list[tuple[Name, Any]], target: tuple[str, str], reading: Reading, where: str) -> list[Any]:
    """Order a vector's columns by their numbers, or by their words as the first file has them."""
    names = [name for _, name in group]
    labels: list[Any] = [parsed.word or parsed.number or 0 for parsed, _ in group]
    order: list[Any]
    if not group[0][0].word:
        order = list(range(min(labels), min(labels) + len(labels)))
    elif len(labels) == 1 or target[0] != "next_obs":
        order = reading.orders.setdefault(target, labels)
    else:
        order = reading.orders.get(("obs", target[1]), labels)
    if len(set(labels)) < len(labels) or (not group[0][0].word and set(order) != set(labels)):
        raise ValueError(
            f"{where}: the columns {listed(names)} repeat or skip one. Give each value exactly one column."
        )
    if set(order) != set(labels):
        raise ValueError(
            f"{where}: the columns {listed(names)} are not those read before, which end in {listed(order)}. Use the "
            f"same names throughout, or pass those to read, as in {ready_to_paste({target: names})}"
        )
    by_label = dict(zip(labels, names, strict=True))
    return [by_label[label] for label in order]


def numbered_episodes(source: Mapping) -> dict[str, dict[str, Any]]:
    """Regroup entries that are named as in d3rlpy, ``observations_0`` and ``actions_0``, by episode."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in source.items():
        if (match := re.fullmatch(r"(.+?)(?:_|/[a-z_]*)(\d+)", str(name))) and _role(match[1]):
            groups[match[2]][match[1]] = value
    by_role = [{_role(name): value for name, value in group.items()} for group in groups.values()]
    if isinstance(source, Table) or not all({"obs", "actions"} <= group.keys() for group in by_role):
        return {}
    are_columns = all(len(shape_of(group["obs"])) < 2 for group in by_role) and "num_episodes" not in source
    return {} if are_columns else groups


def describe(source: Mapping, choices: Choices, reading: Reading) -> None:
    """Note how each entry was read."""
    for (role, key), names in choices.items():
        reading.note(f"Read {role}{f'[{key!r}]' if key else ''} from {listed(names, 40)}.")
    used = {name for names in choices.values() for name in names}
    if unused := [name for name in source if name not in used]:
        reading.note(f"Did not read {listed(unused, 40)}.")
