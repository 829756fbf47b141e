"""Gradient steps that never write a non-finite number into the weights."""

from collections import defaultdict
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
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        loss.total.backward()
        norms = [th.nn.utils.clip_grad_norm_(each, self.max_grad_norm, foreach=True) for each in self._parameters]
        self._failed = self._failed.maximum(~sum(norms, loss.total.detach()).isfinite())
        for name, value in loss.metrics.items():
            self._metrics[name].append(value.detach())
        if not self._deferred:
            self._check()
        for optimizer in self.optimizers:
            # A fused optimiser skips its step on this flag, as it does for PyTorch's GradScaler.
            optimizer.found_inf = self._failed if self._deferred else None  # type: ignore[attr-defined]
            optimizer.step()
            del optimizer.found_inf  # type: ignore[attr-defined]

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
