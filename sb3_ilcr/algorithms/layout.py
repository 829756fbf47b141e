"""
Choosing a new model's network from its spaces and demonstrations.

The choices go into ``policy_kwargs``, and so into checkpoints. The policies' own defaults never change, since
checkpoints that do not name an argument rely on them.
"""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import parts


def has_images(observation_space: spaces.Space, policy_kwargs: dict[str, Any]) -> bool:
    """Whether a policy with these arguments sees any part of the observations as an image."""
    floats = not policy_kwargs.get("normalize_images", True)
    return any(is_image_space(each, normalized_image=floats) for each in parts(observation_space).values())


def choose_layout(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    policy_kwargs: dict[str, Any],
    buffer: ExpertBuffer | None,
) -> dict[str, Any]:
    """Complete the user's ``policy_kwargs`` for a new model."""
    return policy_kwargs
