"""Random changes to observations, drawn from PyTorch's generator so that a seed repeats them."""

from typing import NamedTuple

import torch as th
from torch.nn import functional as F


class Augmentation(NamedTuple):
    """
    :param crop_padding: The largest shift of an image, in pixels
    :param cutout: The side of a blanked square, as a share of the image's
    :param motion_dropout: The share of frame stacks that lose their motion. It stops a clone from copying the last
        action, which motion gives away.
    :param noise_std: The noise added to vectors, in standard deviations of the expert's
    :param cell_swap: The mean share of a grid's cells that are replaced by those of another grid in the batch
    """

    crop_padding: int = 0
    cutout: float = 0.0
    motion_dropout: float = 0.0
    noise_std: float = 0.0
    cell_swap: float = 0.0


def random_crop(images: th.Tensor, padding: int) -> th.Tensor:
    """
    The paper's ``rc``: pad each image with zeros, and cut out a random window of the original size.

    :param images: A batch of (batch, channel, height, width), fastest when stored channels-last
    :param padding: The largest shift in each direction
    """
    if padding == 0:
        return images
    batch, _, height, width = images.shape
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, padding, padding, padding, padding))
    # With width and channel as one axis, a window is copied row by row rather than pixel by pixel.
    channels = padded.shape[-1]
    windows = padded.flatten(2).unfold(1, height, 1).unfold(2, width * channels, channels)
    top, left = th.randint(2 * padding + 1, (2, batch), device=images.device)
    crops = windows[th.arange(batch, device=images.device), top, left]
    return crops.view(batch, height, width, channels).permute(0, 3, 1, 2)


def swap_cells(grids: th.Tensor, share: float) -> th.Tensor:
    """
    Give random cells of each grid the codes that the grid before it in the batch has there.

    :param grids: A batch of (batch, channel, height, width)
    :param share: The mean share of the cells. Half of the grids keep theirs, and the rest lose up to four times it.
    """
    shares = 4 * share * (2 * th.rand(len(grids), 1, 1, 1, device=grids.device) - 1)
    return th.where(th.rand(grids[:, :1].shape, device=grids.device) < shares, grids.roll(1, 0), grids)


def cutout_mask(images: th.Tensor, share: float) -> th.Tensor:
    """
    Ones, with a random rectangle of zeros for each image. It may hang over an edge, so that edges are covered too.

    :param images: A batch of (batch, channel, height, width), whose shape and type the channels-last mask takes
    :param share: The rectangle's sides as a share of the image's
    """
    batch, channels, height, width = images.shape
    centres = th.rand(2, batch, 1, device=images.device)
    rows, columns = (
        (((th.arange(size, device=images.device) + 0.5) / size - centre).abs() >= share / 2).to(images.dtype)
        for size, centre in zip((height, width), centres, strict=True)
    )
    mask = rows[:, :, None].maximum(columns.repeat_interleave(channels, 1)[:, None])
    return mask.view(batch, height, width, channels).permute(0, 3, 1, 2)
