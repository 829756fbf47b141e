"""Gradient steps that never write a non-finite number into the weights."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import torch as th
from torch.nn.utils import clip_grad_norm_

from sb3_ilcr.common.checks import NotFiniteError


class Loss(NamedTuple):
    """
    :param total: What is minimised
    :param metrics: Scalars to log, by name
    """

    total: th.Tensor
    metrics: dict[str, th.Tensor]


class Updater:
    """
    Takes clipped gradient steps and averages their metrics.

    :param optimizers: The optimisers to step together
    :param max_grad_norm: The limit on the norm of each one's gradient
    """

    def __init__(self, optimizers: list[th.optim.Optimizer], max_grad_norm: float) -> None:
        self.optimizers = optimizers
        self.max_grad_norm = max_grad_norm
        self._parameters = [
            [each for group in optimizer.param_groups for each in group["params"]] for optimizer in optimizers
        ]
        self._metrics: dict[str, list[th.Tensor]] = defaultdict(list)

    def step(self, loss: Loss) -> None:
        """:raises NotFiniteError: If the loss or its gradient is not finite. No weight has then changed."""
        for parameter in chain.from_iterable(self._parameters):
            parameter.grad = None
        loss.total.backward()
        norms = [clip_grad_norm_(group, self.max_grad_norm) for group in self._parameters]
        if not sum(norms, loss.total.detach()).isfinite():
            names = [name for name, value in loss.metrics.items() if not value.isfinite()]
            raise NotFiniteError(
                f"Training stopped because {', '.join(names) or 'the loss or its gradient'} is not finite. The weights "
                "are those from before that step. Check the observations for NaN or infinity, or lower learning_rate."
            )
        for optimizer in self.optimizers:
            optimizer.step()
        for name, value in loss.metrics.items():
            self._metrics[name].append(value.detach())

    def means(self) -> dict[str, float]:
        """The mean of each metric since the last call."""
        metrics, self._metrics = self._metrics, defaultdict(list)
        return {name: th.stack(values).mean().item() for name, values in metrics.items()}
