"""Observations whose numbers are names rather than amounts: grids of codes, and large Discrete spaces."""

from math import ceil, log

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_ilcr.policies.augmentation import Augmentation, swap_cells
from sb3_ilcr.policies.inputs import Input

#: A grid has at most this many codes in a channel
MAX_CODES = 32
#: A larger grid is told from a picture with few colours only by its codes being small numbers
MAX_SIDE = 32


def find_codes(observations: np.ndarray) -> list[list[int]] | None:
    """
    The codes in each channel of a grid such as MiniGrid's, or None if the observations are pictures.

    :param observations: A uint8 batch of (batch, channel, height, width)
    """
    if max(observations.shape[2:]) > MAX_SIDE and observations.max() >= MAX_CODES:
        return None
    counts = [np.bincount(channel.ravel()) for channel in observations.swapaxes(0, 1)]
    codes = [np.flatnonzero(each).tolist() for each in counts]
    return codes if max(map(len, codes)) <= MAX_CODES else None


class GridInput(Input):
    """
    Gives each code in each cell a feature of its own. A code that the demonstrations lack sets none.

    :param space: A channel-first Box
    :param codes: The codes of each channel
    """

    channels: th.Tensor
    values: th.Tensor

    def __init__(self, space: spaces.Space, codes: list[list[int]]) -> None:
        super().__init__(space)
        assert space.shape is not None
        channels = [channel for channel, values in enumerate(codes) for _ in values]
        self.output_space = spaces.Box(0, 1, (len(channels) * space.shape[1] * space.shape[2],))
        self.register_buffer("channels", th.tensor(channels), persistent=False)
        self.register_buffer("values", th.tensor(np.concatenate(codes)).float().view(-1, 1, 1), persistent=False)

    def forward(self, observations: th.Tensor, augmentation: Augmentation | None, dtype: th.dtype) -> th.Tensor:
        if augmentation is not None and augmentation.cell_swap > 0:
            observations = swap_cells(observations, augmentation.cell_swap)
        return (observations.index_select(1, self.channels).float() == self.values).flatten(1).float()


def n_values(space: spaces.Space) -> list[int]:
    """The number of values in each dimension of a Discrete or MultiDiscrete space. Other spaces give none."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else []


class DigitInput(Input):
    """
    Spells each value in a few one-hot digits, so that the cost hardly grows with the number of values.

    :param space: A Discrete or MultiDiscrete space
    :param max_base: The most values of a digit
    """

    dims: th.Tensor
    places: th.Tensor
    bases: th.Tensor
    starts: th.Tensor

    def __init__(self, space: spaces.Space, max_base: int) -> None:
        super().__init__(space)
        digits = []
        for dim, size in enumerate(n_values(space)):
            n_digits = max(1, ceil(log(size, max_base)))
            base = ceil(size ** (1 / n_digits))
            digits += [(dim, base**place, base) for place in range(n_digits)]
        dims, places, bases = th.tensor(digits).T
        self.n_features = int(bases.sum())
        self.n_dims = len(n_values(space))
        self.output_space = spaces.Box(0, 1, (self.n_features,))
        for name, values in {"dims": dims, "places": places, "bases": bases, "starts": bases.cumsum(0) - bases}.items():
            self.register_buffer(name, values.contiguous(), persistent=False)

    def forward(self, observations: th.Tensor, augmentation: Augmentation | None, dtype: th.dtype) -> th.Tensor:
        values = observations.reshape(-1, self.n_dims).long().index_select(1, self.dims)
        features = values.new_zeros(values.shape[0], self.n_features, dtype=th.float32)
        return features.scatter(1, self.starts + values // self.places % self.bases, 1.0)
