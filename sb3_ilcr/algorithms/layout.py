"""
Choosing a new model's network from its spaces and demonstrations.

The choices go into ``policy_kwargs``, and so into checkpoints. The policies' own defaults never change, since
checkpoints that do not name an argument rely on them.
"""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ilcr.algorithms.statistics import sample_observations
from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import parts
from sb3_ilcr.defaults import MIXTURE
from sb3_ilcr.policies.grids import find_codes


def has_images(observation_space: spaces.Space, policy_kwargs: dict[str, Any]) -> bool:
    """Whether a policy with these arguments sees any part of the observations as an image."""
    floats = not policy_kwargs.get("normalize_images", True)
    grids = policy_kwargs.get("codes") or {}
    entries = (space for key, space in parts(observation_space).items() if key not in grids)
    return any(is_image_space(each, normalized_image=floats) for each in entries)


def choose_layout(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    policy_kwargs: dict[str, Any],
    buffer: ExpertBuffer | None,
) -> dict[str, Any]:
    """Complete the user's ``policy_kwargs`` for a new model."""
    chosen: dict[str, Any] = {}
    if isinstance(action_space, spaces.Box) and "n_bins" not in policy_kwargs:
        chosen |= MIXTURE
    if buffer is not None and has_images(observation_space, policy_kwargs):
        if buffer.n_stack > 1:
            chosen["n_stack"] = buffer.n_stack
        # A features extractor of the user's own expects the observations as they are.
        if "features_extractor_class" not in policy_kwargs and not buffer.is_atari:
            chosen |= _grid_layout(observation_space, buffer)
    return chosen | policy_kwargs


def _grid_layout(observation_space: spaces.Space, buffer: ExpertBuffer) -> dict[str, Any]:
    sample = parts(sample_observations(buffer))
    found = {key: find_codes(sample[key]) for key, space in parts(observation_space).items() if is_image_space(space)}
    codes = {key: each for key, each in found.items() if each is not None}
    if not codes:
        return {}
    return {"codes": codes} | ({"features_extractor_class": FlattenExtractor} if "" in codes else {})
