"""What a recording says about the env that it came from."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.readers.common import Budget

_SPACES = ("observation_space", "action_space")
_ENDS = ("low", "high")


@dataclass
class EnvInfo:
    """
    The identity of an env. Whatever is None or absent is unknown, and is not checked.

    :param env_id: The Gymnasium id
    :param observation_space: The space of single frames, before any VecEnv stacks, transposes or normalises them
    :param action_space: The space of actions
    :param preprocessing: JSON values. Atari games have ``frames`` ("raw", "WarpFrame" or "AtariPreprocessing"),
        ``frame_skip`` (emulator frames per step), ``terminal_on_life_loss`` and ``repeat_action_probability``.
    :param action_meanings: The name of each discrete action
    """

    env_id: str | None = None
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    action_meanings: list[str] | None = None

    @property
    def task(self) -> str | None:
        """The id without namespace, version or variant, so that all spellings of one game agree."""
        if self.env_id is None:
            return None
        return re.sub(r"^.*[:/]|(-ram)?(NoFrameskip|Deterministic|Continuous)?(-v\d+)?$", "", self.env_id)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), **{name: _space_to_json(getattr(self, name)) for name in _SPACES}}

    @classmethod
    def from_json(cls, data: dict[str, Any], budget: Budget, where: str) -> "EnvInfo":
        observation_space, action_space = (_space_from_json(data[name], budget, where) for name in _SPACES)
        return cls(data["env_id"], observation_space, action_space, data["preprocessing"], data["action_meanings"])


def _bound_to_json(bound: np.ndarray) -> Any:
    # Text, because JSON has no infinity. An image's bounds are one value.
    bound = bound.astype(np.uint8) if bound.dtype == bool else bound
    return str(bound.flat[0]) if (bound == bound.flat[0]).all() else bound.astype(str).tolist()


def _space_to_json(space: spaces.Space | None) -> dict[str, Any] | None:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: _space_to_json(part) for key, part in space.items()}}
    if isinstance(space, spaces.Box):
        low, high = _bound_to_json(space.low), _bound_to_json(space.high)
        return {"type": "Box", "shape": space.shape, "dtype": str(space.dtype), "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": space.n}
    return None


def _space_from_json(data: dict[str, Any] | None, budget: Budget, where: str) -> Any:
    if data is None:
        return None
    if data["type"] == "Dict":
        return spaces.Dict({key: _space_from_json(part, budget, where) for key, part in data["spaces"].items()})
    if data["type"] == "Box":
        budget.spend((4, *data["shape"]), data["dtype"], where)  # A Box holds four arrays of its shape
        number = np.uint8 if data["dtype"] == "bool" else data["dtype"]
        low, high = (
            np.broadcast_to(np.array(data[end]).astype(number).astype(data["dtype"]), data["shape"]) for end in _ENDS
        )
        return spaces.Box(low, high, dtype=data["dtype"])
    if data["type"] == "Discrete":
        return spaces.Discrete(data["n"], start=data["start"])
    if data["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(data["nvec"], start=data["start"])
    return spaces.MultiBinary(data["n"])
