"""Named arrays, which most formats come down to."""

import re
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np

from sb3_ilcr.common.observations import whole
from sb3_ilcr.demos.episodes import End, Episode, as_numbers, as_observations, first_step

NAMES = {
    "obs": ("obs", "observations", "observation", "states", "state"),
    "next_obs": ("next_obs", "next_observations", "next_observation", "next_states", "next_state"),
    "actions": ("actions", "acts", "action", "act"),
    "rewards": ("rewards", "rews", "reward"),
    "episode_starts": ("episode_starts", "episode_start"),
    "terminations": ("terminations", "terminals", "terminated", "termination"),
    "truncations": ("truncations", "timeouts", "truncated", "truncation", "timeout"),
    "dones": ("dones", "done", "terminal"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index"),
    "indices": ("indices",),
}
FLAGS = ("episode_starts", "terminations", "truncations", "dones")


def select(source: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Read the entries that matter under their standard names, and no others. ``obs/key`` is part of a dict."""
    data: dict[str, Any] = {}
    for role, names in NAMES.items():
        for name in names:
            if name in source:
                data[role] = source[name]
            elif role.endswith("obs") and (keys := [key for key in source if re.match(rf"{name}[/.].", str(key))]):
                data[role] = {key[len(name) + 1 :]: source[key] for key in keys}
            if role in data:
                break
    for role in ("obs", "actions"):
        if data.get(role) is None:
            raise ValueError(f"{where}: found no {role!r} among {list(source)[:20]}. Name it one of {NAMES[role]}.")
    return {role: values for role, values in data.items() if values is not None}


def read_arrays(source: Mapping[str, Any], where: str) -> Iterator[Episode]:
    """Split named arrays into episodes."""
    data = select(source, where)
    if _lists_episodes(data):
        for role, values in data.items():
            if not np.iterable(values) or len(data[role]) != len(data["actions"]):
                raise ValueError(f"{where}: obs and actions have one entry per episode. Give {role} one each too.")
        for number in range(len(data["actions"])):
            yield from _split({role: values[number] for role, values in data.items()}, where, number)
    else:
        yield from _split(data, where, 0)


def _lists_episodes(data: dict[str, Any]) -> bool:
    """Whether ``obs`` and ``actions`` hold one array per episode. Only differing lengths can show that."""
    obs, actions = data["obs"], data["actions"]
    if not all(isinstance(values, list | tuple) for values in (obs, actions)) or len(obs) != len(actions):
        return False
    if not all(isinstance(values, Sized) and np.iterable(values) for values in (*obs, *actions)):
        return False
    lengths = {(len(o), len(a)) for o, a in zip(obs, actions, strict=True)}
    return len(lengths) > 1 and all(n_obs - n_actions in (0, 1) for n_obs, n_actions in lengths)


def _split(data: dict[str, Any], where: str, first_number: int) -> Iterator[Episode]:
    obs, actions = as_observations(data["obs"], where), as_numbers(data["actions"], "actions", where)
    n_steps, n_obs = len(actions), len(next(iter(obs.values())))
    if n_steps == 0:
        raise ValueError(f"{where}: actions is empty. Record at least one step.")
    rewards = _per_step(data, "rewards", n_steps, where) if "rewards" in data else None
    stops, ends = _boundaries(data, n_steps, where)
    if n_obs - n_steps not in (0, 1, len(stops)):
        raise ValueError(
            f"{where}: {n_obs} observations do not go with {n_steps} actions in {len(stops)} episode(s). Give one "
            "observation per action, and the final one for all episodes or none; or pass a list with one dict each."
        )
    has_finals = n_obs - n_steps == len(stops)
    next_obs = as_observations(data["next_obs"], where) if "next_obs" in data and n_obs == n_steps else None
    if next_obs and {key: part.shape for key, part in next_obs.items()} != {key: o.shape for key, o in obs.items()}:
        raise ValueError(f"{where}: next_obs and obs differ in shape. Make them equal, or leave next_obs out.")
    for number, (start, stop, end) in enumerate(zip([0, *stops[:-1]], stops, ends, strict=True)):
        rows = slice(start + number, stop + number + 1) if has_finals else slice(start, stop)
        frames = {key: part[rows] for key, part in obs.items()}
        # A VecEnv resets by itself, so a loop over one logs the next episode's start as the final observation.
        if next_obs and not all(np.array_equal(next_obs[k][stop - 1 : stop], obs[k][stop : stop + 1]) for k in obs):
            frames = {key: np.concatenate([part, next_obs[key][stop - 1 : stop]]) for key, part in frames.items()}
        source = f"{where}, episode {first_number + number}" + (f" (from row {start})" if start else "")
        yield Episode(whole(frames), actions[start:stop], None if rewards is None else rewards[start:stop], end, source)


def _per_step(data: dict[str, Any], role: str, n_steps: int, where: str) -> np.ndarray:
    values = data[role]
    if role in FLAGS[1:] and not np.iterable(values):  # One flag says how the last step ended
        values = [0] * (n_steps - 1) + [values]
    values = as_numbers(values, role, where)
    if values.size != n_steps:
        raise ValueError(
            f"{where}: {role} has shape {values.shape}, but there are {n_steps} actions. Give one value per action."
        )
    values = values.reshape(-1)
    if role in FLAGS and (wrong := (values != 0) & (values != 1)).any():
        step = first_step(wrong)
        raise ValueError(f"{where}: {role} is {values[step]} at step {step}. Give a flag per step, 0 or 1.")
    return values.astype(bool) if role in FLAGS else values


def _boundaries(data: dict[str, Any], n_steps: int, where: str) -> tuple[list[int], list[End]]:
    """Where each episode stops, and how."""
    # imitation's "terminal" has one value per episode and is true at time limits too, so it says nothing.
    imitation = "indices" in data and np.size(data.get("dones", ())) == np.size(data["indices"]) + 1
    roles = [role for role in FLAGS if role in data and not (role == "dones" and imitation)]
    flags = {role: _per_step(data, role, n_steps, where) for role in roles}
    never = np.zeros(n_steps, dtype=bool)
    starts, terminated, truncated, done = (flags.get(role, never) for role in FLAGS)
    if "truncations" in flags and "terminations" not in flags:
        terminated = done & ~truncated
    last = terminated | truncated | done
    last[:-1] |= starts[1:]
    last[-1] = True
    if "episode" in data and np.size(data["episode"]) > 1:
        ids = _per_step(data, "episode", n_steps, where)
        changes = np.flatnonzero(ids[1:] != ids[:-1])
        if len(np.unique(ids)) <= len(changes):
            raise ValueError(
                f"{where}: an episode number comes back after another. Give each episode its own number, and sort "
                "the rows by episode and then by step."
            )
        last[changes] = True
    if imitation:
        indices = as_numbers(data["indices"], "indices", where).astype(np.int64)
        if (np.diff([0, *indices, n_steps]) < 1).any():
            raise ValueError(f"{where}: indices must rise from 1 to below {n_steps}. Export the trajectories again.")
        last[indices - 1] = True
    steps = np.flatnonzero(last)
    ends: list[End] = ["terminated" if terminated[i] else "truncated" if truncated[i] else "unknown" for i in steps]
    return (steps + 1).tolist(), ends
