"""Repeating Gymnasium's ``FrameStackObservation`` and ``FlattenObservation`` on recorded observations."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos.conversion.spaces import Note, as_members, reshaped, squeezed
from sb3_ilcr.demos.episodes import obs_name
from sb3_ilcr.demos.frames import PADDING, stack_table

Arrays = dict[str, np.ndarray]


@dataclass
class Stack:
    """
    What a ``FrameStackObservation`` does.

    :param inner: The space of single frames
    :param size: How many it stacks, along a new first axis
    :param padding: The parts of the frame that precedes an episode's start. None repeats the first frame.
    """

    inner: spaces.Space
    size: int
    padding: Arrays | None

    def __call__(self, obs: Arrays, where: str, note: Note) -> Arrays:
        note(f"stacked {self.size} frames")
        stacks = {}
        for key, frames in obs.items():
            table = stack_table(len(frames), self.size)
            stacks[key] = frames[np.maximum(table, 0)]
            if self.padding is not None:
                stacks[key] = stacks[key].astype(np.result_type(frames, self.padding[key]))
                stacks[key][table == PADDING] = self.padding[key]
        return stacks


@dataclass
class Flatten:
    """
    What a ``FlattenObservation`` does.

    :param inner: The space that it flattens
    """

    inner: spaces.Space

    def __call__(self, obs: Arrays, where: str, note: Note) -> Arrays:
        note("flattened the observations")
        columns = []
        for key, space in _leaves(self.inner).items():
            values = obs[key]
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                members = as_members(values, space, obs_name(key), where)
                values = np.array([spaces.flatten(space, member) for member in members])
            columns.append(values.reshape(len(values), -1))
        return {"": np.concatenate(columns, axis=1)}


def find_wrappers(env: VecEnv, names: list[str]) -> list[Stack | Flatten]:
    """
    An env's stacking and flattening wrappers, from the outermost down to any other that changes observations.

    :param env: The VecEnv that holds the Gymnasium envs
    :param names: The class names of their wrappers, outermost first
    """
    space, found = env.observation_space, list[Stack | Flatten]()
    if isinstance(env, DummyVecEnv):
        layer = env.envs[0]
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, FrameStackObservation):
                found.append(_stack(space, layer.stack_size, layer.padding_type, layer.padding_value))
            elif isinstance(layer, FlattenObservation):
                found.append(Flatten(layer.env.observation_space))
            elif not _keeps_values(layer):
                break
            space, layer = found[-1].inner if found else space, layer.env
    # Another process shows only attributes, which do not include the space under a FlattenObservation.
    elif next((name for name in names if "Observation" in name), None) == "FrameStackObservation":
        size, kind, value = (env.get_attr(name, 0)[0] for name in ("stack_size", "padding_type", "padding_value"))
        stacked = {key: (size, *squeezed(np.shape(frame))) for key, frame in parts(value).items()}
        if stacked == {key: squeezed(part.shape) for key, part in parts(space).items()}:
            found.append(_stack(space, size, kind, value))
    return found


def repeat_wrappers(obs: Arrays, wrappers: list[Stack | Flatten], where: str, note: Note) -> Arrays:
    """Pass an episode's observations through the wrappers that they have yet to pass, as their shapes tell."""
    for depth, wrapper in enumerate(wrappers, start=1):
        if (inner := in_layout(obs, wrapper.inner)) is not None:
            for outer in reversed(wrappers[:depth]):
                inner = outer(in_layout(inner, outer.inner) or inner, where, note)
            return inner
    return obs


def in_layout(obs: Arrays, space: spaces.Space) -> Arrays | None:
    """The entries of an episode's observations that a space has, if all are there in their shapes."""
    leaves = _leaves(space)
    if len(obs) == 1 and len(leaves) == 1:
        obs = dict(zip(leaves, obs.values(), strict=True))
    elif isinstance(space, spaces.Tuple) and "" in obs and obs[""].shape[1:] == (len(leaves),):
        obs = dict(zip(leaves, obs[""].T, strict=True))
    found = {}
    for key, leaf in leaves.items():
        if key not in obs or leaf.shape is None or (values := reshaped(obs[key], leaf.shape)) is None:
            return None
        found[key] = values
    return found


def _leaves(space: spaces.Space, name: str = "") -> dict[str, spaces.Space]:
    """The innermost spaces, in the order in which Gymnasium flattens them. Nested keys are joined by slashes."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    entries = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {
        path: leaf for key, part in entries for path, leaf in _leaves(part, f"{name}/{key}".removeprefix("/")).items()
    }


def _keeps_values(layer: gym.Wrapper) -> bool:
    """Whether a wrapper hands observations on as they are, or only drops axes of length 1."""
    outer, inner = layer.observation_space, layer.env.observation_space
    if isinstance(outer, spaces.Box) and isinstance(inner, spaces.Box) and outer.shape != inner.shape:
        return outer.shape[:1] == inner.shape[:1] and np.array_equal(outer.high.squeeze(), inner.high.squeeze())
    return outer == inner and not isinstance(layer, gym.ObservationWrapper)


def _stack(space: spaces.Space, size: int, padding_type: str, padding_value: Any) -> Stack:
    inner = _single(space)
    if padding_type == "reset" or any(part.shape is None for part in parts(inner).values()):
        return Stack(inner, size, None)
    return Stack(
        inner, size, {key: np.reshape(parts(padding_value)[key], part.shape) for key, part in parts(inner).items()}
    )


def _single(stacked: spaces.Space) -> spaces.Space:
    """Undo Gymnasium's ``batch_space``."""
    if isinstance(stacked, spaces.Dict):
        return spaces.Dict([(key, _single(part)) for key, part in stacked.items()])
    if isinstance(stacked, spaces.MultiDiscrete):
        return spaces.Discrete(stacked.nvec[0], start=stacked.start[0])
    if isinstance(stacked, spaces.Box):
        return spaces.Box(stacked.low[0, ...], stacked.high[0, ...], dtype=stacked.low.dtype.type)
    return spaces.Space()  # No recorded array has this layout
