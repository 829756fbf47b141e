"""The learner's recent steps, which supply the negatives."""

from itertools import pairwise

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ilcr.common.observations import parts, whole

#: The most memory for each part of the observations. Of large images, fewer steps than ``buffer_size`` are kept.
MAX_BYTES = 2**28


class _Ring:
    """The latest rows of a stream, by their number in it. It takes its device and type from the first."""

    def __init__(self, first: th.Tensor, size: int, least: int = 1) -> None:
        self.rows = first.new_empty(max(least, min(size, MAX_BYTES // max(1, first.nbytes))), *first.shape)
        self.n_added = 0

    @property
    def oldest(self) -> int:
        """The number of the oldest row that is still held."""
        return max(0, self.n_added - len(self.rows))

    def add(self, batch: th.Tensor) -> None:
        self.n_added += len(batch)
        kept = batch[-len(self.rows) :]
        self.rows.index_copy_(
            0, th.arange(self.n_added - len(kept), self.n_added).to(kept.device) % len(self.rows), kept
        )

    def get(self, numbers: th.Tensor) -> th.Tensor:
        return self.rows.index_select(0, numbers % len(self.rows))


class _StackRing:
    """A ``_Ring`` of frame stacks, which holds only once the frames that one stack shares with the one before."""

    def __init__(self, first: th.Tensor, size: int, n_stack: int) -> None:
        self.shape, self.n_stack = first.shape, n_stack
        # The stacks that start an episode or a rollout share nothing, so there is room to spare.
        self.frames = _Ring(first.reshape(n_stack, -1)[0], size * 5 // 4, least=n_stack)
        self.first_frames = _Ring(first.new_zeros((), dtype=th.long), size)
        self.oldest = 0

    def add(self, batch: th.Tensor) -> None:
        stacks = batch.reshape(len(batch), self.n_stack, -1)
        new = stacks.new_ones(stacks.shape[:2], dtype=th.bool)
        follows = [before[1:].equal(after[:-1]) for before, after in pairwise(stacks)]
        new[1:, :-1] = ~new.new_tensor(follows)[:, None]
        self.first_frames.add(self.frames.n_added + new.sum(1).cumsum(0) - self.n_stack)
        self.frames.add(stacks.flatten(0, 1).index_select(0, new.flatten().nonzero().flatten()))
        held = th.arange(self.first_frames.oldest, self.first_frames.n_added, device=batch.device)
        self.oldest = self.first_frames.oldest + int((self.first_frames.get(held) < self.frames.oldest).sum())

    def get(self, numbers: th.Tensor) -> th.Tensor:
        frames = self.first_frames.get(numbers)[:, None] + th.arange(self.n_stack, device=numbers.device)
        return self.frames.get(frames.flatten()).view(-1, *self.shape)


class LearnerBuffer:
    """
    A ring of the learner's latest observations and actions: B in Algorithm 1. Images stay uint8.

    :param buffer_size: The most steps that it holds
    :param n_stack: The number of frames in a channel-first image
    """

    def __init__(self, buffer_size: int, n_stack: int = 1) -> None:
        self.buffer_size = buffer_size
        self.n_stack = n_stack
        self._observations: dict[str, _Ring | _StackRing] = {}
        self._actions: _Ring | None = None

    def __len__(self) -> int:
        if self._actions is None:
            return 0
        return self._actions.n_added - max(each.oldest for each in (self._actions, *self._observations.values()))

    def add(self, observations: PyTorchObs, actions: th.Tensor) -> None:
        """Store steps in place of the oldest. Frames are shared where each env's steps come in their order."""
        if self._actions is None:
            self._actions = _Ring(actions[0], self.buffer_size)
            self._observations = {key: self._make_ring(part[0]) for key, part in parts(observations).items()}
        self._actions.add(actions)
        for key, part in parts(observations).items():
            self._observations[key].add(part)

    def sample(self, batch_size: int) -> tuple[PyTorchObs, th.Tensor]:
        """Draw observations and their actions uniformly, with replacement."""
        assert self._actions is not None, "The buffer is empty"
        end = self._actions.n_added
        numbers = th.randint(end - len(self), end, (batch_size,), device=self._actions.rows.device)
        return whole({key: ring.get(numbers) for key, ring in self._observations.items()}), self._actions.get(numbers)

    def _make_ring(self, first: th.Tensor) -> _Ring | _StackRing:
        if self.n_stack > 1 and first.ndim >= 3 and len(first) % self.n_stack == 0:
            return _StackRing(first, self.buffer_size, self.n_stack)
        return _Ring(first, self.buffer_size)
