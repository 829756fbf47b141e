"""Grouping result rows into cells: the seeds of one method on one env with one number of demonstrations."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import stats

from sb3_ilcr.benchmark.rows import Row, digest

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass
class Cell:
    """Runs that differ only in their seed. A reference score that is unknown is None."""

    label: str
    env: str
    n_demos: int
    rows: list[Row]
    random: float | None
    expert: float | None

    @property
    def atari(self) -> bool:
        """Whether the env is an Atari game."""
        return bool(self.rows[0].get("atari"))

    @property
    def scores(self) -> np.ndarray:
        """Each run's mean over its evaluation games."""
        return np.array([np.mean(row["scores"]) for row in self.rows])

    @property
    def pretrained_scores(self) -> np.ndarray:
        """The same for the policy before its first env step, of the runs that evaluated it."""
        return np.array([np.mean(row["pretrained_scores"]) for row in self.rows if row.get("pretrained_scores")])

    @property
    def normalised(self) -> np.ndarray | None:
        """The scores on a scale from random play (0) to the expert (1), if there is such a scale."""
        if self.random is None or self.expert is None or self.expert == self.random:
            return None
        return (self.scores - self.random) / (self.expert - self.random)


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group ``items`` by ``key``, in the order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def sections(cells: list[Cell]) -> list[list[Cell]]:
    """The cells that belong side by side: those of one number of demonstrations, with Atari games first and apart."""
    groups = group(cells, lambda cell: (not cell.atari, cell.n_demos))
    return [groups[key] for key in sorted(groups)]


def _flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _labelled(rows: list[Row]) -> Iterable[tuple[str, Row]]:
    """Label the rows of one name on one env. Where their settings differ, so do the labels, which say how."""
    flat = [_flatten(row["settings"]) for row in rows]
    # More demonstrations are other data by nature; only other data at the same count is another experiment.
    data_differs = len({(each["n_demos"], each["data"]) for each in flat}) > len({each["n_demos"] for each in flat})
    ignored = {"seed", "n_demos", "eval_pretrained", *([] if data_differs else ["data"])}
    keys = [key for key in sorted(set().union(*flat) - ignored) if len({repr(each.get(key)) for each in flat}) > 1]
    for row, settings in zip(rows, flat, strict=True):
        detail = ", ".join(f"{key.rpartition('.')[2]}={settings.get(key)}" for key in keys)
        detail = detail if len(detail) <= 48 else f"settings {digest(detail)[:6]}"
        yield settings["name"] + (f" ({detail})" if detail else ""), row


def make_cells(rows: list[Row], expert_scores: dict[str, float] | None = None) -> list[Cell]:
    """
    Group the successful runs, sorted by env and label. Runs with different settings are never pooled.

    :param rows: Results, oldest first
    :param expert_scores: Experts' scores by env id, to use in place of the rows' own
    """
    finished = (row for row in rows if "error" not in row)
    cells = []
    for (env, _), named in group(finished, lambda row: (row["settings"]["env"], row["settings"]["name"])).items():
        labelled = group(_labelled(named), lambda pair: (pair[0], pair[1]["settings"]["n_demos"]))
        for (label, n_demos), pairs in labelled.items():
            by_seed = {row["settings"]["seed"]: row for _, row in pairs}
            reference = pairs[-1][1]["reference"]
            expert = (expert_scores or {}).get(env, reference["expert"])
            cells.append(Cell(label, env, n_demos, [by_seed[s] for s in sorted(by_seed)], reference["random"], expert))
    return sorted(cells, key=lambda cell: (cell.env, cell.label, cell.n_demos))


def _pooled_mean(samples: Sequence[np.ndarray], trim: float) -> np.ndarray:
    """The trimmed mean over the last axis of all ``samples``, in which each env weighs the same whatever its seeds."""
    sizes = [sample.shape[-1] for sample in samples]
    common = min(math.lcm(*sizes), 12 * max(sizes))
    stretched = [np.sort(sample)[..., np.arange(common) * sample.shape[-1] // common] for sample in samples]
    return stats.trim_mean(np.concatenate(stretched, axis=-1), trim, axis=-1)


def estimate(samples: Sequence[np.ndarray], trim: float = 0.25) -> tuple[float, tuple[float, float] | None]:
    """
    The interquartile mean, with a 95% bootstrap interval that resamples seeds within each env (Agarwal et al. 2021).

    :param samples: For each env, one score per seed. With a single seed on any env there is no interval.
    :param trim: The share cut from each end; 0 gives the mean
    """
    value = float(_pooled_mean(samples, trim))
    if min(map(len, samples)) < 2:
        return value, None
    low, high = stats.bootstrap(
        samples,
        lambda *resamples, axis: _pooled_mean(resamples, trim),
        n_resamples=2000,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return value, (float(low), float(high))
