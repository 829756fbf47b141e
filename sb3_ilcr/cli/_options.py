"""The options that ``record`` and ``inspect`` share."""

import argparse
import ast
import re
from typing import Any


def key_value(text: str) -> tuple[str, Any]:
    """Parse ``key=value``, or RL Zoo's ``key:value``. A value that is no Python literal is text."""
    match = re.fullmatch(r"([^=:]+)[=:](.+)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    key, value = match.groups()
    try:
        # As text, "false" would count as true.
        return key, ast.literal_eval(value.title() if value in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return key, value


def add_env_options(parser: argparse.ArgumentParser, env_help: str) -> None:
    """Add the options that say how to build an env, and ``--overwrite``."""
    parser.add_argument("--env", metavar="ID", help=env_help)
    parser.add_argument(
        "--env-kwargs", nargs="+", type=key_value, default=[], metavar="KEY=VALUE", help="arguments for gym.make"
    )
    parser.add_argument(
        "--vec-normalize",
        type=lambda text: False if text == "none" else text,
        metavar="FILE",
        help="the model's VecNormalize statistics, or 'none' (default: those of its RL Zoo run)",
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="allow a model from the Hugging Face Hub")
    parser.add_argument("--overwrite", action="store_true", help="allow replacing an existing output file")
