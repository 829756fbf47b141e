"""Where the episodes in flat rows end, and how."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_ilcr.demos.episodes import End, as_numbers, first_step
from sb3_ilcr.demos.readers.columns import ready_to_paste
from sb3_ilcr.demos.readers.common import Reading
from sb3_ilcr.demos.readers.names import FLAGS
from sb3_ilcr.demos.readers.plain import loaded

# A flag that is set, and then unset, for this many rows on average marks a state and not an end.
_LASTING = 4


@dataclass
class Boundaries:
    """
    One value per row for each of these.

    :param last: Whether something marks it as its episode's last
    :param declared: Whether that is something firmer than a flag for terminations or truncations
    :param terminated: Whether the episode terminates there
    :param truncated: Whether it is truncated there
    """

    last: np.ndarray
    declared: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def end(self, row: int) -> End:
        return "terminated" if self.terminated[row] else "truncated" if self.truncated[row] else "unknown"


def per_step(value: Any, role: str, n_steps: int, where: str) -> np.ndarray:
    values = as_numbers(loaded(value), role, where)
    if values.size != n_steps:
        raise ValueError(
            f"{where}: {role} has shape {values.shape}, but there are {n_steps} actions. Give one value per action."
        )
    return values.reshape(-1)


def labels(value: Any) -> np.ndarray:
    """Episode names or step numbers, where an empty one repeats the one before."""
    values = np.asarray(loaded(value)).reshape(-1)
    if values.dtype.kind == "f" and np.isnan(values).any():
        return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]
    return values.astype(str) if values.dtype == object else values


def row_order(data: dict[str, Any], n_rows: int) -> np.ndarray | None:
    """The order that sorts shuffled, interleaved or reversed rows, if episode and step numbers call for one."""
    if "step" not in data or len(steps := labels(data["step"])) != n_rows:
        return None
    if "episode" not in data or len(ids := labels(data["episode"])) != n_rows:
        return np.arange(n_rows)[::-1] if n_rows > 2 and (steps[1:] < steps[:-1]).all() else None
    same = ids[1:] == ids[:-1]
    if (steps[1:] >= steps[:-1])[same].all() and len(np.unique(ids[np.append(True, ~same)])) == 1 + (~same).sum():
        return None
    order = np.lexsort((steps, ids))
    repeats = (ids[order][1:] == ids[order][:-1]) & (steps[order][1:] == steps[order][:-1])
    return None if repeats.any() else order


def find_boundaries(data: dict[str, Any], n_rows: int, is_one: bool, reading: Reading, where: str) -> Boundaries:
    """
    Combine everything that marks an end.

    :param is_one: Whether the layout says that these rows are one episode
    """
    last = _declared_ends(data, n_rows, reading, where)
    flags = {role: _flag(data[role], role, last, where) for role in FLAGS if role in data}
    never = np.zeros(n_rows, dtype=bool)
    starts, terminated, truncated, done, _, is_last = (flags.get(role, never) for role in FLAGS)
    done = done | ~flags.get("not_dones", ~never)
    if "truncations" in flags and "terminations" not in flags:
        terminated = done & ~truncated
    elif "terminations" in flags and "truncations" not in flags:
        truncated = (done | is_last) & ~terminated
    last |= is_last | np.append(starts[1:], False)
    if "step" in data and len(steps := labels(data["step"])) == n_rows and steps.dtype.kind in "iuf":
        last[:-1] |= _restarts(steps.astype(float), last | terminated | truncated | done, reading, where)
    is_declared = is_one or last.any() or "episode" in data
    flagged = terminated | done
    if _marks_a_state(flagged):
        reading.note(
            "The terminal flag stays set for many steps, so it was read as a state, such as being at the goal."
        )
        terminated = never
        flagged = never if is_declared or truncated.any() else flagged & ~np.append(flagged[1:], False)
    flagged = flagged | truncated
    if is_declared:  # A flag that stays set until a declared end ends nothing earlier
        ends = np.append(last[:-1], True)
        breaks = np.flatnonzero(ends | ~flagged)
        run_end = breaks[np.searchsorted(breaks, np.arange(n_rows))]
        flagged = flagged & (ends | ~(ends & flagged)[run_end])
    return Boundaries(last | flagged, last, terminated.copy(), truncated.copy())


def _marks_a_state(flag: np.ndarray) -> bool:
    n_set, n_runs = int(flag.sum()), int(flag[0] + (flag[1:] & ~flag[:-1]).sum())
    return n_set > _LASTING * n_runs and len(flag) - n_set >= _LASTING * n_runs


def _flag(value: Any, role: str, last: np.ndarray, where: str) -> np.ndarray:
    """A flag for each row, from one for each row or episode, or from the numbers of the rows."""
    n_rows = len(last)
    values = as_numbers(np.atleast_1d(loaded(value)), role, where)
    flag = np.zeros(n_rows, dtype=bool)
    if values.ndim == 1 and 0 < len(values) < n_rows:
        stops = np.flatnonzero(np.append(last[:-1], True))
        rising = (np.diff(values) > 0).all() and (values % 1 == 0).all()
        if role == "episode_starts" and rising and values[0] == 0 and values[-1] < n_rows:
            flag[values.astype(int)] = True
            return flag
        if role == "dones" and rising and values[0] > 0 and values[-1] == n_rows:
            flag[values.astype(int) - 1] = True
            return flag
        if role != "episode_starts" and len(values) in (1, len(stops)) and np.isin(values, (0, 1)).all():
            flag[:] = role == "not_dones"
            flag[stops[-len(values) :]] = values
            return flag
    values = per_step(values, role, n_rows, where)
    if (wrong := (values != 0) & (values != 1)).any():
        step = first_step(wrong)
        raise ValueError(f"{where}: {role} is {values[step]} at step {step}. Give a flag per step, 0 or 1.")
    return values.astype(bool)


def _declared_ends(data: dict[str, Any], n_rows: int, reading: Reading, where: str) -> np.ndarray:
    """The last rows of episodes according to their numbers, lengths and indices."""
    last = np.zeros(n_rows, dtype=bool)
    if "episode" in data and len(ids := labels(data["episode"])) == n_rows:
        last[:-1] = ids[1:] != ids[:-1]
        if len(np.unique(ids[np.append(True, last[:-1])])) <= last.sum():
            raise ValueError(
                f"{where}: an episode number comes back after another. Give each episode its own number, and add a "
                "'step' column or sort the rows by episode and then by step."
            )
    elif "episode" in data and len(ids) > 1 and not data.keys() & {*FLAGS, "lengths", "indices"}:
        raise ValueError(f"{where}: episode has {len(ids)} values, but there are {n_rows} actions. Give one for each.")
    if "indices" in data and (indices := np.asarray(loaded(data["indices"]), np.int64)).shape != (n_rows,):
        if (np.diff([0, *indices, n_rows]) < 1).any():
            raise ValueError(f"{where}: indices must rise from 1 to below {n_rows}. Export the trajectories again.")
        last[indices - 1] = True
    if "lengths" in data and (lengths := np.ravel(loaded(data["lengths"]))).size < n_rows:
        if lengths.size == 1 and lengths[0] >= 1 and n_rows % lengths[0] == 0:
            lengths = lengths.repeat(n_rows // int(lengths[0]))
        if lengths.sum() == n_rows and (lengths >= 1).all():
            last[lengths.astype(int).cumsum() - 1] = True
        elif not data.keys() & {*FLAGS, "episode"}:
            raise ValueError(
                f"{where}: the lengths add up to {lengths.sum()}, but there are {n_rows} actions. Correct them, or "
                f"leave them out with {ready_to_paste(reading.choices | {('lengths', ''): []})}"
            )
    return last


def _restarts(steps: np.ndarray, last: np.ndarray, reading: Reading, where: str) -> np.ndarray:
    """The rows after which the count of steps starts again."""
    changes = np.diff(steps)
    falls = (changes < 0) & ~last[:-1]
    tick = np.median(changes[changes > 0]) if (changes > 0).any() else 0
    if (wrong := falls & ((steps[1:] >= steps.min() + tick / 2) | (falls.sum() > (changes > 0).sum()))).any():
        row = first_step(wrong) + 1
        raise ValueError(
            f"{where}: the column 'step' falls from {steps[row - 1]:g} to {steps[row]:g} at row {row}, which is no "
            "new start. Sort the rows by episode and then by step or, if they are in order, pass "
            f"{ready_to_paste(reading.choices | {('step', ''): []})}"
        )
    return falls


def find_jumps(obs: dict[str, np.ndarray], next_obs: dict[str, np.ndarray]) -> np.ndarray:
    """For all rows but the last, whether the next observation differs from that of the next row."""
    jumps = np.zeros(len(next(iter(obs.values()))) - 1, dtype=bool)
    for key, part in obs.items():
        for start in range(0, len(jumps), 1024):
            after, following = next_obs[key][:-1][start : start + 1024], part[1:][start : start + 1024]
            is_float = "f" in (after.dtype.kind, following.dtype.kind)
            same = np.isclose(after, following, rtol=1e-4, atol=1e-6) if is_float else after == following
            jumps[start : start + 1024] |= ~same.reshape(len(same), -1).all(axis=1)
    return jumps


def is_noise(obs: dict[str, np.ndarray], next_obs: dict[str, np.ndarray]) -> bool:
    """Whether the jumps are small beside the spread of the observations, as when a sensor is read twice."""
    rows = {key: part[:200].astype(float) for key, part in obs.items()}
    gap = sum(np.abs(next_obs[key][: len(part) - 1] - part[1:]).mean() for key, part in rows.items())
    return bool(gap < 0.25 * sum(np.abs(part - part.mean(axis=0)).mean() for part in rows.values()))
