"""
Choosing a new model's network from its spaces and demonstrations.

The choices go into ``policy_kwargs``, and so into checkpoints. The policies' own defaults never change, since
checkpoints that do not name an argument rely on them.
"""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ilcr import defaults
from sb3_ilcr.algorithms.statistics import sample_observations
from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import parts
from sb3_ilcr.policies.codes import find_codes, n_values
from sb3_ilcr.policies.inputs import image_shape


def has_images(observation_space: spaces.Space, policy_kwargs: dict[str, Any]) -> bool:
    """Whether a policy with these arguments sees any part of the observations as an image."""
    normalize, n_stack = policy_kwargs.get("normalize_images", True), policy_kwargs.get("n_stack")
    grids = policy_kwargs.get("codes") or {}
    return any(
        image_shape(each, normalize, n_stack) for key, each in parts(observation_space).items() if key not in grids
    )


def choose_layout(
    observation_space: spaces.Space,
    action_space: spaces.Space,
    policy_kwargs: dict[str, Any],
    buffer: ExpertBuffer | None,
    own_class: bool = False,
) -> dict[str, Any]:
    """Complete the user's ``policy_kwargs`` for a new model. A policy class of the user's own keeps its layers."""
    chosen: dict[str, Any] = {}
    if buffer is not None and buffer.n_stack > 1:
        chosen["n_stack"] = buffer.n_stack
    # A features extractor of the user's own expects the observations as SB3 gives them.
    stock_extractor = not own_class and "features_extractor_class" not in policy_kwargs
    if stock_extractor:
        if buffer is not None and not buffer.is_atari and (codes := _grid_codes(observation_space, buffer)):
            chosen["codes"] = codes
        if "" in ((chosen | policy_kwargs).get("codes") or {}):
            chosen |= defaults.GRID_NETWORK | {"features_extractor_class": FlattenExtractor}
        if any(size > defaults.MAX_ONE_HOT for each in parts(observation_space).values() for size in n_values(each)):
            chosen["max_one_hot"] = defaults.MAX_ONE_HOT
        if _has_goals(observation_space):
            chosen["relative_goal"] = True
    if isinstance(action_space, spaces.Box) and "n_bins" not in policy_kwargs:
        chosen |= defaults.MIXTURE
        if stock_extractor:
            chosen["linear_law"] = True
        if not own_class and not has_images(observation_space, chosen | policy_kwargs):
            chosen |= defaults.MIXTURE_NETWORK
    return chosen | policy_kwargs


def _has_goals(observation_space: spaces.Space) -> bool:
    """Whether the env follows Gymnasium's convention for goals, and they are points."""
    desired, achieved = map(parts(observation_space).get, ("desired_goal", "achieved_goal"))
    if not (isinstance(desired, spaces.Box) and isinstance(achieved, spaces.Box)):
        return False
    return desired.shape == achieved.shape and len(desired.shape) == 1


def _grid_codes(observation_space: spaces.Space, buffer: ExpertBuffer) -> dict[str, Any]:
    keys = [key for key, space in parts(observation_space).items() if is_image_space(space)]
    sample = parts(sample_observations(buffer)) if keys else {}
    return {key: found for key in keys if (found := find_codes(sample[key])) is not None}
