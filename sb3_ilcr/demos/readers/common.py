"""What all readers share: the settings of a load, the size limit, the order of names and optional libraries."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from sb3_ilcr.demos.readers.columns import Choices

MAX_BYTES = 8 * 2**30


class NoRecordingError(ValueError):
    """The data is whole, but nothing in it is known to be observations and actions."""


class OutOfMemoryError(MemoryError, ValueError):
    """The data is within the size limit, but the machine cannot hold it."""


class Budget:
    """
    Counts the bytes that files declare, so that too many are refused before they are allocated.

    :param max_bytes: The limit
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.spent = 0

    def spend(self, shape: Sequence[int], dtype: Any, where: str) -> None:
        """Account for an array that is about to be read."""
        self.spent += abs(math.prod(map(int, shape))) * np.dtype(dtype).itemsize
        self.check(0, where)

    def check(self, n_bytes: int, where: str) -> None:
        """Make sure that there is room for bytes that are needed only while a file is read."""
        if (total := self.spent + n_bytes) > self.max_bytes:
            raise ValueError(
                f"{where}: this brings the data to {total:,} bytes, over the limit of {self.max_bytes:,}. "
                "Use fewer demonstrations, or raise the limit with Demonstrations.load(source, max_bytes=...)."
            )


@dataclass
class Reading:
    """
    The settings of one load, and what it has found so far.

    :param budget: The size limit
    :param choices: The user's ``columns``
    :param env: Anything with the env's spaces as attributes, or None
    :param partial: Whether only the first demonstrations are wanted, so that arrays are best read in pieces
    :param notes: How the data was read, as an ordered set of sentences
    :param orders: For vectors whose columns have worded names, the order of those in the first file
    """

    budget: Budget
    choices: Choices = field(default_factory=dict)
    env: Any = None
    partial: bool = False
    notes: dict[str, None] = field(default_factory=dict)
    orders: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    @property
    def observation_space(self) -> Any:
        return getattr(self.env, "observation_space", None)

    @property
    def action_space(self) -> Any:
        return getattr(self.env, "action_space", None)

    def note(self, sentence: str) -> None:
        """Keep a sentence for ``Demonstrations.notes``."""
        self.notes[sentence] = None

    def warn(self, sentence: str) -> None:
        """Note something that was left out or is in doubt, and say it at once."""
        if sentence not in self.notes:
            warnings.warn(sentence, stacklevel=2)
        self.note(sentence)


def listed(names: Sequence[Any], limit: int = 12) -> str:
    """Names for a message."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def natural_order(name: str) -> list[str | int]:
    """A sorting key under which ``demo_2`` comes before ``demo_10``."""
    return [int(piece) if number % 2 else piece for number, piece in enumerate(re.split(r"([0-9]+)", name))]


def require(module: str, package: str, where: str) -> ModuleType:
    """Import a format's own library, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{where}: this format needs {module} ({error}). Run: pip install {package}") from error
