"""Cutting flat rows, one for each step, into episodes."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.episodes import Episode, as_numbers, as_observations, first_step
from sb3_ilcr.demos.readers.columns import ready_to_paste
from sb3_ilcr.demos.readers.common import Reading
from sb3_ilcr.demos.readers.layouts.boundaries import (
    Boundaries,
    find_boundaries,
    find_jumps,
    is_noise,
    per_step,
    row_order,
)
from sb3_ilcr.demos.readers.plain import Stored, loaded, shape_of, take

Place = Callable[[int], str]


def split_rows(
    data: dict[str, Any],
    reading: Reading,
    where: str,
    numbers: Iterator[int],
    is_one: bool = False,
    place: Place | None = None,
) -> Iterator[Episode]:
    """
    Read the episodes one by one.

    :param data: The values of each role
    :param numbers: Counts the source's episodes, for messages
    :param is_one: Whether the layout says that these rows are one episode
    :param place: Says where a row is in its file
    """
    data = _as_arrays(data, where)
    n_rows, n_obs = len(data["actions"]), shape_of(data["obs"])[0]
    if n_obs == n_rows and (order := row_order(data, n_rows)) is not None:
        reading.note("Sorted the rows by episode and step.")
        data, place = _reordered(data, order), _through(place, order)
    ends = find_boundaries(data, n_rows, is_one, reading, where)
    final = _final_rows(data, ends, n_obs, reading, where, place or "row {}".format)
    stops = (np.flatnonzero(np.append(ends.last[:-1], True)) + 1).tolist()
    if n_obs - n_rows not in (0, 1, len(stops)):
        raise ValueError(
            f"{where}: {n_obs} observations do not go with {n_rows} actions in {len(stops)} episode(s). Give one "
            "observation per action, and the final one for all episodes or none; or pass a list with one dict each."
        )
    has_finals = n_obs - n_rows == len(stops)
    next_obs = data.get("next_obs") if n_obs == n_rows else None
    if next_obs and _shapes(next_obs) != _shapes(data["obs"]):
        raise ValueError(
            f"{where}: next_obs and obs differ in shape. Make them equal, or leave next_obs out with "
            f"{ready_to_paste(reading.choices | {('next_obs', ''): []})}"
        )
    for count, (first, stop) in enumerate(pairwise([0, *stops])):
        n_steps = stop - first - final[stop - 1]
        rows = slice(first + count, stop + count + 1) if has_finals else slice(first, stop)
        pieces = [(0, n_steps, take(data["obs"], rows))]
        if next_obs and not final[stop - 1]:
            following = take(data["obs"], slice(stop, stop + 1))
            in_order = is_one or "episode" in data or "step" in data
            pieces = _at_jumps(pieces[0][2], take(next_obs, rows), following, in_order, reading)
        for start, end, obs in pieces:
            steps, row = slice(first + start, first + end), stop - 1 if end == n_steps else first + end - 1
            origin = f" (from {place(steps.start)})" if place else f" (from row {steps.start})" * (steps.start > 0)
            rewards = data["rewards"][steps] if "rewards" in data else None
            source = f"{where}, episode {next(numbers)}{origin}"
            yield Episode(
                whole(obs), data["actions"][steps], rewards, ends.end(row), source, _success(data, steps, row)
            )


def _shapes(obs: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {key: part.shape for key, part in obs.items()}


def _reordered(data: dict[str, Any], order: np.ndarray) -> dict[str, Any]:
    per_row = {role: loaded(value) for role, value in data.items() if shape_of(value)[:1] == order.shape}
    return data | {role: take(v if isinstance(v, dict) else np.asarray(v), order) for role, v in per_row.items()}


def _through(place: Place | None, order: np.ndarray) -> Place:
    return lambda row: (place or "row {}".format)(order[row])


def _as_arrays(data: dict[str, Any], where: str) -> dict[str, Any]:
    """Make arrays of the steps' values. Observations become dicts, and may stay in their file."""
    data = {role: value for role, value in data.items() if value is not None}
    for role in data.keys() & {"obs", "next_obs"}:
        entries = parts(data[role])
        is_stored = all(isinstance(part, Stored) for part in entries.values())
        is_even = is_stored and len(set(map(len, entries.values()))) == 1
        data[role] = entries if is_even else as_observations(loaded(data[role]), where)
    actions = as_numbers(loaded(data["actions"]), "actions", where)
    if len(actions) == 0:
        raise ValueError(f"{where}: actions is empty. Record at least one step.")
    data["actions"] = actions[:, 0] if actions.ndim > 2 and actions.shape[1] == 1 else actions
    if shape_of(rewards := data.pop("rewards", None)):  # A single number is a return, and no step's reward
        data["rewards"] = per_step(rewards, "rewards", len(actions), where)
    if "success" in data:
        success = np.asarray(loaded(data.pop("success"))).reshape(-1)
        if success.dtype.kind in "biufO" and len(success) in (1, len(actions)):
            data["success"] = np.broadcast_to(success.astype(float), len(actions))
    return data


def _success(data: dict[str, Any], steps: slice, last_row: int) -> bool | None:
    """The last value that an episode gives."""
    values = data["success"][steps.start : last_row + 1] if "success" in data else np.empty(0)
    known = values[~np.isnan(values)]
    return bool(known[-1]) if len(known) else None


def _final_rows(
    data: dict[str, Any], ends: Boundaries, n_obs: int, reading: Reading, where: str, place: Place
) -> list[bool]:
    """Find the rows that only hold an episode's last observation, and move its end there."""
    n_rows = len(ends.last)
    final = data.get("final", np.zeros(n_rows, dtype=bool))
    if "is_last" in data and n_obs == n_rows and "next_obs" not in data:  # RLDS
        is_last = per_step(data["is_last"], "is_last", n_rows, where).astype(bool)
        reading.note("Took each is_last row as a final observation, without its action.")
        final = final | is_last
    rows = np.flatnonzero(final)
    before = rows - 1
    ends_before = ends.last[before] & ~ends.declared[before]
    is_alone = (rows == 0) | final[before] | ends.declared[before]
    if (wrong := is_alone | ~(ends_before | ends.last[rows] | (rows == n_rows - 1))).any():
        raise ValueError(
            f"{where}, {place(rows[first_step(wrong)])}: the action is empty. Fill it in. Only the row that follows "
            "an episode's last step may have none, to hold the final observation."
        )
    ends.last[before], ends.last[rows] = False, True
    for flag in (ends.terminated, ends.truncated):
        flag[rows] |= flag[before]
    return final.tolist()


def _at_jumps(
    obs: dict[str, np.ndarray],
    next_obs: dict[str, np.ndarray],
    following: dict[str, np.ndarray],
    in_order: bool,
    reading: Reading,
) -> list[tuple[int, int, dict[str, np.ndarray]]]:
    """
    Cut rows where the next observation is not the next row's, and give each piece its final observation.

    :param following: The observation in the row after these, if there is one
    :param in_order: Whether the rows are known to be in the order of time
    """
    jumps = find_jumps(obs, next_obs)
    if 2 * jumps.sum() > len(jumps) > 1 and (in_order or (len(jumps) > 3 and is_noise(obs, next_obs))):
        reading.note("next_obs seldom equals the next row's obs, so it marks no ends.")
        jumps[:] = False
    elif 2 * jumps.sum() > len(jumps) > 8:
        reading.warn(
            "next_obs is seldom the next row's obs, as in shuffled transitions, so most episodes have one step. If the "
            f"rows are in order, pass {ready_to_paste(reading.choices | {('next_obs', ''): []})}"
        )
    elif jumps.any():
        reading.note("Started a new episode wherever obs is not the row before's next_obs.")
    pieces = []
    for start, stop in pairwise([0, *(np.flatnonzero(jumps) + 1).tolist(), len(jumps) + 1]):
        frames, final = take(obs, slice(start, stop)), take(next_obs, slice(stop - 1, stop))
        # A VecEnv resets by itself, so a loop over one logs the next episode's start as the final observation.
        if stop <= len(jumps) or not all(np.array_equal(final[key], following[key]) for key in obs):
            frames = {key: np.concatenate([part, final[key]]) for key, part in frames.items()}
        pieces.append((start, stop, frames))
    return pieces
