"""Play a saved model, and say how well it does beside the demonstrator."""

import argparse

from sb3_ilcr.cli._options import add_columns_option, add_env_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model's zip, the folder of `train`, an RL Zoo folder or a hub id")
    add_env_options(parser, "a Gymnasium id (default: that of the RL Zoo run)")
    add("-n", "--episodes", type=int, default=24, metavar="N", help="episodes, or whole Atari games (default: 24)")
    add("--seed", type=int, help="the first episode's seed (default: that of `train` and the benchmark)")
    add("--data", nargs="+", metavar="FILE", help="demonstrations to compare with, or 'bundled'")
    add_columns_option(parser)
    add("--json", metavar="FILE", help="also write every episode's numbers to this file")


def run(args: argparse.Namespace) -> None:
    import json
    from contextlib import closing
    from pathlib import Path

    from sb3_ilcr.buffers import ExpertBuffer
    from sb3_ilcr.common.checks import check_count
    from sb3_ilcr.common.files import atomic_write
    from sb3_ilcr.demos.live_env import describe_env
    from sb3_ilcr.deployment.training import read_demonstrations
    from sb3_ilcr.deployment.verdict import Judge, demonstrator_row
    from sb3_ilcr.evaluation import EVALUATION_SEED
    from sb3_ilcr.loading import load_model
    from sb3_ilcr.recording.models import load_with_env
    from sb3_ilcr.recording.outputs import check_output
    from sb3_ilcr.zoo.experts import find_run

    n_episodes, env_kwargs = check_count("--episodes", args.episodes), dict(args.env_kwargs)
    seed = EVALUATION_SEED if args.seed is None else check_count("--seed", args.seed, low=0)
    output = args.json and check_output(args.json, args.overwrite)
    source = final if (final := Path(args.model, "model.zip")).is_file() else args.model
    if args.env is None and args.data and Path(source).is_file() and (model := load_model(source)).env is not None:
        env, judge = model.env, Judge(None)  # A clone that never had a simulator
    else:
        path, model, env = load_with_env(source, args.env, env_kwargs, args.vec_normalize, args.trust_remote_code)
        # From an id, the episodes are played side by side.
        by_id = args.vec_normalize is None and find_run(path) is None
        judge = Judge(args.env, n_episodes, seed, env_kwargs) if by_id else Judge(env, n_episodes, seed)
    with closing(env):
        rows = []
        if args.data:
            data = args.data if len(args.data) > 1 else args.data[0]
            demos = read_demonstrations(data, describe_env(env), None, args.columns or getattr(model, "columns", None))
            judge.demonstrated = judge.tested = ExpertBuffer(demos, env)
            rows.append(demonstrator_row(demos, args.env, env_kwargs))
        rows.append(judge.row(path.stem if judge.env else Path(source).stem, model))
    print(judge.report(rows, model.action_space, "these demonstrations"))
    if output:
        with atomic_write(output) as file:
            file.write(json.dumps([row._asdict() for row in rows]).encode())
