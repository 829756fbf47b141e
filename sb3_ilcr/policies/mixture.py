"""Continuous actions as a choice among Gaussians. The choice's logits give the energy, as a discrete action's do."""

from math import pi, sqrt

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_ilcr.policies.distributions import ActionDistribution, sample_classes

#: The greedy action averages the components within about this many times the noise of the likeliest one
_NEAR = 1.25
#: The least and the most noise in a sampled action, in the expert's deviations
_NOISE_RANGE = 0.05, 0.4


class Components(nn.Module):
    """
    The means of a mixture's components. They and their fixed width are in standard deviations of the expert's actions,
    so precision does not depend on the Box's bounds.

    :param latent_dim: The size of ``g(s)``
    :param space: The action space
    :param n_components: The number of Gaussians
    :param width: The standard deviation of each in cloning
    """

    centre: th.Tensor
    spread: th.Tensor
    noise: th.Tensor

    def __init__(self, latent_dim: int, space: spaces.Box, n_components: int, width: float) -> None:
        super().__init__()
        self.shape = space.shape
        self.n_dims = int(np.prod(space.shape))
        self.n_components = n_components
        self.width = width
        self.linear = nn.Linear(latent_dim, n_components * self.n_dims)
        self.register_buffer("centre", th.zeros(self.n_dims))
        self.register_buffer("spread", th.ones(self.n_dims))
        self.register_buffer("noise", th.full((self.n_dims,), _NOISE_RANGE[1]))

    @th.no_grad()
    def fit(self, actions: th.Tensor, follows: th.Tensor) -> None:
        """
        Take the units from the expert's actions, and explore by as much as they change from step to step.

        Torques change by much of their spread, and target positions by little of it.

        :param actions: The actions in their order
        :param follows: Whether each is of the same episode as the one before
        """
        actions = actions.reshape(-1, self.n_dims).float()
        spread, centre = th.std_mean(actions, dim=0, correction=0)
        self.centre.copy_(centre)
        # What the expert never varies stays put, with room for float32's rounding.
        self.spread.copy_(spread.maximum(1e-4 * centre.abs() + 1e-6))
        if len(changes := actions.diff(dim=0)[follows[1:]]):
            self.noise.copy_(changes.square().mean(0).sqrt()).div_(self.spread).clamp_(*_NOISE_RANGE)

    def scatter(self) -> None:
        """Spread the components over the expert's range, so that a policy that was never cloned explores it."""
        nn.init.normal_(self.linear.bias, std=2)

    def standardized(self, actions: th.Tensor) -> th.Tensor:
        """Actions in the components' units, as (batch, dimension)."""
        return (actions.reshape(-1, self.n_dims).float() - self.centre) / self.spread

    def actions(self, standardized: th.Tensor) -> th.Tensor:
        """Undo :meth:`standardized`."""
        return (self.centre + standardized * self.spread).view(-1, *self.shape)

    def forward(self, latent: th.Tensor) -> th.Tensor:
        return self.linear(latent).view(-1, self.n_components, self.n_dims)


class GaussianMixture(ActionDistribution):
    """
    :param components: The units and the width
    :param logits: Raw logits of (batch, 1, component)
    :param means: The components' means as (batch, component, dimension)
    """

    def __init__(self, components: Components, logits: th.Tensor, means: th.Tensor) -> None:
        self.components = components
        self.log_weights = logits.squeeze(1).log_softmax(-1)
        self.means = means

    def _log_joint(self, actions: th.Tensor, width: th.Tensor | float) -> th.Tensor:
        """The log-density of each component and the action together, up to a constant."""
        errors = self.components.standardized(actions)[:, None] - self.means
        return self.log_weights - (errors / width).square().sum(-1) / 2

    def _mean_of(self, chosen: th.Tensor) -> th.Tensor:
        return self.means.gather(1, chosen.view(-1, 1, 1).expand(-1, 1, self.components.n_dims))

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        """The log-density with which :meth:`sample` draws them, in the components' units."""
        noise = self.components.noise
        return self._log_joint(actions, noise).logsumexp(-1) - (noise * sqrt(2 * pi)).log().sum()

    def entropy(self) -> th.Tensor:
        """The entropy of the choice of component. The rest is fixed."""
        return -(self.log_weights.exp() * self.log_weights).sum(-1)

    def sample(self) -> th.Tensor:
        means = self._mean_of(sample_classes(self.log_weights)).squeeze(1)
        return self.components.actions(means + self.components.noise * th.randn_like(means))

    def mode(self) -> th.Tensor:
        # Neighbouring components share one noisy choice between them, and distant ones are different choices.
        offsets = self.means - self._mean_of(self.log_weights.argmax(-1))
        distances = (offsets / self.components.noise).square().mean(-1)
        weights = (self.log_weights - distances / (2 * _NEAR**2)).softmax(-1)
        return self.components.actions((weights[..., None] * self.means).sum(1))

    def cloning_loss(self, actions: th.Tensor) -> th.Tensor:
        """The negative log-likelihood, scaled so that for a single component it is the squared error."""
        return -2 * self.components.width**2 * self._log_joint(actions, self.components.width).logsumexp(-1).mean()

    def classes_of(self, actions: th.Tensor) -> th.Tensor:
        return self._log_joint(actions, self.components.width).argmax(-1, keepdim=True)

    @th.no_grad()
    def agreement(self, actions: th.Tensor) -> th.Tensor:
        errors = self.components.standardized(self.mode()) - self.components.standardized(actions)
        return (errors.abs() < self.components.width).float().mean()

    def divergence_from(self, other: "GaussianMixture") -> th.Tensor:
        """An upper bound, which pairs each component with the same one of ``other``."""
        distances = ((self.means - other.means) / self.components.noise).square().sum(-1) / 2
        return (other.log_weights.exp() * (other.log_weights - self.log_weights + distances)).sum(-1).mean()

    def votes(self, actions: th.Tensor) -> th.Tensor:
        return self.components.standardized(self.mode())
