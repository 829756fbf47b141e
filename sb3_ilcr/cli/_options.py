"""The options that several commands share."""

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


class _ParseColumns(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option: str | None = None) -> None:
        from sb3_ilcr.demos import parse_columns

        try:
            namespace.columns = (namespace.columns or {}) | parse_columns(values)
        except ValueError as error:
            raise argparse.ArgumentError(self, str(error)) from error


def add_columns_option(parser: argparse.ArgumentParser) -> None:
    """Add ``--columns``, which leaves in ``args.columns`` the mapping that ``Demonstrations.load`` takes, or None."""
    parser.add_argument(
        "--columns",
        nargs="+",
        action=_ParseColumns,
        metavar="ROLE=NAMES",
        help="the data's own column names or positions, as in: obs=position,speed actions=push episode=trial",
    )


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
        help="the model's VecNormalize statistics, or 'none' (default: those of its checkpoint or RL Zoo run)",
    )
    parser.add_argument("--trust-remote-code", action="store_true", help="allow a model from the Hugging Face Hub")
    parser.add_argument("--overwrite", action="store_true", help="allow replacing an existing output file")
