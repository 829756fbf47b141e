"""Telling what the first axes of observations and actions count: steps, episodes or parallel envs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos.episodes import as_numbers, as_observations
from sb3_ilcr.demos.readers.columns import ready_to_paste
from sb3_ilcr.demos.readers.common import Reading
from sb3_ilcr.demos.readers.names import FLAGS
from sb3_ilcr.demos.readers.plain import as_plain, loaded, shape_of, take

Shape = tuple[int, ...]
# Few actions have more values than this, and few recordings more parallel envs.
_WIDE = 32


def _axes_by_env(obs: Shape, actions: Shape, options: tuple[int, int], reading: Reading) -> int | None:
    """Which of two numbers of leading axes leaves shapes more like those of the env's spaces, if either does."""

    def fits(shape: Shape, space: Any, one_hot: bool) -> bool:
        spaces = [part for part in parts(space).values() if getattr(part, "shape", None) is not None]
        known = [(part.n,) for part in spaces if one_hot and hasattr(part, "start") and not part.shape]
        return any(_sizes(shape) == _sizes(other) for other in (*known, *(part.shape for part in spaces)))

    first, second = (
        fits(obs[n:], reading.observation_space, False) + fits(actions[n:], reading.action_space, True) for n in options
    )
    return None if first == second else options[second > first]


def _sizes(shape: Shape) -> list[int]:
    return sorted(n for n in shape if n != 1)


def _first(value: Any) -> np.ndarray:
    """The first row of the first part."""
    value = as_plain(value)
    if isinstance(value, Mapping):
        return _first(next(iter(value.values())))
    row = as_plain(value[0])
    if isinstance(row, Mapping):
        return np.asarray(next(iter(row.values())))
    return _first(row) if isinstance(row, list) and isinstance(row[0], Mapping) else np.asarray(row)


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or (values.dtype.kind == "f" and bool((values % 1 == 0).all()))


def _is_image(shape: Shape) -> bool:
    """Whether this is an image with its channels first."""
    return len(shape) == 3 and shape[0] <= 4 and min(shape[1:]) >= 16


def _ambiguous(obs: Shape, actions: Shape, what: str, where: str) -> ValueError:
    return ValueError(
        f"{where}: with observations of shape {obs} and actions of shape {actions}, each {what} could be a step or a "
        "whole episode. Pass the env, as in Demonstrations.load(source, env=env), or add a reward for each step."
    )


def are_steps(items: list[dict[str, Any]], plural: bool, reading: Reading, where: str) -> bool:
    """
    Whether the items of a list are steps, and not episodes.

    :param items: The first items' values for each role
    :param plural: Whether they call their actions by a plural
    """
    shapes = {(shape_of(item["obs"]), shape_of(item["actions"])) for item in items}
    obs, actions = shape_of(items[0]["obs"]), shape_of(items[0]["actions"])
    if not obs or not actions:
        return True
    if len(shapes) > 1 or len(items) == 1 or 0 in obs + actions:
        return False
    if (n_axes := _axes_by_env(obs, actions, (0, 1), reading)) is not None and actions[0] > 1:
        return n_axes == 0 or _are_parallel_steps(items)
    rewards = shape_of(items[0]["rewards"]) if items[0].get("rewards") is not None else None
    if obs[0] - actions[0] not in (0, 1):
        return len(obs) == 1 or rewards == () or (not plural and math.prod(actions) <= _WIDE)
    if obs[0] == 1 or (_is_image(obs) and len(actions) == 1 and not rewards and not plural):
        return True
    if len(obs) > 1 or actions[0] > _WIDE or (actions[0] > 1 and (len(actions) > 1 or rewards)):
        return _are_parallel_steps(items)
    has_states = _first(items[0]["obs"]).dtype.kind != "f"
    if rewards == () or (not has_states and (actions[0] == 1 or not plural)):
        return True
    if plural and (has_states or _is_whole(np.asarray(items[0]["actions"]))):
        return False
    if actions[0] == 1:
        return True
    raise _ambiguous(obs, actions, "item", where)


def _are_parallel_steps(items: list[dict[str, Any]]) -> bool:
    obs = [item["obs"] for item in items]
    return shape_of(obs)[1] == shape_of(items[0]["actions"])[0] and _time_comes_first(obs)


def _time_comes_first(obs: Any) -> bool:
    """Whether (long, short, ...) observations drift slowly along the first axis alone, as a VecEnv's do."""
    n_rows, width = shape_of(obs)[:2]
    if not 1 < width <= min(2 * _WIDE, n_rows / 3):
        return False
    rows = take(obs, slice(200))
    rows = [next(iter(parts(row).values())) for row in rows] if isinstance(rows, list) else rows
    sample = np.asarray(next(iter(parts(rows).values())))
    if sample.dtype.kind not in "biuf":
        return False
    values = sample.astype(np.float32)
    adjacent, distant = (np.abs(values[lag:] - values[:-lag]).mean() for lag in (1, len(values) // 2))
    return bool(2 * adjacent < min(distant, np.abs(np.diff(values, axis=1)).mean()))


def has_episode_axis(data: dict[str, Any], reading: Reading, where: str) -> bool:
    """Whether each entry of ``obs`` and ``actions`` holds many steps."""
    obs, actions = shape_of(data["obs"]), shape_of(data["actions"])
    if len(obs) < 2 or len(actions) < 2 or obs[0] != actions[0]:
        return False
    lengths = np.ravel(loaded(data.get("lengths", ())))
    rows = as_plain(data["actions"])
    if isinstance(rows, list | tuple) and len({shape_of(row)[:1] for row in rows}) > 1:
        return obs[1] >= actions[1]
    if obs[1] - actions[1] not in (0, 1):
        return False
    if len(lengths) == obs[0] and lengths.dtype.kind in "iuf" and np.isin(lengths, np.arange(1, actions[1] + 1)).all():
        return True
    if actions[1] == 1:
        return _axes_by_env(obs, actions, (1, 2), reading) == 2 and obs[1] == 2
    if (n_axes := _axes_by_env(obs, actions, (1, 2), reading)) is not None:
        return n_axes == 2
    return _by_values(data, obs, actions, where)


def _by_values(data: dict[str, Any], obs: Shape, actions: Shape, where: str) -> bool:
    others = [shape_of(data[role]) for role in ("rewards", *FLAGS) if role in data]
    if len(actions) > 2 or any(shape[:2] == actions[:2] for shape in others):
        return True
    if math.prod(shape_of(data.get("rewards", ()))) == actions[0] and actions[1] <= _WIDE:
        return False
    is_discrete = _is_whole(_first(data["actions"]))
    if len(obs) == 2:
        if not (is_discrete and _first(data["obs"]).dtype.kind in "iu" and actions[1] >= 8 and not others):
            return False
    elif _is_image(obs[1:]):
        return False
    elif is_discrete or actions[1] > 8:
        return True
    raise _ambiguous(obs, actions, "row", where)


def each_episode(data: dict[str, Any], reading: Reading, where: str) -> Iterator[tuple[dict[str, Any], bool]]:
    """Give the rows of each episode or parallel env, without padding, and whether they are one episode."""
    data = {role: as_plain(value) for role, value in data.items() if role != "final"}
    n_episodes, n_steps = shape_of(data["actions"])[:2]
    is_even = not isinstance(data["actions"], list | tuple) or len(set(map(len, data["actions"]))) == 1
    if is_even and "lengths" not in data and shape_of(data["obs"])[1] == n_steps and _time_comes_first(data["obs"]):
        reading.warn(
            f"Read the arrays as ({n_episodes} steps, {n_steps} parallel envs), since they change slowly along the "
            "first axis. If that axis counts episodes, add their 'lengths'."
        )
        yield from ((column, False) for column in _each_env(data, n_steps, where))
        return
    reading.note("Read each entry along the first axis as an episode.")
    for role in ("episode", "step", "indices", "success"):
        if shape_of(data.get(role))[:1] != (n_episodes,):
            data.pop(role, None)
    for role, value in data.items():
        if shape_of(value)[:1] != (n_episodes,) and (role != "lengths" or shape_of(value)):
            raise ValueError(f"{where}: obs and actions have one entry per episode. Give {role} one each too.")
    lengths = np.ravel(loaded(data.pop("lengths"))) if "lengths" in data else None
    for number in range(n_episodes):
        episode = {role: as_plain(take(value, number)) for role, value in data.items()}
        if lengths is not None:
            yield _cut(episode, lengths[number % len(lengths)], reading, f"{where}, episode {number}"), True
        else:
            yield without_padding(episode, reading, where) if is_even else episode, True


def _each_env(data: dict[str, Any], n_envs: int, where: str) -> Iterator[dict[str, Any]]:
    arrays = {
        role: as_observations(loaded(value), where) if role.endswith("obs") else as_numbers(loaded(value), role, where)
        for role, value in data.items()
        if shape_of(value)[1:2] == (n_envs,)
    }
    return (take(arrays, (slice(None), column)) for column in range(n_envs))


def _cut(data: dict[str, Any], length: Any, reading: Reading, where: str) -> dict[str, Any]:
    """Keep so many steps, and the final observation if there is room for one."""
    n_steps = shape_of(data["actions"])[0]
    if not 1 <= length <= n_steps or length % 1:
        raise ValueError(
            f"{where}: its length is {length}, but it has {n_steps} actions. Correct the lengths, or leave them out "
            f"with {ready_to_paste(reading.choices | {('lengths', ''): []})}"
        )
    extra = {role: shape_of(value)[0] - n_steps for role, value in data.items() if shape_of(value)}
    return data | {role: take(data[role], slice(int(length) + n)) for role, n in extra.items() if n in (0, 1)}


def without_padding(data: dict[str, Any], reading: Reading, where: str) -> dict[str, Any]:
    """Drop the last rows where observations and actions are nothing but zeros or NaN."""
    obs, actions = as_observations(loaded(data["obs"]), where), as_numbers(loaded(data["actions"]), "actions", where)
    arrays = [part[len(part) - len(actions) :] for part in obs.values()]
    if sum(part[0].size for part in arrays) == 1 or any(len(part) != len(actions) for part in arrays):
        return data  # Zero is an ordinary state
    length = len(actions)
    while length and not any(np.nan_to_num(part[length - 1]).any() for part in (*arrays, actions)):
        length -= 1
    if length in (0, len(actions)):
        return data
    reading.warn("Dropped the rows of zeros or NaN that pad the recording. To say where episodes end, add 'lengths'.")
    return _cut(data, length, reading, where)
