"""Pairing the expert's states with those of the learner's that have a like goal."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ilcr.buffers.expert import ExpertBuffer
from sb3_ilcr.buffers.learner import LearnerBuffer
from sb3_ilcr.common.batches import take
from sb3_ilcr.common.observations import batch_length, parts

#: A goal changes in one step by at most this share of its spread, which leaves room for VecNormalize's drift
_STILL = 1e-3
#: The learner's candidates for each of the expert's states, and among how many of the nearest one is drawn
_CANDIDATES = 4
_EXPERT_STEPS = 256


class GoalMatcher:
    """
    Finds the features that differ between episodes and never change within one, such as a goal, and matches on them.

    The learner cannot control such features. Yet a few demonstrations hold only a few goals, so a discriminator would
    tell expert from learner by the goal, and its reward would say nothing about how to reach it.

    :param observation_space: The observations' space. Only its vectors and discrete entries are searched.
    """

    def __init__(self, observation_space: spaces.Space) -> None:
        self._keys = [key for key, space in parts(observation_space).items() if len(space.shape) <= 1]
        #: The goal's positions among the joined features, and their standard deviations
        self.features, self._scales = th.empty(0, dtype=th.long), th.empty(0)
        self._expert_changes: th.Tensor | None = None

    def _joined(self, observations: PyTorchObs) -> th.Tensor:
        n_rows = batch_length(observations)
        return th.cat([parts(observations)[key].reshape(n_rows, -1).float() for key in self._keys], dim=1)

    def _largest_changes(self, before: PyTorchObs, after: PyTorchObs) -> th.Tensor:
        return (self._joined(after) - self._joined(before)).abs().amax(0)

    def update(self, observations: PyTorchObs, starts: th.Tensor, expert: ExpertBuffer) -> None:
        """
        Find the goal anew.

        :param observations: A rollout, with each env's steps in their order
        :param starts: Whether each is not the successor of the one before
        :param expert: The demonstrations, in which a goal must stand still too
        """
        later = (~starts).nonzero().flatten()
        if not self._keys or not len(later):
            return
        if self._expert_changes is None:
            self._expert_changes = self._changes_of(expert)
        changes = self._largest_changes(take(observations, later - 1), take(observations, later))
        scales = self._joined(observations).std(0)
        self.features = (changes.maximum(self._expert_changes) < _STILL * scales).nonzero().flatten()
        self._scales = scales[self.features]

    def _changes_of(self, expert: ExpertBuffer) -> th.Tensor:
        """How far each feature gets from its value at the start of the episode."""
        steps = expert.spread(_EXPERT_STEPS)
        firsts = np.flatnonzero(expert.step_indices == 0)
        firsts = firsts[np.searchsorted(firsts, steps, side="right") - 1]
        return self._largest_changes(expert.batch(firsts).observations, expert.batch(steps).observations)

    def sample(self, buffer: LearnerBuffer, expert: PyTorchObs) -> tuple[PyTorchObs, th.Tensor]:
        """Draw one of the learner's observations, with its action, for each of the expert's."""
        n_rows = batch_length(expert)
        if not len(self.features):
            return buffer.sample(n_rows)
        observations, actions = buffer.sample(_CANDIDATES * n_rows)
        wanted, offered = (self._joined(each)[:, self.features] / self._scales for each in (expert, observations))
        nearest = th.cdist(wanted, offered).topk(_CANDIDATES, largest=False).indices
        chosen = nearest.gather(1, th.randint(_CANDIDATES, (n_rows, 1), device=nearest.device)).flatten()
        return take(observations, chosen), actions[chosen]
