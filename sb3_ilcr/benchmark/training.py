"""One run: train, then score the final policy."""

import io
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.hyperparams import make_model, resolve
from sb3_ilcr.benchmark.machine import describe_machine
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import evaluate

CURVE_POINTS = 25


class _Curve(BaseCallback):
    """Collects the true scores of the training episodes, by the share of the run in which they ended."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._interval = max(1, -(-steps // CURVE_POINTS))
        self._steps = steps
        self._scores: dict[int, list[float]] = defaultdict(list)

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                interval_end = -(-self.num_timesteps // self._interval) * self._interval
                self._scores[min(interval_end, self._steps)].append(info["episode"]["r"])
        return True

    def points(self) -> list[list[float]]:
        return [[step, round(float(np.mean(scores)), 3), len(scores)] for step, scores in self._scores.items()]


def train(run: Run, hyperparams: dict[str, Any], device: str, keep_model: bool, expert_data: Any) -> dict[str, Any]:
    """
    Train and score one run, and return the measured part of its row.

    :param run: The run, with its steps stated
    :param hyperparams: What its hyperparameters resolved to when it was planned
    :param device: PyTorch's device
    :param keep_model: Whether to return the saved model's bytes too, under ``model``
    :param expert_data: The demonstrations
    """
    assert run.steps is not None
    wall_time: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        wall_time[phase] = round(wall_time.get(phase, 0) + time.perf_counter() - start, 2)

    def score() -> list[float]:
        with timed("evaluation"):
            scores = evaluate(model, run.env, run.eval_episodes, env_kwargs=run.env_kwargs)
        if not np.isfinite(scores).all():
            raise ValueError(f"The env's rewards are not finite: the games scored {scores}")
        return [round(each, 4) for each in scores]

    curve = _Curve(run.steps)
    with timed("total"), closing(make_env(run.env, run.n_envs, run.seed, run.env_kwargs)) as env:
        if (own := resolve(run, env)) != hyperparams:
            names = ", ".join(name for name in own | hyperparams if own.get(name) != hyperparams.get(name))
            raise ValueError(f"This worker's sb3_ilcr has other defaults than the one that planned the run: {names}")
        data = {"expert_data": expert_data, "n_demos": run.n_demos, "subsample": run.subsample}
        model = make_model(run, env, seed=run.seed, device=device, **data)
        with timed("pretraining"):
            model.learn(0)
        pretrained_scores = score() if run.eval_pretrained else None
        with timed("training"):
            if run.steps:
                model.learn(run.steps, callback=curve, reset_num_timesteps=False)
        scores = score()
    result = {"score": round(float(np.mean(scores)), 4), "scores": scores, "pretrained_scores": pretrained_scores}
    measured: dict[str, Any] = {"curve": curve.points(), "env_steps": model.num_timesteps, "wall_time": wall_time}
    if keep_model:
        model.save(file := io.BytesIO())
        measured["model"] = file.getvalue()
    return result | measured | describe_machine(model.device)
