"""The error for a source with unknown names, which offers the likeliest ``columns``."""

import math
import re
from collections.abc import Mapping
from typing import Any

from sb3_ilcr.demos.readers.columns import Choices, ready_to_paste
from sb3_ilcr.demos.readers.common import NoRecordingError, Reading, listed
from sb3_ilcr.demos.readers.layouts.guesses import CLOCK, follows, sample, unread_boundary
from sb3_ilcr.demos.readers.names import NAMES, plain_name
from sb3_ilcr.demos.readers.plain import Stored, Table, shape_of

_ACTION = re.compile(
    r"(^|_)(u|act|key|label|move|tau|force)s?(\d|_|$)|action|cmd|command|control|ctrl|steer|throttle|brake|push|torque"
)


def no_recording(source: Mapping, found: Choices, reading: Reading, where: str) -> NoRecordingError:
    """
    The error for a flat source that lacks observations or actions.

    :param found: The roles that it does have
    """
    for value in source.values():
        if isinstance(value, ValueError):  # The container's reason for not giving an entry
            raise value
    missing = "actions" if any(role == "obs" for role, _ in found) else "obs"
    message = f"{where}: found no {missing!r} among {listed(list(source), 40)}. "
    if guess := _suggestion(source, found, reading):
        return NoRecordingError(message + f"Say which is which. Check this guess, and pass it: {ready_to_paste(guess)}")
    return NoRecordingError(message + f"Name it {NAMES[missing][0]!r}, or say which it is with the option columns.")


def _suggestion(source: Mapping, found: Choices, reading: Reading) -> Choices:
    marks = unread_boundary(source, found) if found or all(len(shape_of(v)) < 2 for v in source.values()) else {}
    used = {name for names in (found | marks).values() for name in names}
    longest = max((shape_of(value)[:1] for value in source.values()), default=())
    free = [name for name in source if name not in used and _holds_numbers(source, name, longest)]
    free = [name for name in free if not CLOCK.search(plain_name(name))] or free
    has_obs = any(role == "obs" for role, _ in found)
    guess = {} if has_obs else _by_continuity(source, free, ("actions", "") in found)
    free = [name for name in free if not any(name in names for names in guess.values())]
    if ("actions", "") not in guess:
        guess["actions", ""] = found.get(("actions", "")) or _actions(source, free, has_obs, reading)
    if not has_obs and ("obs", "") not in guess:
        guess = _observations(source, free, guess["actions", ""]) | guess
    for name in free:  # One whole number for each episode of an array with three axes
        if re.match(r"len|n_steps", plain_name(name)) and has_obs and len(shape_of(source[name])) == 1:
            marks["lengths", ""] = [name]
    given = {target: names for target, names in found.items() if target in reading.choices}
    return guess | marks | given if all(guess.values()) else {}


def _holds_numbers(source: Mapping, name: Any, longest: tuple[int, ...]) -> bool:
    value = source[name]
    if not (shape := shape_of(value)) or 2 * shape[0] < longest[0]:
        return False
    if isinstance(value, Stored) or sample(value, 1) is not None:
        return True
    return isinstance(source, Table) and bool(re.fullmatch(r"[-+]?[\d.,]+|\w*[\[(].*\d.*", str(value[0]), re.DOTALL))


def _by_continuity(source: Mapping, free: list[Any], has_actions: bool) -> Choices:
    """The roles in rows of (s, a, r, s', done), where the columns of s' repeat those of s one row later."""
    if any(len(shape_of(source[name])) > 1 for name in free):
        return {}
    values = [sample(source[name]) for name in free]
    if not values or follows(values[0], values[0]):  # A constant follows anything equal
        return {}
    at = next((n for n in range(1, len(free)) if follows(values[n], values[0])), 0)
    size = next((n for n in range(at) if at + n == len(free) or not follows(values[at + n], values[n])), at)
    if size == 0:
        return {}
    guess = {("obs", ""): free[:size], ("next_obs", ""): free[at : at + size]}
    between, after = free[size:at], free[at + size :]
    if not has_actions:
        has_reward = len(between) > 1 and len(after) < 2 and isinstance(free[0], int)
        guess["actions", ""] = between[: len(between) - has_reward] or after[:1]
    return guess


def _actions(source: Mapping, free: list[Any], has_obs: bool, reading: Reading) -> list[Any]:
    sizes = {name: math.prod(shape_of(source[name])[1:]) for name in free}
    named = [name for name in free if _ACTION.search(plain_name(name))]
    if named and (has_obs or len(named) < len(free)):
        return named
    if sizes.get(0, 1) > 1:  # A tuple, which starts with an observation
        return [name for name in free if sizes[name] != sizes[0]][:1] or free[1:2]
    n_actions = math.prod(getattr(reading.action_space, "shape", None) or ())
    if set(sizes.values()) != {1}:
        initials = [name for name in free if re.match(r"a(_|$)", plain_name(name))]
        return (initials or sorted(free[::-1], key=lambda name: abs(sizes[name] - n_actions)))[:1]
    shape = getattr(reading.observation_space, "shape", None)
    start = len(free) if shape is None or has_obs else math.prod(shape)
    return free[start : start + n_actions] if start + n_actions <= len(free) else free[-n_actions:]


def _observations(source: Mapping, free: list[Any], actions: list[Any]) -> Choices:
    names = [name for name in free if name not in actions]
    if all(isinstance(name, int) for name in (*names, *actions)):
        names = [name for name in names if name < min(actions, default=0)] or names
    if len(names) > 1 and any(len(shape_of(source[name])) > 3 for name in names):  # Images cannot join a vector
        return {("obs", plain_name(name)): [name] for name in names}
    return {("obs", ""): names}
