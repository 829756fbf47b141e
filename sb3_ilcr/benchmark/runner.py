"""Running what is left of a grid, and writing a row as each run ends."""

import json
import os
import sys
import uuid
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import torch as th

from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.machine import current_commit, n_cores
from sb3_ilcr.benchmark.planning import Plan, Planner
from sb3_ilcr.benchmark.rows import FORMAT, VERSION, Row, append_line, read_rows
from sb3_ilcr.benchmark.workers import Job, Outcome, run_locally, run_on_dask
from sb3_ilcr.common.checks import check_count
from sb3_ilcr.common.files import atomic_write, check_writable
from sb3_ilcr.envs import is_atari


def _check_options(workers: int | None, scheduler: str | None, device: str) -> None:
    if workers is not None:
        check_count("workers", workers)
    if device != "auto" and scheduler is None:
        try:
            th.empty(0, device=device)  # SB3 would fall back to the CPU without a word
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"The device {device!r} is not available: {str(error).splitlines()[0]}") from error


def _finished(paths: Sequence[str | os.PathLike], commit: str | None) -> set[str]:
    """The ids of the runs that succeeded, at ``commit`` if one is stated."""
    return {row["id"] for row in read_rows(paths) if "error" not in row and commit in (None, row.get("commit"))}


def _outcomes(
    plans: list[Plan], make_job: Callable[[Plan], Job], workers: int, scheduler: str | None
) -> Generator[Outcome, None, None]:
    yield from ((index, {"error": plan.error}) for index, plan in enumerate(plans) if plan.error)
    indices = [index for index, plan in enumerate(plans) if not plan.error]
    if jobs := [make_job(plans[index]) for index in indices]:
        with closing(run_on_dask(jobs, scheduler) if scheduler else run_locally(jobs, workers)) as outcomes:
            yield from ((indices[position], result) for position, result in outcomes)


def _make_row(plan: Plan, result: dict[str, Any], origin: dict[str, Any]) -> Row:
    row = {"format": FORMAT, "version": VERSION, "id": plan.id, "settings": plan.settings, **result, **origin}
    if "error" not in row:
        stated = {"expert": plan.source.expert_score, "expert_unknown_because": plan.source.unknown_because}
        row["reference"] = stated | row["reference"]
    finished = datetime.now(timezone.utc).isoformat()
    return row | {"atari": is_atari(plan.run.env), "expert_data": plan.source.names, "finished": finished}


def _store(row: Row, file: Path, model: bytes | None, models: Path | None) -> None:
    """Write the row, and only then the model, which may be what fills the disk."""
    try:
        append_line(file, row)
    except OSError as error:
        print(json.dumps(row), flush=True)
        raise OSError(f"Cannot write {file}: {error}. Add the row printed above to it, and run again.") from error
    if models is not None and model is not None:
        try:
            with atomic_write(models / f"{row['id']}.zip") as stream:
                stream.write(model)
        except OSError as error:
            row["model_error"] = str(error)


def _print_progress(row: Row, progress: str) -> None:
    if "error" in row:
        print(f"{progress} FAILED: {row['error'].splitlines()[-1]}", file=sys.stderr, flush=True)
        return
    notes = [f"score {row['score']:.1f}"]
    if row["env_steps"] and row.get("pretrained_scores"):
        notes.append(f"clone {row['pretrained_score']:.1f}")
    if row["success_rate"] is not None:
        notes.append(f"success rate {row['success_rate']:.2f}")
    if row["n_cut"]:
        notes.append(f"{row['n_cut']} of {len(row['scores'])} games cut short")
    print(f"{progress}: {', '.join(notes)} in {row['wall_time']['total']:.0f} s", flush=True)
    if "model_error" in row:
        print(f"{progress}: the row is kept, but its model was NOT saved: {row['model_error']}", file=sys.stderr)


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

    A row holds ``error`` if its run failed, and ``model_error`` if only its model could not be saved.

    :param runs: The grid, from :func:`sb3_ilcr.benchmark.grid.load_grid`
    :param out: A ``.jsonl`` file to add the rows to, or a folder in which they get a new file
    :param done: More files or folders of results, which are only read
    :param save_models: A folder for each run's final model, as ``<id>.zip``. Runs in ``out`` that lack one are redone.
    :param workers: The number of runs at a time on this machine; by default its cores
    :param scheduler: The address of a Dask scheduler, whose workers then do the runs
    :param device: PyTorch's device
    :param commit: The commit to record, in place of git's. Rows of another commit then do not count as finished.
    :param dry_run: Only print the runs that are left
    """
    _check_options(workers, scheduler, device)
    out, models = Path(out).expanduser(), None if save_models is None else Path(save_models).expanduser()
    own = _finished([out] * out.exists(), commit)
    finished = _finished(done, commit) | {each for each in own if not models or (models / f"{each}.zip").exists()}
    planner = Planner()
    plans = {plan.id: plan for plan in map(planner.plan, runs)}
    left = [plan for run_id, plan in plans.items() if run_id not in finished]
    print(f"{len(plans)} runs: {len(plans) - len(left)} finished, {len(left)} left", flush=True)
    if dry_run:
        for plan in left:
            outlook = f"will fail: {plan.error.splitlines()[-1]}" if plan.error else f"{plan.settings['steps']} steps"
            print(f"{plan.run}: {outlook}")
    if dry_run or not left:
        return []

    file = out if out.suffix == ".jsonl" else out / f"runs-{uuid.uuid4().hex[:8]}.jsonl"
    check_writable(file)
    if models is not None:
        check_writable(models / f"{left[0].id}.zip")
    origin = {"commit": commit or current_commit(), "commit_stated": commit is not None}

    rows: list[Row] = []
    make_job = partial(planner.job, device=device, keep_model=models is not None)
    with closing(_outcomes(left, make_job, workers or n_cores(), scheduler)) as outcomes:
        for index, result in outcomes:
            model = result.pop("model", None)
            rows.append(_make_row(left[index], result, origin))
            _store(rows[-1], file, model, models)
            _print_progress(rows[-1], f"[{len(rows)}/{len(left)}] {left[index].run}")
    n_failed = sum("error" in row for row in rows)
    print(f"Wrote {file}" + (f". {n_failed} failed: their rows hold the tracebacks." if n_failed else ""))
    return rows
