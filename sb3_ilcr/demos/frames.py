"""Keeping frames in one array, each frame once."""

import numpy as np

PADDING = -1  # In a table of frame numbers: the zeros that VecFrameStack puts before an episode's start


class FrameStore:
    """
    Joins arrays of equally shaped frames without holding two copies of them.

    Slices that follow each other from the start of one array are not copied at all. Anything else goes into an array
    that grows in place.
    """

    def __init__(self) -> None:
        self._frames = np.empty(0)
        self._size = 0
        self._borrowed = True

    def add(self, frames: np.ndarray) -> int:
        """Append frames, and return the position of the first."""
        start, stop = self._size, self._size + len(frames)
        if start == 0:
            self._frames = _extended(np.ascontiguousarray(frames))
        elif not (self._borrowed and _same_view(frames, self._frames[start:stop])):
            if self._borrowed:
                self._frames, self._borrowed = self._frames[:start].copy(), False
            if stop > len(self._frames):
                self._frames.resize((stop + stop // 16, *frames.shape[1:]), refcheck=False)
            self._frames[start:stop] = frames
        self._size = stop
        return start

    def finish(self) -> np.ndarray:
        """Return all the frames. Nothing may be added afterwards."""
        if not self._borrowed:
            self._frames.resize((self._size, *self._frames.shape[1:]), refcheck=False)
        return self._frames[: self._size]


def _same_view(one: np.ndarray, other: np.ndarray) -> bool:
    return one.__array_interface__ == other.__array_interface__


def _extended(frames: np.ndarray) -> np.ndarray:
    """The longer array of frames that these are the start of, if there is one."""
    base = frames.base
    if isinstance(base, np.ndarray) and base.flags.c_contiguous and base.size % frames[0].size == 0:
        longer = base.reshape(-1, *frames.shape[1:])
        if _same_view(frames, longer[: len(frames)]):
            return longer
    return frames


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
