"""Running what is left of a grid, and writing a row as each run ends."""

import os
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch as th

from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.benchmark.data import Source, random_score
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.hyperparams import default_policy, resolve
from sb3_ilcr.benchmark.machine import current_commit, n_cores
from sb3_ilcr.benchmark.rows import FORMAT, VERSION, Row, append_line, digest, read_rows
from sb3_ilcr.benchmark.training import train
from sb3_ilcr.benchmark.workers import Job, Outcome, run_locally, run_on_dask
from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.envs import is_atari, make_env

ATARI_STEPS = 500_000
OTHER_STEPS = 200_000

T = TypeVar("T")


@dataclass
class _Plan:
    """A run with all that decides its result, or with the reason why it cannot start."""

    run: Run
    settings: dict[str, Any]
    source: Source
    error: str | None

    @property
    def id(self) -> str:
        return digest(self.settings)


class _Planner:
    """Works out runs, doing only once whatever several of them share."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def _once(self, compute: Callable[[], T], *key: Any) -> T:
        if (name := digest(key)) not in self._known:
            self._known[name] = compute()
        return self._known[name]

    @staticmethod
    def _build(run: Run) -> tuple[str | None, dict[str, Any], str | None]:
        try:
            with closing(make_env(run.env, run.n_envs, env_kwargs=run.env_kwargs)) as env:
                return run.policy or default_policy(env.observation_space), resolve(run, env), None
        except Exception:
            return run.policy, run.hyperparams, traceback.format_exc().strip()

    def plan(self, run: Run) -> _Plan:
        if run.algo not in ALGORITHMS:
            raise ValueError(
                f"Unknown algorithm {run.algo!r}. Choose from {', '.join(ALGORITHMS)}, "
                "or define a variant whose `algo` is one of these."
            )
        default_steps = ATARI_STEPS if is_atari(run.env) else OTHER_STEPS
        run = replace(run, steps=0 if run.algo == "bc" else default_steps if run.steps is None else run.steps)
        source = self._once(lambda: Source(run.expert_data, run.env), "source", run.expert_data, run.env)
        model = (run.algo, run.env, run.env_kwargs, run.n_envs, run.policy, run.hyperparams)
        policy, hyperparams, error = self._once(lambda: self._build(run), "model", *model)
        settings = asdict(run) | {"policy": policy, "hyperparams": hyperparams, "data": source.digest(run.n_demos)}
        del settings["expert_data"]
        return _Plan(run, settings, source, error)

    def job(self, plan: _Plan, device: str, keep_model: bool) -> Job:
        run = plan.run
        data = self._once(lambda: plan.source.pickled(run.n_demos), "data", run.expert_data, run.env, run.n_demos)
        return partial(train, run, plan.settings["hyperparams"], device, keep_model), data

    def reference(self, plan: _Plan) -> dict[str, float | None]:
        random = self._once(lambda: random_score(plan.run), "random", plan.run.env, plan.run.env_kwargs)
        return {"random": random, "expert": plan.source.expert_score}


def _check_options(workers: int | None, scheduler: str | None, device: str) -> None:
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    if device != "auto" and scheduler is None:
        try:
            th.empty(0, device=device)  # SB3 would fall back to the CPU without a word
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"The device {device!r} is not available: {str(error).splitlines()[0]}") from error


def _outcomes(
    plans: list[_Plan], make_job: Callable[[_Plan], Job], workers: int, scheduler: str | None
) -> Iterator[Outcome]:
    yield from ((index, {"error": plan.error}) for index, plan in enumerate(plans) if plan.error)
    indices = [index for index, plan in enumerate(plans) if not plan.error]
    if jobs := [make_job(plans[index]) for index in indices]:
        for position, result in run_on_dask(jobs, scheduler) if scheduler else run_locally(jobs, workers):
            yield indices[position], result


def run_grid(
    runs: Sequence[Run],
    out: str | os.PathLike,
    done: Sequence[str | os.PathLike] = (),
    save_models: str | os.PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    commit: str | None = None,
    dry_run: bool = False,
) -> list[Row]:
    """
    Do the runs that have no successful row yet, printing progress, and return their rows.

    :param runs: The grid, from :func:`sb3_ilcr.benchmark.grid.load_grid`
    :param out: A ``.jsonl`` file to add the rows to, or a folder in which they get a new file
    :param done: More files or folders of results, which are only read
    :param save_models: A folder for each run's final model, as ``<id>.zip``
    :param workers: The number of runs at a time on this machine; by default its cores
    :param scheduler: The address of a Dask scheduler, whose workers then do the runs
    :param device: PyTorch's device
    :param commit: The commit to record; by default git is asked
    :param dry_run: Only print the runs that are left
    """
    _check_options(workers, scheduler, device)
    out = Path(out).expanduser()
    finished = {row["id"] for row in read_rows([*done, *[out] * out.exists()]) if "error" not in row}
    planner = _Planner()
    plans = {plan.id: plan for plan in map(planner.plan, runs)}
    left = [plan for run_id, plan in plans.items() if run_id not in finished]
    print(f"{len(plans)} runs: {len(plans) - len(left)} finished, {len(left)} left", flush=True)
    if dry_run:
        for plan in left:
            print(
                f"{plan.run}: "
                + (f"will fail: {plan.error.splitlines()[-1]}" if plan.error else f"{plan.run.steps} steps")
            )
        return []

    # Whatever can go wrong outside the runs should do so before they start.
    file = out if out.suffix == ".jsonl" else out / f"runs-{uuid.uuid4().hex[:8]}.jsonl"
    for folder in filter(None, [file.parent, save_models]):
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
    references = {plan.id: planner.reference(plan) for plan in left if not plan.error}
    commit = commit or current_commit()

    rows: list[Row] = []
    make_job = partial(planner.job, device=device, keep_model=save_models is not None)
    for index, result in _outcomes(left, make_job, workers or n_cores(), scheduler):
        plan, model = left[index], result.pop("model", None)
        if save_models is not None and model:
            with atomic_write(Path(save_models) / f"{plan.id}.zip") as stream:
                stream.write(model)
        row = {"format": FORMAT, "version": VERSION, "id": plan.id, "settings": plan.settings, **result}
        row |= {"reference": references.get(plan.id), "atari": is_atari(plan.run.env), "commit": commit}
        row |= {"expert_data": plan.source.names, "finished": datetime.now(timezone.utc).isoformat()}
        append_line(file, row)
        rows.append(row)
        progress = f"[{len(rows)}/{len(left)}] {plan.run}"
        if "error" in row:
            print(f"{progress} FAILED: {row['error'].splitlines()[-1]}", file=sys.stderr, flush=True)
        else:
            print(f"{progress}: score {row['score']:.1f} in {row['wall_time']['total']:.0f} s", flush=True)
    if rows:
        n_failed = sum("error" in row for row in rows)
        print(f"Wrote {file}" + (f". {n_failed} failed: their rows hold the tracebacks." if n_failed else ""))
    return rows
