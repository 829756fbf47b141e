"""Fitting recorded actions to an env's action space."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, first_step

Note = Callable[[str], None]

# Continuous actions this share of the range past a bound are clipped. Any further, and their scale is in doubt.
ACTION_MARGIN = 0.1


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


def reshaped(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Give each row ``shape``, if that only adds or drops axes of length 1."""
    if [n for n in values.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        return None
    return values.reshape(len(values), *shape)


def fit_actions(episode: Episode, recorded: EnvInfo, env: EnvInfo, note: Note) -> np.ndarray:
    """Return an episode's actions in the env's numbering, shape and dtype."""
    space, where = env.action_space, episode.source
    assert space is not None
    if not isinstance(space, spaces.Box):
        whole_number_range(space)
    old, new = recorded.action_meanings, env.action_meanings
    if old and new and old != new and isinstance(space, spaces.Discrete):
        actions = as_members(
            _shaped(episode, spaces.Discrete(len(old)), note), spaces.Discrete(len(old)), "actions", where
        )
        renumbered = np.array([new.index(name) if name in new else -1 for name in old])[actions]
        if (renumbered < 0).any():
            step = first_step(renumbered < 0)
            raise ValueError(
                f"{where}: the action {old[actions[step]]} at step {step} is not in the env's action set {new}. "
                "Make the env with the recording's action set (full_action_space=True has all of Atari's)."
            )
        note("renumbered the actions for the env's action set")
        return renumbered
    if recorded.action_space is not None and not _same_actions(recorded.action_space, space):
        raise ValueError(
            f"{where}: recorded with the action space {recorded.action_space}, but the env has {space}. "
            "Make the env with the recording's action space and action wrappers."
        )
    actions = _shaped(episode, space, note)
    if not isinstance(space, spaces.Box):
        return as_members(actions, space, "actions", where)
    span = space.high.astype(np.float64) - space.low
    margin = ACTION_MARGIN * np.where(np.isfinite(span), span, 0)
    if (wrong := (actions < space.low - margin) | (actions > space.high + margin)).any():
        step = first_step(wrong)
        raise ValueError(
            f"{where}: actions is {actions[step]} at step {step}, out of range for the env's {space}. If these are a "
            "policy's unclipped outputs, np.clip them to the bounds; if they are on another scale, rescale them."
        )
    clipped = np.clip(actions, space.low, space.high)
    if not np.allclose(clipped, actions):
        note("clipped actions to the env's bounds")
    return clipped.astype(space.dtype, copy=False)


def _same_actions(recorded: spaces.Space, space: spaces.Space) -> bool:
    if type(recorded) is not type(space) or recorded.shape != space.shape:
        return False
    if isinstance(recorded, spaces.Box) and isinstance(space, spaces.Box):
        return np.allclose(recorded.low, space.low) and np.allclose(recorded.high, space.high)
    return np.array_equal(whole_number_range(recorded), whole_number_range(space))


def _shaped(episode: Episode, space: spaces.Space, note: Note) -> np.ndarray:
    actions = episode.actions
    assert space.shape is not None
    if (result := reshaped(actions, space.shape)) is not None:
        return result
    if isinstance(space, spaces.Discrete) and actions.shape[1:] == (space.n,):
        chosen = actions.argmax(axis=1)
        if np.array_equal(actions, chosen[:, None] == np.arange(space.n)):
            note("decoded one-hot actions")
            return chosen + space.start
    raise ValueError(
        f"{episode.source}: each of the actions has shape {actions.shape[1:]}, but the env's {space} takes "
        f"{space.shape}. Give one row per step, and check that the data comes from this env."
    )
