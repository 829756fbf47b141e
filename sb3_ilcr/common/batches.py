"""Treating a batch of Dict observations like a single tensor."""

from collections.abc import Iterator
from typing import Any

import torch as th

from sb3_ilcr.common.observations import map_obs

#: Larger batches are split for inference, which bounds memory and keeps the work in the CPU's cache
CHUNK = 256


def cat_obs(*batches: Any) -> Any:
    """Join batches of tensors end to end."""
    return map_obs(lambda *parts: th.cat(parts), *batches)


def obs_parts(batch: Any) -> list[Any]:
    """The entries of a dict, or the batch itself as the only one."""
    return list(batch.values()) if isinstance(batch, dict) else [batch]


def chunks(batch: Any) -> Iterator[Any]:
    """Split a batch into parts of at most ``CHUNK``."""
    return (take(batch, slice(start, start + CHUNK)) for start in range(0, len(obs_parts(batch)[0]), CHUNK))


def take(batch: Any, indices: th.Tensor | slice) -> Any:
    """Index a batch of tensors along its first axis. ``index_select`` copies whole rows, far quicker than ``[]``."""
    return map_obs(lambda part: part[indices] if isinstance(indices, slice) else part.index_select(0, indices), batch)
