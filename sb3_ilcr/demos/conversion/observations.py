"""Converting recorded observations to an env's single frames."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.conversion.spaces import Note, as_members, reshaped, squeezed, whole_number_range
from sb3_ilcr.demos.episodes import first_step
from sb3_ilcr.demos.frames import PADDING, split_stacks, stack_table, unstack

ATARI_SCREENS = [(height, 160, 3) for height in (210, 214, 230, 250)]
# Envs overstep their own bounds now and then. Data is refused when over this share of an entry's values do so.
OUTLIER_SHARE = 0.05


def white_level(space: spaces.Space) -> int | None:
    """The value of a white pixel, if this is a space of images."""
    if isinstance(space, spaces.Box) and len(space.shape) in (2, 3) and (space.low == 0).all():
        if (space.high == 255).all():
            return 255
        if (space.high == 1).all() and space.low.dtype.kind == "f":
            return 1
    return None


def resize_screen(screen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Make a grey or colour frame of an RGB screen, as ``WarpFrame`` and ``AtariPreprocessing`` do."""
    height, width, *colour = squeezed(shape)
    screen = np.ascontiguousarray(screen)
    pixels = screen if colour else cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA).reshape(shape)


@dataclass
class FrameConverter:
    """
    Converts one array of observations: all of them, or one entry of a Dict.

    :param name: Its name in messages
    :param space: The space of the env's single frames
    :param n_stack: How many frames the env stacks
    :param axis: The axis of a frame along which it does, 0 or -1, or None for a new first axis
    :param resizes: Whether the env's frames are resized Atari screens
    :param note: Called with each conversion
    """

    name: str
    space: spaces.Space
    n_stack: int
    axis: int | None
    resizes: bool
    note: Note

    def __post_init__(self) -> None:
        if not isinstance(self.space, spaces.Box):
            whole_number_range(self.space)
        self.shape: tuple[int, ...] = self.space.shape or ()
        self.white = white_level(self.space)

    def __call__(self, obs: np.ndarray, where: str, same_space: bool) -> tuple[np.ndarray, np.ndarray]:
        """
        Return an episode's frames, and the table of those that make up each of its observations.

        :param same_space: Whether the recording's env had this very space. Then its values are right as they are,
            even where the env disregards its own bounds.
        """
        if self.resizes and (screens := self._as_screens(obs)) is not None:
            obs = self._warp(self._pixels(screens, 255, where).astype(np.uint8, copy=False))
        if (frames := self._arranged(obs, self.shape)) is None:
            frames, table = self._unstacked(self._as_stacks(obs, where))
        else:
            table = stack_table(len(frames), self.n_stack)
            if self.n_stack > 1:
                self.note(f"stacked {self.n_stack} frames")
        if not isinstance(self.space, spaces.Box):
            return as_members(frames, self.space, self.name, where), table
        if self.white is not None and not same_space:
            frames = self._pixels(frames, self.white, where)
        frames = self._cast(frames, where)
        if not same_space:
            self._check_bounds(frames, self.space, where)
        return frames, table

    def _unstacked(self, stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.note(f"split the stacks of {self.name} into single frames")
        frames, table = unstack(stacks)
        n_rolling = len(stacks) + self.n_stack - 1
        if len(frames) > n_rolling and len((backwards := unstack(stacks[:, ::-1]))[0]) == n_rolling:
            self.note("put each stack's newest frame last")
            frames, table = backwards
        # Before an episode's start VecFrameStack puts zeros, and Gymnasium's wrapper copies of the first frame.
        history = frames[: self.n_stack - 1]
        if (history == frames[self.n_stack - 1]).all():
            n_padding = len(history)
        elif self.axis is None:
            n_padding = 0 if history.any() else len(history)
        else:
            n_padding = int(np.cumprod(~history.reshape(len(history), -1).any(axis=1)).sum())
        return frames[n_padding:], np.maximum(table - n_padding, PADDING)

    def _arranged(self, obs: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        """Give each row ``shape``, where there is only one way to do so."""
        if (result := reshaped(obs, shape)) is not None:
            return result
        # Rows of a table. With three true axes, their order would be a guess.
        if obs.shape[1:] == (math.prod(shape),) and sum(n > 1 for n in shape) == 2:
            self.note(f"folded the flat rows of {self.name} into {shape}")
            return obs.reshape(len(obs), *shape)
        if len(shape) == 3 and obs.ndim == 4:
            for source, target, word in ((1, -1, "last"), (-1, 1, "first")):
                moved = np.moveaxis(obs, source, target)
                if moved.shape[1:] == shape and obs.shape[source] == min(shape):
                    self.note(f"moved the channels of {self.name} {word}")
                    return moved
        return None

    def _as_stacks(self, obs: np.ndarray, where: str) -> np.ndarray:
        wanted = str(self.shape)
        if self.axis is None:
            wanted += f", or {(self.n_stack, *self.shape)} when stacked"
            if (stacks := self._arranged(obs, (self.n_stack, *self.shape))) is not None:
                return stacks
        elif self.n_stack > 1:
            shape = list(self.shape)
            shape[self.axis] *= self.n_stack
            wanted += f", or {tuple(shape)} when stacked"
            if (stacked := self._arranged(obs, tuple(shape))) is not None:
                return split_stacks(stacked, self.n_stack, self.axis)
            if (stacks := reshaped(obs, (self.n_stack, *self.shape))) is not None:
                return stacks
        raise ValueError(
            f"{where}: each step of {self.name} has shape {obs.shape[1:]}, but the env's has {wanted}. Give the env "
            "the wrappers that the recording had (such as AtariWrapper or VecFrameStack), and check that the data "
            "comes from this env, with one row per step."
        )

    def _as_screens(self, obs: np.ndarray) -> np.ndarray | None:
        return next((screens for shape in ATARI_SCREENS if (screens := self._arranged(obs, shape)) is not None), None)

    def _warp(self, screens: np.ndarray) -> np.ndarray:
        height, width, *colour = squeezed(self.shape)
        self.note(
            f"made raw Atari screens {'' if colour else 'grey and '}{height}x{width}, taking each as one env step"
        )
        return np.stack([resize_screen(screen, self.shape) for screen in screens])

    def _cast(self, frames: np.ndarray, where: str) -> np.ndarray:
        if frames.dtype == self.space.dtype:
            return frames
        with np.errstate(over="ignore", invalid="ignore"):
            cast = frames.astype(self.space.dtype)
        if (wrong := ~np.isfinite(cast) if cast.dtype.kind == "f" else cast != frames).any():
            raise ValueError(
                f"{where}: {self.name} is {frames[wrong][0]} at step {first_step(wrong)}, which the env's "
                f"{self.space.dtype} cannot hold. Store observations as the env gives them, without scaling."
            )
        return cast

    def _pixels(self, frames: np.ndarray, white: float, where: str) -> np.ndarray:
        """Bring images to the range from 0 to ``white``."""
        if white == 255 and frames.dtype == np.uint8:
            return frames
        low, high = frames.min(), frames.max()
        if white == 1:
            # A float array of few, small whole numbers is more likely a grid that oversteps its bounds.
            if low >= 0 and 16 < high <= 255 and (frames % 1 == 0).all():
                self.note(f"scaled {self.name} from 0-255 to 0-1")
                return frames.astype(np.float32) / 255
            return frames
        scaled = frames.dtype.kind == "f" and 0 < high <= 1
        if low < 0 or high > 255 or (scaled and (frames % 1 == 0).all() and self.space.dtype == np.uint8):
            raise ValueError(
                f"{where}: the pixels of {self.name} run from {low} to {high}, and it is unclear how that maps to the "
                "env's range of 0 to 255. Store the images as uint8, as the env gives them."
            )
        if scaled and not (frames % 1 == 0).all():
            self.note(f"scaled {self.name} from 0-1 to 0-255")
            return np.rint(frames * np.float32(255))
        return np.rint(frames) if self.space.dtype == np.uint8 and frames.dtype.kind == "f" and high > 16 else frames

    def _check_bounds(self, frames: np.ndarray, space: spaces.Box, where: str) -> None:
        """Refuse an episode's frames if they lie outside the env's bounds too often to have come from it."""
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        if frames.min() >= low.max() and frames.max() <= high.min():
            return
        margin = np.where(np.isfinite(high - low), 0.01 * (high - low), 1e-6)
        outside = (frames < low - margin) | (frames > high + margin)
        counts = outside.sum(axis=0)
        if counts.max() > max(OUTLIER_SHARE * len(frames), 1):
            entry = np.unravel_index(counts.argmax(), counts.shape)
            step = first_step(outside[(slice(None), *entry)])
            raise ValueError(
                f"{where}: entry {list(map(int, entry))} of {self.name} is outside the env's range of {low[entry]:g} "
                f"to {high[entry]:g} in {counts.max()} steps, first at step {step} ({frames[step][entry]:g}). Store "
                "raw observations from this env, not normalised ones. If the env does give such values, widen its "
                "observation_space."
            )
