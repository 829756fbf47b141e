"""Train and score a grid of algorithms, envs, numbers of demonstrations and seeds."""

import argparse

from sb3_ilcr.cli._options import add_columns_option

_GRID_KEYS = (
    *("algos", "envs", "n_demos", "seeds", "steps", "subsample"),
    *("expert_data", "columns", "fresh_demos", "n_envs", "eval_episodes", "eval_pretrained"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("grid", nargs="?", help="a YAML file that describes the grid")
    switch = argparse.BooleanOptionalAction
    grid = parser.add_argument_group("the grid", "Each of these replaces the file's value everywhere.")
    grid.add_argument(
        "--algos", nargs="+", metavar="NAME", help="ilcr, paper-form, bc, mse, gail, dril, sqil, constant or a variant"
    )
    grid.add_argument("--envs", nargs="+", metavar="ID", help="Gymnasium ids")
    grid.add_argument("--n-demos", nargs="+", type=int, metavar="N", help="numbers of demonstrations (default: 3)")
    grid.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="(default: 0)")
    grid.add_argument("--steps", type=float, metavar="N", help="env steps (default: the algorithm's own)")
    grid.add_argument("--subsample", type=int, metavar="K", help="keep every Kth expert step (default: 1)")
    grid.add_argument("--expert-data", nargs="+", metavar="PATH", help="your demonstrations (default: bundled)")
    add_columns_option(parser)
    grid.add_argument("--fresh-demos", action=switch, help="give each seed other demonstrations (default: no)")
    grid.add_argument("--n-envs", type=int, metavar="N", help="copies of the env in training (default: 8)")
    grid.add_argument("--eval-episodes", type=int, metavar="N", help="games in a run's score (default: 24)")
    grid.add_argument("--eval-pretrained", action=switch, help="score each run's own clone too (default: yes)")

    running = parser.add_argument_group("running it")
    running.add_argument("--out", default="results", help="a folder or .jsonl file for the rows (default: results)")
    running.add_argument("--done", nargs="+", default=[], metavar="PATH", help="more results whose runs are skipped")
    running.add_argument("--save-models", metavar="FOLDER", help="keep each run's final model here")
    where = running.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="runs at a time on this machine (default: its cores)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    running.add_argument("--device", default="auto", help="PyTorch's device (default: auto)")
    running.add_argument("--commit", help="the commit to record, whose rows alone count as done (default: git's)")
    running.add_argument("--dry-run", action="store_true", help="list the runs that are left, and train nothing")


def run(args: argparse.Namespace) -> int:
    from sb3_ilcr.benchmark.grid import load_grid

    overrides = {key: getattr(args, key) for key in _GRID_KEYS if getattr(args, key) is not None}
    if len(overrides.get("expert_data", ())) == 1:
        # A list would make the one file a single demonstration, however many episodes it holds.
        overrides["expert_data"] = args.expert_data[0]
    runs = load_grid(args.grid, **overrides)

    from sb3_ilcr.benchmark.runner import run_grid

    options = ("done", "save_models", "workers", "scheduler", "device", "commit", "dry_run")
    rows = run_grid(runs, args.out, **{key: getattr(args, key) for key in options})
    return int(any("error" in row or "model_error" in row for row in rows))
