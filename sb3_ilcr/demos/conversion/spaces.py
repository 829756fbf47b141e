"""Comparing recorded values and spaces with an env's spaces."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.episodes import first_step

Note = Callable[[str], None]

# Many envs spell "no bound" as the largest float32.
_UNBOUNDED = 1e30


def whole_number_range(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values of a Discrete, MultiDiscrete or MultiBinary space."""
    if isinstance(space, spaces.Discrete):
        return np.asarray(space.start), np.asarray(space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.asarray(0), np.asarray(1)
    raise ValueError(
        f"The space {space} is not supported. Wrap the env so that it uses Box, Discrete, MultiDiscrete or "
        "MultiBinary, or for observations a flat Dict of these."
    )


def as_members(values: np.ndarray, space: spaces.Space, name: str, where: str) -> np.ndarray:
    """Check that values of the right shape belong to a space of whole numbers, and give them its dtype."""
    low, high = whole_number_range(space)
    if (wrong := (values < low) | (values > high) | (values % 1 != 0)).any():
        step = first_step(wrong)
        raise ValueError(
            f"{where}: {name} is {values[step]} at step {step}, out of range for the env's {space}. "
            f"Use whole numbers from {low} to {high}, and check that the data comes from this env."
        )
    return values.astype(space.dtype, copy=False)


def squeezed(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    """A shape without its axes of length 1."""
    return tuple(n for n in shape or () if n != 1)


def reshaped(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Give each row ``shape``, if that only adds or drops axes of length 1."""
    if squeezed(values.shape[1:]) != squeezed(shape):
        return None
    return values.reshape(len(values), *shape)


def same_range(recorded: spaces.Space, space: spaces.Space) -> bool:
    """Whether two spaces with as many entries give them the same values. A bound that either lacks is passed over."""
    if isinstance(recorded, spaces.Box) and isinstance(space, spaces.Box):
        old, new = (np.concatenate([box.low, box.high], axis=None).astype(np.float64) for box in (recorded, space))
        bounded = np.maximum(abs(old), abs(new)) < _UNBOUNDED
        return np.allclose(old[bounded], new[bounded], rtol=1e-4)
    return type(recorded) is type(space) and np.array_equal(whole_number_range(recorded), whole_number_range(space))
