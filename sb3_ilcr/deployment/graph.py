"""A model as one PyTorch module from raw observations to greedy actions."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_ilcr.checkpoints.normalization import Normalization
from sb3_ilcr.common.observations import parts, whole


class RawInput(nn.Module):
    """
    What the VecEnv wrappers do to one entry of the observations, short of stacking frames.

    :param space: The entry's space as the policy sees it
    :param channels_last: Whether the env gives images with their channels last
    :param normalization: The model's statistics, if it has any
    :param key: The entry's key, or ``""``
    """

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, space: Any, channels_last: bool, normalization: Normalization | None, key: str) -> None:
        super().__init__()
        self.transposed = channels_last and is_image_space(space)
        self.shape = (*space.shape[1:], space.shape[0]) if self.transposed else space.shape
        self.dtype: Any = np.uint8 if space.dtype == np.uint8 else np.float32 if space.dtype.kind == "f" else np.int64
        #: The frames that are stacked after they are normalised
        self.n_stack = 1
        self.clip: float | None = None
        if normalization is not None and key in normalization.moments:
            moments = normalization.moments[key]
            self.n_stack, self.clip = int(np.prod(self.shape)) // moments.mean.size, normalization.clip_obs
            for name, values in {"mean": moments.mean, "std": np.sqrt(moments.var + normalization.epsilon)}.items():
                self.register_buffer(name, th.tensor(np.tile(values, self.n_stack), dtype=th.float32))

    def blank_frames(self, obs: th.Tensor) -> th.Tensor:
        """Which frames of each stack are all zeros, as (batch, frame)."""
        frames = obs.float().reshape(obs.shape[0], -1, self.n_stack, self.shape[-1] // self.n_stack)
        return frames.abs().sum((1, 3)) == 0

    def forward(self, obs: th.Tensor, padding: th.Tensor | None) -> th.Tensor:
        """:param padding: The frames from before the episode's start, which stay zeros in a stack of normalised ones"""
        if self.clip is not None:
            obs = ((obs.float() - self.mean) / self.std).clamp(-self.clip, self.clip)
            if padding is not None:
                frames = obs.reshape(obs.shape[0], -1, self.n_stack, self.shape[-1] // self.n_stack)
                obs = (frames * (~padding).float()[:, None, :, None]).reshape(obs.shape)
        return obs.permute(0, 3, 1, 2) if self.transposed else obs


class GreedyPolicy(nn.Module):
    """
    Takes a batch of raw observations, or one for each entry of a Dict, and returns what ``predict`` would.

    :param model: A model on the CPU that computes in float32
    :param normalization: The statistics that it was trained under
    """

    low: th.Tensor
    high: th.Tensor

    def __init__(self, model: BaseAlgorithm, normalization: Normalization | None) -> None:
        super().__init__()
        self.policy = model.policy
        self.spaces = parts(model.observation_space)
        channels_last = getattr(model, "channels_last", None) is not False
        self.inputs: Any = nn.ModuleList(
            RawInput(space, channels_last, normalization, key) for key, space in self.spaces.items()
        )
        self.action_space = model.action_space
        if isinstance(self.action_space, spaces.Box):
            self.register_buffer("low", th.tensor(self.action_space.low, dtype=th.float32))
            self.register_buffer("high", th.tensor(self.action_space.high, dtype=th.float32))
        self.eval().requires_grad_(False)

    def forward(self, *raw: th.Tensor) -> th.Tensor:
        pairs = list(zip(self.inputs, raw, strict=True))
        padding = None
        if blanks := [layer.blank_frames(entry) for layer, entry in pairs if layer.n_stack > 1]:
            shown = th.stack([(~each).float() for each in blanks]).sum(0)
            # Padding comes first in a stack, and the newest frame is never padding.
            padding = th.cat([shown[:, :-1], th.ones_like(shown[:, :1])], 1).cumsum(1) == 0
        obs = whole({key: layer(entry, padding) for key, (layer, entry) in zip(self.spaces, pairs, strict=True)})
        actions = self.policy._predict(obs, deterministic=True).reshape(-1, *(self.action_space.shape or ()))
        if not isinstance(self.action_space, spaces.Box):
            return actions.long()
        if self.policy.squash_output:
            return self.low + (actions + 1) / 2 * (self.high - self.low)
        return actions.maximum(self.low).minimum(self.high)
