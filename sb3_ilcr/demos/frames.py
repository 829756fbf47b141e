"""Keeping frames in one array, each frame once."""

import numpy as np

PADDING = -1  # In a table of frame numbers: the zeros that VecFrameStack puts before an episode's start


class FrameStore:
    """
    Joins arrays of equally shaped frames without holding two copies of them.

    Consecutive slices of one array are not copied at all. Anything else goes into an array that grows in place.
    """

    def __init__(self) -> None:
        self._frames = np.empty(0)
        self._size = 0
        self._borrowed = True

    def add(self, frames: np.ndarray) -> int:
        """Append frames, and return the position of the first."""
        start, stop = self._size, self._size + len(frames)
        if start == 0:
            self._frames = np.ascontiguousarray(frames)
        elif not (self._borrowed and self._extend_view(frames)):
            if self._borrowed:
                self._frames, self._borrowed = self._frames.copy(), False
            if stop > len(self._frames):
                self._frames.resize((stop + stop // 16, *frames.shape[1:]), refcheck=False)
            self._frames[start:stop] = frames
        self._size = stop
        return start

    def _extend_view(self, frames: np.ndarray) -> bool:
        held, base = self._frames, frames.base
        if not (isinstance(base, np.ndarray) and base is held.base and base.flags.c_contiguous):
            return False
        if not frames.flags.c_contiguous or frames.ctypes.data != held.ctypes.data + held.nbytes:
            return False
        shape = (len(held) + len(frames), *held.shape[1:])
        self._frames = np.ndarray(shape, held.dtype, base, offset=held.ctypes.data - base.ctypes.data)
        return True

    def finish(self) -> np.ndarray:
        """Return all the frames. Nothing may be added afterwards."""
        if not self._borrowed:
            self._frames.resize((self._size, *self._frames.shape[1:]), refcheck=False)
        return self._frames


def stack_table(n_frames: int, n_stack: int) -> np.ndarray:
    """The numbers of the frames in each of an episode's stacks, oldest first."""
    return np.maximum(np.arange(n_frames)[:, None] + np.arange(1 - n_stack, 1), PADDING)


def join_stacks(stacks: np.ndarray, axis: int) -> np.ndarray:
    """Turn (batch, n_stack, *frame) into what ``VecFrameStack`` gives. ``axis`` is the frame's, 0 or -1."""
    if axis == 0:
        return stacks.reshape(len(stacks), stacks.shape[1] * stacks.shape[2], *stacks.shape[3:])
    return np.moveaxis(stacks, 1, -2).reshape(len(stacks), *stacks.shape[2:-1], stacks.shape[1] * stacks.shape[-1])


def split_stacks(obs: np.ndarray, n_stack: int, axis: int) -> np.ndarray:
    """Undo :func:`join_stacks`."""
    if axis == 0:
        return obs.reshape(len(obs), n_stack, -1, *obs.shape[2:])
    return np.moveaxis(obs.reshape(*obs.shape[:-1], n_stack, -1), -2, 1)


def unstack(stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """
    Drop the frames that each stack shares with the one before it.

    :param stacks: An array of (steps, n_stack, *frame)
    :return: Frames and a table, such that ``frames[table]`` equals ``stacks``
    """
    new = np.ones(stacks.shape[:2], dtype=bool)
    for start in range(0, len(stacks) - 1, 256):
        chunk = stacks[start : start + 257]
        follows = (chunk[1:, :-1] == chunk[:-1, 1:]).all(axis=tuple(range(1, chunk.ndim)))
        new[start + 1 : start + 257, :-1] = ~follows[:, None]
    newest = new.sum(axis=1).cumsum() - 1
    return stacks[new], newest[:, None] + np.arange(1 - stacks.shape[1], 1)
