"""Train a policy on your own demonstrations, with or without a simulator, and say how well it does."""

import argparse
from typing import Any

from sb3_ilcr.cli._options import add_columns_option, key_value

_SPACES = "discrete:N, multidiscrete:N,N,..., multibinary:N or box:LOW,...:HIGH,..."


def space(text: str) -> Any:
    """Parse a space. A Box has a lower and an upper bound for each dimension."""
    import numpy as np
    from gymnasium import spaces

    kind, *fields = text.lower().split(":")
    try:
        match kind, [np.array(field.split(","), np.float32 if kind == "box" else int) for field in fields]:
            case "discrete" | "multibinary", [size] if len(size) == 1:
                return (spaces.Discrete if kind == "discrete" else spaces.MultiBinary)(int(size[0]))
            case "multidiscrete", [sizes]:
                return spaces.MultiDiscrete(sizes)
            case "box", [low, high]:
                return spaces.Box(low, high)
    except (ValueError, AssertionError):
        pass
    raise argparse.ArgumentTypeError(f"expected {_SPACES}, not {text!r}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="DATA", help="demonstrations in any format, or 'bundled'")
    add("--env", metavar="ID", help="a Gymnasium id (default: none, which clones without a simulator)")
    add("-o", "--out", default="run", metavar="DIR", help="the run's folder; an interrupted run goes on (default: run)")
    add("--algo", choices=("ilcr", "bc", "gail", "dril", "sqil"), help="(default: ilcr, or bc with no env)")
    add("--steps", type=int, help="env steps (default: 500,000 on images and 200,000 on vectors)")
    add("--pretrain-steps", type=int, help="gradient steps of cloning (default: the algorithm's)")
    add("--episodes", type=int, default=24, help="episodes behind each score (default: 24)")
    add("--overwrite", action="store_true", help="start again, and replace the folder's earlier run")

    data = parser.add_argument_group("the data")
    add_columns_option(data)  # type: ignore[arg-type]
    add = data.add_argument
    add("--n-demos", type=int, metavar="N", help="read only the first N demonstrations")
    add("--held-out", type=float, metavar="N", help="a share or number of episodes (default: 0.1, from 5 episodes on)")
    add("--frame-stack", type=int, metavar="N", help="frames in an observation (default: 4 on Atari, otherwise 1)")
    add("--action-space", type=space, metavar="SPACE", help=f"with no env: {_SPACES} (default: from the data)")
    add("--observation-space", type=space, metavar="SPACE", help="likewise")

    add = parser.add_argument_group("training").add_argument
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend", "type": key_value, "metavar": "KEY=VALUE"}
    add("--env-kwargs", default=[], help="arguments for gym.make", **pairs)
    add("--hyperparams", default=[], help="arguments for the algorithm", **pairs)
    add("--n-envs", type=int, default=8, metavar="N", help="copies of the env (default: 8)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to train (default: auto)")


def run(args: argparse.Namespace) -> None:
    from sb3_ilcr.deployment.training import train

    pretraining = {} if args.pretrain_steps is None else {"pretrain_steps": args.pretrain_steps}
    train(
        # A list would make the one file a single demonstration, however many it holds.
        args.data if len(args.data) > 1 else args.data[0],
        args.env,
        args.out,
        algo=args.algo,
        steps=args.steps,
        n_demos=args.n_demos,
        columns=args.columns,
        held_out=args.held_out,
        env_kwargs=dict(args.env_kwargs),
        n_envs=args.n_envs,
        n_stack=args.frame_stack,
        observation_space=args.observation_space,
        action_space=args.action_space,
        n_episodes=args.episodes,
        seed=args.seed,
        device=args.device,
        overwrite=args.overwrite,
        hyperparams=dict(args.hyperparams) | pretraining,
    )
