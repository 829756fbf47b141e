"""A linear control law under the network, for the actions that one explains."""

import torch as th
from torch import nn

#: The most features that a law may use, and the most steps that it is fitted to
MAX_FEATURES, MAX_STEPS = 128, 1024
#: A law is kept if its error is below this share of the best constant's
_MAX_ERROR = 0.1
#: In the expert's deviations, the error below which the fit counts squares
_SMALL = 0.02
_RIDGE = 1e-5
_ITERATIONS = 15


def robust_fit(features: th.Tensor, targets: th.Tensor, usable: th.Tensor) -> th.Tensor:
    """
    Least absolute deviations by reweighted least squares, so that a few steps of another kind do not bend the fit.

    :param features: (step, feature)
    :param targets: (dimension, step)
    :param usable: Which of the targets count
    :return: The coefficients as (dimension, feature)
    """
    weights, ridge = usable.to(features.dtype), _RIDGE * th.eye(features.shape[1])
    for _ in range(_ITERATIONS):
        weighted = features.T * (weights / weights.sum(1, keepdim=True).clamp_min(1))[:, None]
        coefficients = th.linalg.solve(weighted @ features + ridge, weighted @ targets[..., None]).squeeze(2)
        weights = usable / ((coefficients @ features.T - targets).abs() + _SMALL)
    return coefficients


class LinearLaw(nn.Module):
    """
    The part of an action that is linear in the observation's vectors. The network learns what remains.

    A PD controller is linear, and a target position is mostly the present one. From a few episodes a network learns
    neither precisely, nor does it extrapolate to other goals. A law that fits only roughly is left out, since it tends
    to repeat the last action, which velocities give away.

    :param n_features: The number of standardised features
    :param n_dims: The number of the action's dimensions
    """

    weight: th.Tensor
    bias: th.Tensor
    low: th.Tensor
    high: th.Tensor

    def __init__(self, n_features: int, n_dims: int) -> None:
        super().__init__()
        self.register_buffer("weight", th.zeros(n_dims, n_features))
        for name in ("bias", "low", "high"):
            self.register_buffer(name, th.zeros(n_dims))

    def fit(self, features: th.Tensor, actions: th.Tensor, low: th.Tensor, high: th.Tensor) -> None:
        """
        Fit each dimension to the first three quarters of the steps, and keep it if it explains both parts.

        :param features: The expert's steps in their order, as (step, feature)
        :param actions: Their standardised actions, as (step, dimension)
        :param low: The actions' lower bounds in the same units. An action at a bound may have been clipped.
        :param high: Their upper bounds
        """
        self.clear()
        if len(features) < 4 * (features.shape[1] + 1):
            return
        # On the CPU, since Apple's GPUs have no float64
        inputs, targets = nn.functional.pad(features.cpu().double(), (0, 1), value=1), actions.cpu().double().T
        least, most = low.cpu().double()[:, None], high.cpu().double()[:, None]
        inside, split = (least < targets) & (targets < most), len(inputs) * 3 // 4
        trial = robust_fit(inputs[:split], targets[:, :split], inside[:, :split])
        errors = ((trial @ inputs.T).clamp(least, most) - targets).abs()
        worse = errors[:, :split].mean(1).maximum(errors[:, split:].mean(1))
        kept = worse < _MAX_ERROR * (targets - targets.median(1, keepdim=True).values).abs().mean(1)
        if not kept.any():
            return
        coefficients = robust_fit(inputs, targets, inside) * kept[:, None]
        self.weight.copy_(coefficients[:, :-1])
        self.bias.copy_(coefficients[:, -1])
        self.low.copy_(least.flatten().where(kept, 0))
        self.high.copy_(most.flatten().where(kept, 0))

    def clear(self) -> None:
        """Leave every dimension to the network."""
        for each in self.buffers():
            each.zero_()

    def forward(self, features: th.Tensor) -> th.Tensor:
        return nn.functional.linear(features, self.weight, self.bias).clamp(self.low, self.high)
