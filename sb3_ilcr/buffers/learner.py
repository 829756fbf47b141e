"""The learner's recent steps, which supply the negatives."""

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ilcr.common.batches import take
from sb3_ilcr.common.observations import map_obs


class LearnerBuffer:
    """
    A ring of the learner's latest observations and actions: B in Algorithm 1.

    It takes its device and types from the first batch, so images stay uint8.

    :param buffer_size: The most steps that it holds
    """

    observations: PyTorchObs
    actions: th.Tensor

    def __init__(self, buffer_size: int) -> None:
        self.buffer_size = buffer_size
        self._n_added = 0

    def __len__(self) -> int:
        return min(self._n_added, self.buffer_size)

    def add(self, observations: PyTorchObs, actions: th.Tensor) -> None:
        """Store a batch of steps in place of the oldest. Of a batch that is too large, a random part stays."""
        if self._n_added == 0:
            self.observations, self.actions = map_obs(self._allocate, observations), self._allocate(actions)
        if len(actions) > self.buffer_size:
            kept = th.randperm(len(actions), device=actions.device)[: self.buffer_size]
            observations, actions = take(observations, kept), actions[kept]
        map_obs(self._write, self.observations, observations)
        self._write(self.actions, actions)
        self._n_added += len(actions)

    def sample(self, batch_size: int) -> tuple[PyTorchObs, th.Tensor]:
        """Draw observations and their actions uniformly, with replacement."""
        slots = th.randint(len(self), (batch_size,), device=self.actions.device)
        return take(self.observations, slots), self.actions[slots]

    def _allocate(self, batch: th.Tensor) -> th.Tensor:
        return batch.new_empty(self.buffer_size, *batch.shape[1:])

    def _write(self, store: th.Tensor, batch: th.Tensor) -> None:
        start = self._n_added % self.buffer_size
        n_fitting = min(len(batch), self.buffer_size - start)
        store[start : start + n_fitting] = batch[:n_fitting]
        store[: len(batch) - n_fitting] = batch[n_fitting:]
