"""Refusing numbers that are out of range."""

from math import inf
from numbers import Real
from typing import Any


class NotFiniteError(FloatingPointError, ValueError):
    """An observation, reward, loss or action is NaN or infinite. As a ``ValueError``, it makes RL Zoo prune a trial."""


def check_number(name: str, value: Any, low: float = 0, high: float = inf, whole: bool = False) -> Any:
    """Return ``value``, as an int if it must be whole, or raise a ``ValueError`` that gives the range."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high or (whole and value % 1 != 0):
        limits = f"of at least {low}" if high == inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}")
    return int(value) if whole else value


def check_count(name: str, value: Any, low: int = 1) -> int:
    """:func:`check_number` for a whole number of things."""
    return check_number(name, value, low, whole=True)
