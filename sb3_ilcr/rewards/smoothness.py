"""A penalty that keeps a learned reward from memorising a few expert states."""

from collections.abc import Callable

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.inputs import VectorInput


def slope_penalty(
    score: Callable[[PyTorchObs], th.Tensor],
    network: ILCRPolicy,
    expert: PyTorchObs,
    learner: PyTorchObs,
    power: float = 2,
) -> th.Tensor:
    """
    How steep a score is at random points between the expert's states and the learner's.

    A score that may not be steep has to fall gradually with the distance from the data, which shows the learner the
    way back. Only vectors take part, in standard deviations of the expert's. Other entries stay the learner's.

    :param score: Gives a number for each observation of a batch
    :param network: The network that knows the inputs' scales
    :param expert: A batch of the expert's observations
    :param learner: As many of the learner's
    :param power: The penalty is the square of this norm of the features' root mean square slopes. With 1, the score
        rests on few features: it can follow the distance to a goal, but not remember where each goal was.
    """
    points, varied, scales = [], [], []
    for layer, start, end in zip(network.inputs, network.entries(learner), network.entries(expert), strict=True):
        points.append(start)
        if isinstance(layer, VectorInput):
            shares = th.rand(len(start), *[1] * (start.ndim - 1), device=start.device)
            points[-1] = start.float().lerp(end.float(), shares).requires_grad_()
            varied.append(points[-1])
            scales.append(layer.std)
    if not varied:
        return th.zeros((), device=network.device)
    total = score(network.from_entries(points)).sum()
    # A custom extractor may ignore an entry, or use it in a way that has no gradient.
    slopes = th.autograd.grad(total, varied, create_graph=True, materialize_grads=True)
    squares = [(slope * scale).square().mean(0).flatten() for slope, scale in zip(slopes, scales, strict=True)]
    return (th.cat(squares) + 1e-12).pow(power / 2).sum().pow(2 / power)
