"""Refusing unsupported spaces, with the conversion to use."""

import numpy as np
from gymnasium import spaces

from sb3_ilcr.common.observations import parts

_SUPPORTED = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """:raises ValueError: If the policies cannot handle one of the spaces"""
    for space in parts(observation_space).values():
        if not isinstance(space, _SUPPORTED) or _is_irregular(space):
            raise ValueError(
                f"Observations in {space} are not supported. Wrap the env in gymnasium.wrappers.FlattenObservation, "
                "or convert them to a Box with gymnasium.wrappers.TransformObservation."
            )
    if isinstance(action_space, spaces.Box):
        if not np.issubdtype(action_space.dtype, np.floating):
            raise ValueError(
                f"Actions in {action_space} are whole numbers. Convert them to MultiDiscrete with "
                "gymnasium.wrappers.TransformAction."
            )
    elif not isinstance(action_space, _SUPPORTED) or _is_irregular(action_space):
        raise ValueError(
            f"Actions in {action_space} are not supported. Convert them with gymnasium.wrappers.TransformAction to "
            "a Box, or to a flat Discrete, MultiDiscrete or MultiBinary space that starts at 0."
        )


def _is_irregular(space: spaces.Space) -> bool:
    """SB3 takes classes to count from zero, along one axis."""
    offset = bool(np.any(getattr(space, "start", 0)))
    return not isinstance(space, spaces.Box) and (offset or len(space.shape or ()) > 1)
