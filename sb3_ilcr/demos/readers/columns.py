"""The ``columns`` mapping, from the names used here to a source's own names or positions."""

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from sb3_ilcr.demos.readers.names import NAMES, role_of

Columns: TypeAlias = Mapping[str, Any]
# A role, the key of a Dict observation or "", and the names or positions that fill it
Choices: TypeAlias = dict[tuple[str, str], list[str | int]]

_EXAMPLE = "obs=position,speed actions=push episode=trial"


def parse_columns(text: str | Sequence[str]) -> dict[str, Any]:
    """
    Turn the text of ``--columns`` into the ``columns`` of ``Demonstrations.load``.

    :param text: Such as ``obs=position,speed actions=push`` or ``obs=0:4 actions=4``, whole or in pieces, or a dict
        written as in Python
    """
    text = (text if isinstance(text, str) else " ".join(text)).strip()
    if text.startswith("{"):
        try:
            columns = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            raise ValueError(f"Cannot read the columns {text!r} as a dict. Write them as: {_EXAMPLE}") from None
    else:
        before, *pieces = re.split(r"(?:^|[\s;,]+)([^\s;,=]+)=", text)
        if before or not pieces or len(set(pieces[::2])) < len(pieces[::2]):
            raise ValueError(f"Cannot read the columns {text!r}. Give each role once, as in: {_EXAMPLE}")
        columns = {role: _parse_names(names) for role, names in zip(pieces[::2], pieces[1::2], strict=True)}
    as_choices(columns)
    return columns


def _parse_names(text: str) -> Any:
    names: list[str | int] = []
    for name in filter(None, map(str.strip, text.split(","))):
        if span := re.fullmatch(r"(\d{1,6}):(\d{1,6})", name):
            names.extend(range(int(span[1]), int(span[2])))
        else:
            names.append(int(name) if re.fullmatch(r"-?\d+", name) else name)
    return names[0] if len(names) == 1 else names or None


def as_choices(columns: Columns | None) -> Choices:
    """Check a mapping, and give it one form. A role that is mapped to None gets an empty list."""
    if not isinstance(columns, Mapping | None):
        raise ValueError(f"columns is {columns!r}. Pass a dict, such as {{'obs': ['x', 'speed'], 'actions': 'push'}}.")
    choices: Choices = {}
    for target, value in (columns or {}).items():
        name, _, key = str(target).partition(".")
        role = role_of(name)
        if role is None or ((key or isinstance(value, Mapping)) and not role.endswith("obs")):
            raise ValueError(f"columns has the key {target!r}. Its keys are {', '.join(NAMES)} and obs.<key>.")
        for part, names in value.items() if isinstance(value, Mapping) else [(key, value)]:
            choices[role, part] = _as_names(names, target)
    return choices


def _as_names(value: Any, target: str) -> list[str | int]:
    if isinstance(value, slice) and value.stop is not None:
        value = range(value.start or 0, value.stop, value.step or 1)
    names = [] if value is None else [value] if isinstance(value, str) or not hasattr(value, "__iter__") else [*value]
    if not all(isinstance(name, str | Integral) and not isinstance(name, bool) for name in names):
        raise ValueError(f"columns[{target!r}] is {value!r}. Give a name, a position from 0, or a list of these.")
    return [name if isinstance(name, str) else int(name) for name in names]


def ready_to_paste(choices: Choices) -> str:
    """Spell a mapping for Python and for the command line."""
    columns = {
        f"{role}.{key}" if key else role: names[0] if len(names) == 1 else names or None
        for (role, key), names in choices.items()
    }
    text = " ".join(f"{target}={_spell(names)}" for target, names in zip(columns, choices.values(), strict=True))
    try:
        is_plain = parse_columns(text) == columns
    except ValueError:
        is_plain = False
    return f"columns={columns!r} or --columns {shlex.quote(text if is_plain else repr(columns))}"


def _spell(names: list[Any]) -> str:
    if len(names) > 2 and isinstance(names[0], int) and names == list(range(names[0], names[0] + len(names))):
        return f"{names[0]}:{names[-1] + 1}"
    return ",".join(map(str, names))
