"""What the losses ask of an action distribution, and the one that picks a class for each dimension."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from sb3_ilcr import losses

_IMPOSSIBLE = -1e9


class ActionDistribution(ABC):
    """A batch of distributions over actions, with the methods of SB3's ``Distribution`` that act on one."""

    @abstractmethod
    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        """The log-likelihood of each whole action."""

    @abstractmethod
    def entropy(self) -> th.Tensor:
        """The entropy of each distribution."""

    @abstractmethod
    def sample(self) -> th.Tensor:
        """Random actions."""

    @abstractmethod
    def mode(self) -> th.Tensor:
        """The greedy actions."""

    def get_actions(self, deterministic: bool = False) -> th.Tensor:
        """Greedy or random actions."""
        return self.mode() if deterministic else self.sample()

    @abstractmethod
    def cloning_loss(self, actions: th.Tensor) -> th.Tensor:
        """Eq. 2 for the expert's actions."""

    @abstractmethod
    def classes_of(self, actions: th.Tensor) -> th.Tensor:
        """The classes by which Eq. 7 groups the actions, as (batch, dimension)."""

    @abstractmethod
    def agreement(self, actions: th.Tensor) -> th.Tensor:
        """The share of the actions' dimensions that the greedy actions match."""

    @abstractmethod
    def divergence_from(self, other: Any) -> th.Tensor:
        """The mean of KL(other || self), for a distribution of the same kind."""

    @abstractmethod
    def votes(self, actions: th.Tensor) -> th.Tensor:
        """What DRIL's clones may disagree on, as (batch, dimension): these actions' raw logits, or the mean action."""


def sample_classes(log_probs: th.Tensor) -> th.Tensor:
    """Draw along the last axis by the Gumbel trick, which is quicker than ``th.multinomial``."""
    return (log_probs - th.empty_like(log_probs).exponential_().log_().clamp_min_(-100)).argmax(-1)


class ActionClasses(nn.Module):
    """
    Translates between actions and their classes, so that Eq. 3 to 7 hold in any action space.

    :param space: A Discrete, MultiDiscrete, MultiBinary or bounded Box space
    :param n_bins: The number of evenly spaced values for each dimension of a Box, both bounds included
    """

    low: th.Tensor
    spacing: th.Tensor
    padding: th.Tensor

    def __init__(self, space: spaces.Space, n_bins: int) -> None:
        super().__init__()
        assert space.shape is not None
        self.shape = space.shape
        self.n_dims = int(np.prod(space.shape))
        self.continuous = isinstance(space, spaces.Box)
        low, spacing, sizes = np.zeros(self.n_dims), np.ones(self.n_dims), np.full(self.n_dims, 2)
        if isinstance(space, spaces.Box):
            if n_bins < 2:
                raise ValueError(f"n_bins must be at least 2, not {n_bins}")
            if not space.is_bounded() or np.abs([space.low, space.high]).max() > 1e30:
                raise ValueError(f"Actions in {space} have no bounds to spread bins over. Leave n_bins out.")
            low, spacing = space.low.ravel(), (space.high - space.low).ravel() / (n_bins - 1)
            sizes[:] = n_bins
        elif isinstance(space, spaces.Discrete):
            sizes[:] = space.n
        elif isinstance(space, spaces.MultiDiscrete):
            sizes[:] = space.nvec
        self.n_classes = int(sizes.max())
        self.n_logits = self.n_dims * self.n_classes
        # Dimensions with fewer classes than the largest have logits that can never be chosen.
        self._padded = bool(sizes.min() < self.n_classes)
        padding = np.where(np.arange(self.n_classes) < sizes[:, None], 0, _IMPOSSIBLE)
        for name, values in {"low": low, "spacing": spacing, "padding": padding}.items():
            self.register_buffer(name, th.tensor(values, dtype=th.float32), persistent=False)

    def split(self, logits: th.Tensor) -> th.Tensor:
        """Arrange the network's output as (batch, dimension, class)."""
        logits = logits.view(-1, self.n_dims, self.n_classes)
        return logits + self.padding if self._padded else logits

    def position(self, actions: th.Tensor) -> th.Tensor:
        """Actions on the scale of their classes, as (batch, dimension). Only a Box's lie between classes."""
        actions = actions.reshape(-1, self.n_dims)
        if not self.continuous:
            return actions.float()
        return ((actions.float() - self.low) / self.spacing.clamp_min(1e-12)).clamp(0, self.n_classes - 1)

    def classes(self, actions: th.Tensor) -> th.Tensor:
        """The nearest class of each dimension, as (batch, dimension)."""
        return self.position(actions).round().long() if self.continuous else actions.reshape(-1, self.n_dims).long()

    def targets(self, actions: th.Tensor) -> th.Tensor:
        """Class probabilities whose mean is the action: one-hot, or shared between the two nearest bins."""
        distance = self.position(actions)[..., None] - th.arange(self.n_classes, device=actions.device)
        return F.relu(1 - distance.abs())

    def actions(self, position: th.Tensor) -> th.Tensor:
        """Undo :meth:`position`."""
        return (self.low + position * self.spacing if self.continuous else position).view(-1, *self.shape)


class FactoredCategorical(ActionDistribution):
    """
    The softmax of Eq. 3 over each dimension's classes.

    :param classes: The action space's classes
    :param logits: Raw logits of (batch, dimension, class)
    """

    def __init__(self, classes: ActionClasses, logits: th.Tensor) -> None:
        self.classes = classes
        self.logits = logits
        self.log_probs = logits.log_softmax(-1)

    @property
    def distribution(self) -> th.distributions.Categorical:
        """PyTorch's distribution, with probabilities of (batch, class) for a single dimension."""
        return th.distributions.Categorical(logits=self.log_probs.squeeze(1))

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self.log_probs.gather(2, self.classes.classes(actions)[..., None]).sum((1, 2))

    def entropy(self) -> th.Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((1, 2))

    def sample(self) -> th.Tensor:
        return self.classes.actions(sample_classes(self.log_probs))

    def mode(self) -> th.Tensor:
        best = self.log_probs.argmax(-1)
        if not self.classes.continuous:
            return self.classes.actions(best)
        # The mean near the likeliest bin is finer than the bins, yet does not average two distant choices.
        bins = th.arange(self.classes.n_classes, device=best.device)
        near = self.log_probs.masked_fill((bins - best[..., None]).abs() > len(bins) // 4 + 1, _IMPOSSIBLE)
        return self.classes.actions((near.softmax(-1) * bins).sum(-1))

    def cloning_loss(self, actions: th.Tensor) -> th.Tensor:
        return losses.bc_loss(self.logits, self.classes.targets(actions))

    def classes_of(self, actions: th.Tensor) -> th.Tensor:
        return self.classes.classes(actions)

    def agreement(self, actions: th.Tensor) -> th.Tensor:
        return (self.logits.argmax(-1) == self.classes_of(actions)).float().mean()

    def votes(self, actions: th.Tensor) -> th.Tensor:
        return self.logits.gather(2, self.classes_of(actions)[..., None]).squeeze(2)

    def divergence_from(self, other: "FactoredCategorical") -> th.Tensor:
        return (other.log_probs.exp() * (other.log_probs - self.log_probs)).sum((1, 2)).mean()
