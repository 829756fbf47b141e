"""Animated GIFs of an agent or a demonstration."""

import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from sb3_ilcr.common.files import atomic_write

# GIF delays are hundredths of a second, and viewers slow down anything under two.
_MAX_FPS = 50


def save_gif(frames: Iterable[np.ndarray], path: str | os.PathLike, fps: float = 30) -> None:
    """
    Write frames as a looping GIF.

    :param frames: uint8 images of shape (H, W), (H, W, 1) or (H, W, 3)
    :param path: The file to write
    :param fps: Frames per second. Above 50, which the format cannot show, frames are dropped to keep the speed.
    """
    if not fps > 0:
        raise ValueError(f"fps must be positive, not {fps}")
    stride = int(np.ceil(fps / _MAX_FPS))
    images = (
        Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)
        for index, frame in enumerate(frames)
        if index % stride == 0
    )
    first = next(images, None)
    if first is None:
        raise ValueError(f"There are no frames to write to {path}")
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=images, duration=10 * round(100 * stride / fps), loop=0)
