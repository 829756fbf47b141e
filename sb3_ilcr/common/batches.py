"""Joining, indexing and splitting batches of tensors, Dict observations included."""

from collections.abc import Callable
from typing import Any

import torch as th

from sb3_ilcr.common.observations import batch_length, map_obs

#: Larger batches are split for inference, which bounds memory and keeps the work in the CPU's cache
CHUNK = 256


def cat_obs(*batches: Any) -> Any:
    """Join batches of tensors end to end."""
    return map_obs(lambda *parts: th.cat(parts), *batches)


def in_chunks(function: Callable[[Any], Any], batch: Any) -> list[th.Tensor]:
    """Call ``function``, which returns a tuple of tensors, on at most ``CHUNK`` rows at a time, and join each."""
    results = [function(take(batch, slice(start, start + CHUNK))) for start in range(0, batch_length(batch), CHUNK)]
    return [th.cat(each) for each in zip(*results, strict=True)]


def take(batch: Any, indices: th.Tensor | slice) -> Any:
    """Index a batch of tensors along its first axis. ``index_select`` copies whole rows, far quicker than ``[]``."""
    return map_obs(lambda part: part[indices] if isinstance(indices, slice) else part.index_select(0, indices), batch)
