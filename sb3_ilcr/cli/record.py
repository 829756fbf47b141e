"""Record demonstrations from a model, a function or the keyboard."""

import argparse
import os
import pkgutil
import re
import sys
from typing import Any

from sb3_ilcr.cli._options import add_env_options, key_value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("expert", help="a model's zip, an RL Zoo folder, a hub id, module:function, or 'keyboard'")
    parser.add_argument("-o", "--out", default="demos.npz", help="the file to write (default: demos.npz)")
    parser.add_argument(
        "-n", "--n-episodes", type=int, default=10, metavar="N", help="episodes, or whole Atari games (default: 10)"
    )
    add_env_options(parser, "a Gymnasium id (default: that of the RL Zoo run)")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--stochastic", action="store_true", help="sample a model's actions (default: greedy)")
    parser.add_argument(
        "--only-successes", action="store_true", help="play until N episodes end with is_success, and keep just those"
    )
    keyboard = parser.add_argument_group("at the keyboard")
    keyboard.add_argument(
        "--keys", nargs="+", type=key_value, default=[], metavar="KEY=ACTION", help="as in: left=0 up+space=3 none=1"
    )
    keyboard.add_argument("--fps", type=float, default=15, help="steps per second (default: 15)")


def run(args: argparse.Namespace) -> None:
    from sb3_ilcr.recording import Keyboard, record

    expert = args.expert
    if expert == "keyboard":
        expert = Keyboard(dict(args.keys), args.fps)
    elif re.fullmatch(r"[\w.]+:[\w.]+", expert) and not os.path.exists(expert):
        expert = _import(expert)
    record(
        expert,
        args.env,
        args.out,
        args.n_episodes,
        seed=args.seed,
        deterministic=not args.stochastic,
        only_successes=args.only_successes,
        env_kwargs=dict(args.env_kwargs),
        vec_normalize=args.vec_normalize,
        trust_remote_code=args.trust_remote_code,
        overwrite=args.overwrite,
    )


def _import(name: str) -> Any:
    # `python -m` searches the current folder, and an installed command does not.
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(re.sub(r"\.py:", ":", name))
    except AttributeError as error:
        raise ImportError(f"Cannot import {name}: {error}") from error
