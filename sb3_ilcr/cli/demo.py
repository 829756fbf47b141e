"""Train ILCR on bundled demonstrations, and leave a model, a learning curve and a GIF."""

import argparse
from itertools import count
from pathlib import Path
from typing import NamedTuple


class Task(NamedTuple):
    env_id: str
    steps: int
    n_demos: int


TASKS = {
    "pong": Task("PongNoFrameskip-v4", steps=500_000, n_demos=3),
    "cartpole": Task("CartPole-v1", steps=50_000, n_demos=3),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    budgets = ", ".join(f"{task.steps:,} for {name}" for name, task in TASKS.items())
    add = parser.add_argument
    add("--task", choices=TASKS, default="pong", help="pong takes minutes and cartpole seconds (default: pong)")
    add("--steps", type=int, help=f"env steps to train for (default: {budgets})")
    add("--pretrain-steps", type=int, help="gradient steps of behavioural cloning (default: ILCR's)")
    add("--episodes", type=int, default=12, help="whole games behind each score (default: 12)")
    add("--seed", type=int, default=0, help="seed of the training run (default: 0)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to train (default: auto)")
    add("-o", "--output", type=Path, default="ilcr-demo", help="each run gets a new folder here (default: ilcr-demo)")


def run(args: argparse.Namespace) -> None:
    for name, least in (("steps", 0), ("pretrain_steps", 0), ("episodes", 1), ("seed", 0)):
        if (value := getattr(args, name)) is not None and value < least:
            raise ValueError(f"--{name.replace('_', '-')} must be at least {least}, not {value}")

    from sb3_ilcr.deployment.training import train

    task = TASKS[args.task]
    folders = (args.output.expanduser() / f"{args.task}-{number}" for number in count(1))
    print("Ctrl-C stops the training early, and keeps what was learned.")
    train(
        "bundled",
        task.env_id,
        next(folder for folder in folders if not folder.exists()),
        steps=task.steps if args.steps is None else args.steps,
        n_demos=task.n_demos,
        n_episodes=args.episodes,
        seed=args.seed,
        device=args.device,
        stop_early=True,
        hyperparams={"pretrain_steps": args.pretrain_steps},
    )
