"""
The ``sb3-ilcr`` command.

Each module of this package is a subcommand. Its docstring is its help, and it has ``add_arguments(parser)`` and
``run(args)``. Heavy imports belong inside ``run``, so that ``--help`` answers at once.
"""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from sb3_ilcr import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-ilcr", description="Learn a policy from a few demonstrations.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for _, name, _ in pkgutil.iter_modules(__path__):
        if not name.startswith("_"):
            module = import_module(f"{__name__}.{name}")
            command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """
    Run a subcommand and return its exit status.

    :param argv: The arguments; by default those of the process
    """
    args = _parser().parse_args(argv)
    if ":" in (getattr(args, "env", None) or "") and os.getcwd() not in sys.path:
        sys.path.append(
            os.getcwd()
        )  # For `module:Name-v0`. `python -m` searches it, and an installed command does not.
    try:
        return args.run(args) or 0
    except (ValueError, OSError, ImportError) as error:
        print(f"sb3-ilcr {args.command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"sb3-ilcr {args.command}: interrupted", file=sys.stderr)
        return 130
