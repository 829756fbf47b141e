"""From observations to a network's inputs, with statistics that are fitted to the demonstrations."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from torch import nn
from torch.nn import functional as F

from sb3_ilcr.policies.augmentation import Augmentation, cutout_mask, random_crop

#: A pixel is slow if it stays away from the background for more steps than this at a time
SLOW_STEPS = 32
_MAX_IMAGE_GAIN = 16
_MEDIAN_SAMPLES = 256


def image_shape(space: spaces.Space, normalize: bool, n_stack: int | None) -> tuple[int, ...] | None:
    """
    The channel-first shape in which a space is seen as an image, or None if it is none.

    :param normalize: Whether pixels run up to 255, rather than being floats
    :param n_stack: The frames in an observation. Gymnasium stacks them as (frame, height, width, channel).
    """
    if is_image_space(space, normalized_image=not normalize):
        return space.shape
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 4:
        frames, height, width, channels = space.shape
        if frames == n_stack and channels in (1, 3):
            return frames * channels, height, width
    return None


class Input(nn.Module):
    """
    SB3's own preprocessing, for one space or one entry of a Dict.

    :param space: The observations' space
    """

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.space = space
        #: The space of what the features extractor is given
        self.output_space = space

    def forward(self, observations: th.Tensor, augmentation: Augmentation | None, dtype: th.dtype) -> th.Tensor:
        """
        :param observations: A batch as the env gives it
        :param augmentation: Random changes, for the auxiliary losses
        :param dtype: The type in which images are wanted
        """
        return preprocess_obs(observations, self.space, normalize_images=False)  # type: ignore[return-value]


class VectorInput(Input):
    """
    Standardises each entry of a Box, and compresses large values.

    :param space: The Box
    :param standardize: If False, the statistics only set the size of the noise
    """

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, space: spaces.Box, standardize: bool = True) -> None:
        super().__init__(space)
        self.standardize = standardize
        self.register_buffer("mean", th.zeros(space.shape))
        self.register_buffer("std", th.ones(space.shape))

    def fit(self, observations: th.Tensor) -> None:
        """Take the statistics from a sample of the expert's observations."""
        # On the CPU, since Apple's GPUs have no float64
        std, mean = th.std_mean(observations.cpu().double(), dim=0, correction=0)
        self.mean.copy_(mean)
        # What never varies for the expert keeps its own scale.
        self.std.copy_(std.where(std > 1e-6 * (1 + mean.abs()), 1.0))

    def forward(self, observations: th.Tensor, augmentation: Augmentation | None, dtype: th.dtype) -> th.Tensor:
        inputs = observations.float()
        if augmentation is not None and augmentation.noise_std > 0:
            inputs = inputs.addcmul(th.randn_like(inputs), self.std, value=augmentation.noise_std)
        # A few expert states span a narrow range, and the learner's can lie dozens of deviations outside it.
        return self.standardized(inputs).asinh() if self.standardize else inputs

    def standardized(self, observations: th.Tensor) -> th.Tensor:
        """A batch in the expert's standard deviations from the expert's mean."""
        return (observations.float() - self.mean) / self.std


class ImageInput(Input):
    """
    Turns a stack of frames into the changes between them, followed by the newest frame less the background.

    That is linear in the pixels, so it is one sum over the flat channels-last image:
    ``own * pixel + later * (the same pixel in the next frame) + offset``.

    :param space: A Box that has an :func:`image_shape`
    :param normalize: Whether pixels run up to 255 rather than 1
    :param n_stack: The number of frames. By default a frame has three channels if that divides all, and otherwise one.
    """

    own: th.Tensor
    later: th.Tensor
    offset: th.Tensor

    def __init__(self, space: spaces.Box, normalize: bool, n_stack: int | None = None) -> None:
        super().__init__(space)
        shape = image_shape(space, normalize, n_stack)
        assert shape is not None
        channels, height, width = shape
        if shape != space.shape:
            self.output_space = spaces.Box(0, 255, shape, np.uint8)
        self.frame_channels = channels // n_stack if n_stack else 3 if channels % 3 == 0 else 1
        self.register_buffer("own", th.full((height, width, channels), 1 / 255 if normalize else 1.0))
        self.register_buffer("later", th.zeros(height, width, channels))
        self.register_buffer("offset", th.zeros(height, width, channels))

    def fit(self, observations: th.Tensor, n_stack: int, hide_slow_pixels: bool) -> None:
        """
        Take the background and the gain from the expert's observations.

        :param observations: A sample of the expert's
        :param n_stack: The number of frames that the env stacks
        :param hide_slow_pixels: Whether scenery that seldom changes is seen only while it changes
        """
        observations = _channels_first(observations)
        stacked = n_stack > 1 and n_stack * self.frame_channels == observations.shape[1]
        size = self.frame_channels if stacked else observations.shape[1]
        few = observations[:: -(-len(observations) // _MEDIAN_SAMPLES)]
        background = few[:, -size:].median(0).values
        visible = th.ones_like(background, dtype=th.bool)
        if stacked and hide_slow_pixels:
            visible &= lively_pixels(observations[:, -size:], observations[:, -2 * size : -size], background)
        self.own.fill_(-1)[..., -size:] = visible.permute(1, 2, 0)
        self.later.fill_(1)[..., -size:] = 0
        self.offset.zero_()[..., -size:] = -(background * visible).permute(1, 2, 0).float()
        # What is left is sparse and faint, and is learned far sooner when amplified. With a power of two,
        # bfloat16 holds every uint8 pixel exactly, and the background cancels to zero.
        typical = self(few, None, th.float32).square().mean((1, 2, 3)).median().sqrt().item()
        brightest = 256.0 if few.dtype == th.uint8 else few.abs().max().item()
        gain = 2.0 ** np.round(-np.log2(max(typical, brightest / _MAX_IMAGE_GAIN, 1e-6)))
        for coefficients in (self.own, self.later, self.offset):
            coefficients.mul_(gain)

    def forward(self, observations: th.Tensor, augmentation: Augmentation | None, dtype: th.dtype) -> th.Tensor:
        observations = _channels_first(observations)
        pixels = observations.permute(0, 2, 3, 1)
        if not pixels.is_contiguous():
            pixels = th.stack(observations.unbind(1), -1)  # Quicker than contiguous() for a few channels
        pixels = pixels.flatten(1).to(dtype)
        own, later, offset = (each.flatten().to(dtype) for each in (self.own, self.later, self.offset))
        flat = th.addcmul(offset, pixels, own)
        flat[:, : -self.frame_channels].addcmul_(pixels[:, self.frame_channels :], later[: -self.frame_channels])
        if augmentation is not None and augmentation.motion_dropout > 0:
            dropped = (th.rand(len(flat), 1, 1, device=flat.device) < augmentation.motion_dropout).to(dtype)
            rows = flat.view(len(flat), len(self.later), -1)
            rows.mul_(1 - dropped * (self.later[0] != 0).flatten())
        images = flat.view(-1, *self.own.shape).permute(0, 3, 1, 2)
        if augmentation is None:
            return images
        images = random_crop(images, augmentation.crop_padding)
        return images.mul_(cutout_mask(images, augmentation.cutout)) if augmentation.cutout > 0 else images


def _channels_first(images: th.Tensor) -> th.Tensor:
    return images.permute(0, 1, 4, 2, 3).flatten(1, 2) if images.ndim == 5 else images


def lively_pixels(frames: th.Tensor, previous: th.Tensor, background: th.Tensor) -> th.Tensor:
    """
    Find where things come and go, as opposed to scores, walls of bricks and pixels that never change.

    Such slow scenery identifies the moment of a demonstration, so a network would learn it by heart, both to
    recall the expert's action and to tell the expert's states from the learner's.

    :param frames: A batch of (batch, channel, height, width)
    :param previous: The frame before each, which is all zeros at the start of an episode
    :param background: The median frame
    :return: A mask of (1, height, width)
    """
    changes, away = th.zeros(2, 1, *background.shape[1:], device=frames.device)
    for now, before in zip(frames.split(_MEDIAN_SAMPLES), previous.split(_MEDIAN_SAMPLES), strict=True):
        started = before.flatten(1).amax(1) > 0
        changes += (now != before)[started].any(1).sum(0)
        away += (now != background)[started].any(1).sum(0)
    # Each visit to a pixel changes it twice. Neighbours pool their counts.
    slow = 2 * F.avg_pool2d(away, 3, 1, 1) > SLOW_STEPS * F.avg_pool2d(changes, 3, 1, 1)
    return (F.max_pool2d(slow.float(), 3, 1, 1) == 0) & (F.max_pool2d(changes, 5, 1, 2) > 0)
