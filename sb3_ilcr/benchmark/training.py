"""One run: clone, score the clone, train, and score the final policy."""

import io
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.benchmark.data import make_demonstrations
from sb3_ilcr.benchmark.fingerprints import env_fingerprint, source_fingerprint
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.hyperparams import class_modules, default_policy, hyperparameters, is_offline, make_model
from sb3_ilcr.benchmark.machine import describe_machine
from sb3_ilcr.benchmark.scores import measure_reference, score
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.envs import make_env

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
                if not np.isfinite(info["episode"]["r"]):
                    raise ValueError(f"The env's rewards are not finite: an episode scored {info['episode']['r']}")
                interval_end = -(-self.num_timesteps // self._interval) * self._interval
                self._scores[min(interval_end, self._steps)].append(info["episode"]["r"])
        return True

    def points(self) -> list[list[float]]:
        return [[step, round(float(np.mean(scores)), 3), len(scores)] for step, scores in self._scores.items()]


def resolve(run: Run, env: VecEnv) -> dict[str, Any]:
    """
    The settings of a run that this process's defaults and code decide.

    Defaults depend on the spaces, so they are read off a model. It is built on the CPU, whatever the run's device.
    """
    model: Any = make_model(run, env, device="cpu")
    return {
        "steps": 0 if is_offline(run.algo) else model.default_timesteps if run.steps is None else run.steps,
        "policy": run.policy or default_policy(env.observation_space),
        "hyperparams": hyperparameters(run, model),
        # What this module imports is all that trains and scores. The command line and the reports are no part of it.
        "code": source_fingerprint([__name__, *class_modules(run)]),
        "env_code": env_fingerprint(run.env, env),
    }


def _saved(model: BaseAlgorithm) -> dict[str, Any]:
    """The model's zip, or why there is none. The scores are worth keeping either way."""
    try:
        model.save(file := io.BytesIO())
    except Exception as error:
        return {"model_error": repr(error)}
    return {"model": file.getvalue()}


def train(
    run: Run, planned: dict[str, Any], device: str, keep_model: bool, expert_data: "ExpertData | None"
) -> dict[str, Any]:
    """
    Train and score one run, and return the measured part of its row.

    :param run: The run
    :param planned: What :func:`resolve` gave when the run was planned
    :param device: PyTorch's device
    :param keep_model: Whether to return the saved model's bytes too, under ``model``
    :param expert_data: The demonstrations, unless they are bundled or come from a demonstrator
    """
    wall_time: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        wall_time[phase] = round(wall_time.get(phase, 0) + time.perf_counter() - start, 2)

    steps = planned["steps"]
    clone: dict[str, Any] = {}
    curve = _Curve(steps)
    with timed("total"), closing(make_env(run.env, run.n_envs, run.seed, run.env_kwargs)) as env:
        if changed := [name for name, value in resolve(run, env).items() if value != planned[name]]:
            raise ValueError(
                f"This worker has other defaults or code than the command that planned the run: {', '.join(changed)}. "
                "Do they have the same version of sb3_ilcr and of the env, and did no file change since the start?"
            )
        reference = measure_reference(run)
        demos = make_demonstrations(run) if expert_data is None else expert_data
        model = make_model(run, env, expert_data=demos, subsample=run.subsample, seed=run.seed, device=device)
        with timed("pretraining"):
            model.learn(0)
        if steps and run.eval_pretrained:
            with timed("evaluation"):
                clone = score(model, run)
        with timed("training"):
            if steps:
                model.learn(steps, callback=curve, reset_num_timesteps=False)
        with timed("evaluation"):
            final = score(model, run)
    # Without env steps, the final policy is the clone.
    clone = clone if steps else final
    result = final | {f"pretrained_{key}": clone.get(key) for key in final}
    result |= {"reference": reference, "curve": curve.points(), "env_steps": model.num_timesteps if steps else 0}
    return result | {"wall_time": wall_time} | describe_machine(model.device) | (_saved(model) if keep_model else {})
