"""Converting recorded actions to an env's action space."""

import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.conversion.spaces import Note, as_members, reshaped, same_range, whole_number_range
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, first_step

# How far past a bound continuous actions may lie, in widths of the env's range. A Gaussian policy's outputs thin out
# within a few widths, while degrees or percentages lie dozens away.
ROUNDING_EXCESS, TYPICAL_EXCESS, LARGEST_EXCESS = 0.1, 1.5, 15
# Unclipped outputs hardly ever repeat their extreme value.
SATURATED_SHARE = 0.02


def convert_actions(episode: Episode, recorded: EnvInfo, env: EnvInfo, note: Note) -> np.ndarray:
    """Return an episode's actions in the env's numbering and shape. Continuous ones are not yet clipped."""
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
    known = recorded.action_space
    if known is not None and not (known.shape == space.shape and same_range(known, space)):
        raise ValueError(
            f"{where}: recorded with the action space {known}, but the env has {space}. "
            "Make the env with the recording's action space and action wrappers."
        )
    actions = _shaped(episode, space, note)
    return actions if isinstance(space, spaces.Box) else as_members(actions, space, "actions", where)


def clip_actions(actions: np.ndarray, space: spaces.Box, note: Note) -> np.ndarray:
    """Clip continuous actions as the env does, and give them its dtype."""
    clipped = np.clip(actions, space.low, space.high)
    if (changed := ~np.isclose(clipped, actions)).any():
        note(f"clipped actions to the env's bounds ({changed.mean():.1%} of the values)")
    return clipped.astype(space.dtype, copy=False)


def check_units(episodes: list[tuple[str, np.ndarray]], space: spaces.Box) -> None:
    """
    Refuse continuous actions that leave the env's bounds in a way that a policy's unclipped outputs do not.

    :param episodes: The source and the actions of each episode
    """
    actions = np.concatenate([values for _, values in episodes], dtype=np.float64)
    span = space.high.astype(np.float64) - space.low
    excess = abs(actions - actions.clip(space.low, space.high)) / np.where(np.isfinite(span) & (span > 0), span, 1)
    outside = excess > ROUNDING_EXCESS
    if not outside.any():
        return
    lowest, highest = actions.min(axis=0), actions.max(axis=0)
    extreme = ((actions == lowest) | (actions == highest)) & outside & (lowest < highest)
    saturated = extreme & (extreme.sum(axis=0) > max(4, SATURATED_SHARE * len(actions)))
    if np.median(excess[outside]) > TYPICAL_EXCESS or excess.max() > LARGEST_EXCESS:
        wrong, cause = excess == excess.max(), "That is too far for a policy's unclipped output"
    elif saturated.any():
        wrong, cause = saturated, "They often stop at exactly that value, as if it were another env's bound"
    elif 0.95 < abs(actions).max() <= 1 and len(actions) >= 100:
        wrong, cause = outside, "They fill the range from -1 to 1, as normalised actions do"
    else:
        return
    row = step = first_step(wrong)
    for where, values in episodes:
        if step < len(values):
            raise ValueError(
                f"{where}: actions is {actions[row]} at step {step}, out of range for the env's {space}. {cause}. "
                "Rescale the actions to the env's units or, if the env did receive these, np.clip them to its bounds."
            )
        step -= len(values)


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
