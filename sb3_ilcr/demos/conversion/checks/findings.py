"""What the comparisons take and give."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

ON_PURPOSE = "To use the data as it is, pass Demonstrations.load(source).without_env()."


class Steps(NamedTuple):
    """The start of an episode: where it came from, its single raw frames, and its actions."""

    source: str
    obs: np.ndarray
    actions: np.ndarray


@dataclass
class Findings:
    """
    What is known of data that was not refused, as phrases.

    :param checked: What agrees with the env
    :param unchecked: What could not be settled
    :param doubts: What disagrees with the env for no known cause
    """

    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def add(self, topic: str, checked: bool) -> None:
        (self.checked if checked else self.unchecked).append(topic)


def spread(count: int, limit: int) -> np.ndarray:
    """At most ``limit`` indices, spread evenly over ``count``."""
    return np.linspace(0, count - 1, min(limit, count)).astype(int)
