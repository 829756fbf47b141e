"""Gradient steps that never write a non-finite number into the weights."""

from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import torch as th


class Loss(NamedTuple):
    """
    :param total: What is minimised
    :param metrics: Scalars to log, by name
    """

    total: th.Tensor
    metrics: dict[str, th.Tensor]


class Updater:
    """
    Takes clipped gradient steps and averages their metrics. On a GPU it waits for results only in :meth:`means`.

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
        device = self._parameters[0][0].device
        self._failed = th.zeros((), device=device)
        self._deferred = device.type == "cuda" and all(each.defaults.get("fused") for each in optimizers)

    def step(self, loss: Loss) -> None:
        """Step every optimiser, unless this or an earlier loss or gradient was not finite."""
        for parameter in chain.from_iterable(self._parameters):
            parameter.grad = None
        loss.total.backward()
        gradients = [[each.grad for each in group if each.grad is not None] for group in self._parameters]
        norms = [th.stack(th._foreach_norm(each)).norm() if each else th.zeros_like(self._failed) for each in gradients]
        self._failed = self._failed.maximum(~sum(norms, loss.total.detach()).isfinite())
        for name, value in loss.metrics.items():
            self._metrics[name].append(value.detach())
        if not self._deferred:
            self._check()
        for optimizer, group, norm in zip(self.optimizers, gradients, norms, strict=True):
            excess = (norm / self.max_grad_norm).clamp_min_(1)
            if optimizer.defaults.get("fused"):
                # As for PyTorch's GradScaler, it divides by the scale in its one pass, and skips the step on the flag.
                vars(optimizer).update(grad_scale=excess, found_inf=self._failed if self._deferred else None)
            elif group:
                th._foreach_div_(group, excess)
            optimizer.step()
            vars(optimizer).update(grad_scale=None, found_inf=None)

    def means(self) -> dict[str, float]:
        """The mean of each metric since the last call."""
        self._check()
        means = [th.stack(values).mean() for values in self._metrics.values()]
        names, self._metrics = list(self._metrics), defaultdict(list)
        return dict(zip(names, th.stack(means).tolist() if means else [], strict=True))

    def _check(self) -> None:
        if self._failed:
            names = [name for name, values in self._metrics.items() if not th.stack(values).isfinite().all()]
            raise FloatingPointError(
                f"Training stopped because {', '.join(names) or 'the loss or its gradient'} is not finite. The weights "
                "are those from before that step. Check the observations for NaN or infinity, or lower learning_rate."
            )
