"""Treating Dict observations, and their spaces, like plain ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sb3_ilcr.common.checks import NotFiniteError


def parts(obs: Any) -> dict[str, Any]:
    """View observations, or their space, as a dict. Those that are not a dict go under the key ``""``."""
    return dict(obs.items()) if isinstance(obs, Mapping) else {"": obs}


def whole(obs_parts: dict[str, Any]) -> Any:
    """Undo :func:`parts`."""
    return obs_parts.get("", obs_parts)


def map_obs(function: Callable[..., Any], *batches: Any) -> Any:
    """Call ``function`` on the batches or, if they are dicts, on their entries key by key."""
    if isinstance(batches[0], dict):
        return {key: function(*(batch[key] for batch in batches)) for key in batches[0]}
    return function(*batches)


def batch_length(batch: Any) -> int:
    """The number of observations in a batch."""
    return len(next(iter(parts(batch).values())))


def check_finite(obs: Any) -> None:
    """Refuse observations with NaN or infinity, from which a network would silently pick an arbitrary action."""
    for values in map(np.asarray, parts(obs).values()):
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise NotFiniteError("An observation is not finite. Find its NaN or infinity with SB3's VecCheckNan.")
