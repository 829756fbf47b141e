"""What all readers share: the size limit, the order of names and optional libraries."""

import math
import re
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

MAX_BYTES = 8 * 2**30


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
        if self.spent > self.max_bytes:
            raise ValueError(
                f"{where}: this brings the data to {self.spent:,} bytes, over the limit of {self.max_bytes:,}. "
                "Use fewer demonstrations, or raise the limit with Demonstrations.load(source, max_bytes=...)."
            )


def natural_order(name: str) -> list[str | int]:
    """A sorting key under which ``demo_2`` comes before ``demo_10``."""
    return [int(piece) if number % 2 else piece for number, piece in enumerate(re.split(r"([0-9]+)", name))]


def require(module: str, package: str, where: str) -> ModuleType:
    """Import a format's own library, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{where}: this format needs {module} ({error}). Run: pip install {package}") from error
