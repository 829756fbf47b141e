"""Draw figures and tables from benchmark results."""

import argparse
import math


def _expert_score(text: str) -> tuple[str, float]:
    env, _, score = text.rpartition("=")
    try:
        if env and math.isfinite(float(score)):
            return env, float(score)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like CartPole-v1=500")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="*", default=["results"], help="folders or .jsonl files (default: results)")
    parser.add_argument("--out", default="report", help="folder for the figures and tables (default: report)")
    parser.add_argument("--algos", nargs="+", default=[], metavar="NAME", help="show only these, in this order")
    parser.add_argument("--envs", nargs="+", default=[], metavar="ID", help="show only these, in this order")
    parser.add_argument("--n-demos", nargs="+", default=[], type=int, metavar="N", help="show only these")
    parser.add_argument(
        "--expert-score",
        action="append",
        default=[],
        type=_expert_score,
        metavar="ID=SCORE",
        help="the expert's score on an env, for demonstrations without true rewards; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    from sb3_ilcr.benchmark.report import write_report
    from sb3_ilcr.benchmark.rows import read_rows

    print(write_report(read_rows(args.results), args.out, args.algos, args.envs, args.n_demos, dict(args.expert_score)))
    print(f"Wrote scores.md, scores.png and curves.png in {args.out}")
