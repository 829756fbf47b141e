"""Grids of codes, such as MiniGrid's, which SB3 takes for small images."""

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

#: A grid has at most this many codes in a channel
MAX_CODES = 32
#: A larger grid is told from a picture with few colours only by its codes being small numbers
MAX_SIDE = 32


def find_codes(observations: np.ndarray) -> list[list[int]] | None:
    """
    The codes in each channel, or None if the observations are pictures.

    :param observations: A uint8 batch of (batch, channel, height, width)
    """
    if max(observations.shape[2:]) > MAX_SIDE and observations.max() >= MAX_CODES:
        return None
    codes = [np.unique(channel).tolist() for channel in observations.swapaxes(0, 1)]
    return codes if max(map(len, codes)) <= MAX_CODES else None


def one_hot_space(space: spaces.Box, codes: list[list[int]]) -> spaces.Box:
    """The space of what :class:`GridInput` gives."""
    return spaces.Box(0, 1, (sum(map(len, codes)), *space.shape[1:]))


class GridInput(nn.Module):
    """
    Gives each code of each channel a plane of its own. A code that the demonstrations lack lights no plane.

    :param codes: The codes of each channel
    """

    channels: th.Tensor
    values: th.Tensor

    def __init__(self, codes: list[list[int]]) -> None:
        super().__init__()
        channels = [channel for channel, values in enumerate(codes) for _ in values]
        self.register_buffer("channels", th.tensor(channels), persistent=False)
        self.register_buffer("values", th.tensor(np.concatenate(codes)).float().view(-1, 1, 1), persistent=False)

    def forward(self, observations: th.Tensor, *_: object) -> th.Tensor:
        return (observations.index_select(1, self.channels).float() == self.values).float()
