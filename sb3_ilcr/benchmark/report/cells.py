"""Grouping result rows into cells: the seeds of one method on one env with one number of demonstrations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from sb3_ilcr.benchmark.report.labels import label_rows
from sb3_ilcr.benchmark.rows import Row, group


def short_name(env_id: str) -> str:
    """An env's id without the suffix that every Atari game has, or the prefix of the package's own tasks."""
    return env_id.removesuffix("NoFrameskip-v4").removeprefix("sb3_ilcr.benchmark.tasks:ilcr/")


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
    def expert_success_rate(self) -> float | None:
        """That of the demonstrator, if there is one."""
        return self.rows[0]["reference"].get("expert_success_rate")

    @property
    def unscaled_because(self) -> str | None:
        """Why there is no scale from random play to the expert, if there is none."""
        if self.random is None or self.expert is None:
            return self.rows[0].get("reference", {}).get("expert_unknown_because") or "the expert's score is unknown"
        return "the expert's score is not above random play's" if self.expert <= self.random else None

    @property
    def normalised(self) -> np.ndarray | None:
        """The scores on a scale from random play (0) to the expert (1), if there is such a scale."""
        return self.sample("normalised")

    def sample(self, measure: str, stage: str = "final") -> np.ndarray | None:
        """
        One number for each run that has it, or None if no run does.

        :param measure: "score", "normalised" or "success"
        :param stage: "final", "clone", or "gain" for their difference. A run with no env steps has only the first.
        """
        key = "success_rate" if measure == "success" else "scores"
        fields = {"final": [key], "clone": [f"pretrained_{key}"], "gain": [key, f"pretrained_{key}"]}[stage]
        rows = [row for row in self.rows if stage == "final" or row.get("env_steps") != 0]
        rows = [row for row in rows if all(row.get(field) is not None for field in fields)]
        values = np.array([[np.mean(row[field]) for row in rows] for field in fields])
        if not rows or (measure == "normalised" and self.unscaled_because):
            return None
        if measure == "normalised":
            assert self.random is not None and self.expert is not None
            values = (values - self.random) / (self.expert - self.random)
        return values[0] - values[1] if stage == "gain" else values[0]


def sections(cells: list[Cell]) -> list[list[Cell]]:
    """The cells that belong side by side: those of one number of demonstrations, with Atari games first and apart."""
    groups = group(cells, lambda cell: (not cell.atari, cell.n_demos))
    return [groups[key] for key in sorted(groups)]


def make_cells(rows: list[Row], expert_scores: dict[str, float] | None = None) -> list[Cell]:
    """
    Group the successful runs, sorted by env and label. Runs with different settings are never pooled.

    :param rows: Results, oldest first
    :param expert_scores: Experts' scores by env id, to use in place of the rows' own
    """
    finished = (row for row in rows if "error" not in row)
    cells = []
    for env, played in group(finished, lambda row: row["settings"]["env"]).items():
        labelled = zip(label_rows(played), played, strict=True)
        for (label, n_demos), pairs in group(labelled, lambda pair: (pair[0], pair[1]["settings"]["n_demos"])).items():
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
