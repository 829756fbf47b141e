"""The report's Markdown tables."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from sb3_ilcr.benchmark.cells import Cell, estimate, group, sections
from sb3_ilcr.benchmark.figures import short_name
from sb3_ilcr.benchmark.rows import Row

_MISSING = "-"
_KEY = (
    "Normalised scores run from random play (0) to the expert (1). Each is the interquartile mean (IQM) over seeds, "
    "with a 95% bootstrap interval where there are at least two, and n is the number of seeds. "
    "Raw scores are the mean ± the standard deviation over seeds."
)


def _escape(text: str) -> str:
    """Keep a name from a user's file from being read as Markdown or HTML."""
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _estimate(cells: Sequence[Cell | None], trim: float = 0.25) -> str:
    samples = [scores for cell in cells if cell is not None and (scores := cell.normalised) is not None]
    if len(samples) < len(cells):
        return _MISSING
    value, interval = estimate(samples, trim)
    text = f"{value:.2f}" + (f" [{interval[0]:.2f}, {interval[1]:.2f}]" if interval else "")
    return text + (f" (n={len(samples[0])})" if len(cells) == 1 else "")


def _raw(scores: np.ndarray) -> str:
    spread = f" ± {scores.std(ddof=1):.1f}" if len(scores) > 1 else ""
    return f"{scores.mean():.1f}{spread} (n={len(scores)})" if len(scores) else _MISSING


def _section(cells: list[Cell], labels: list[str]) -> list[str]:
    by_env = group(cells, lambda cell: cell.env)
    found = {(cell.label, cell.env): cell for cell in cells}
    lines = {_escape(label): [found.get((label, env)) for env in by_env] for label in labels}
    lines = {label: line for label, line in lines.items() if any(line)}
    names = [_escape(short_name(env)) for env in by_env]
    overall = {"IQM": 0.25, "Mean": 0.0} if len(by_env) > 1 else {}
    normalised = [
        [label, *(_estimate([cell]) for cell in line), *(_estimate(line, trim) for trim in overall.values())]
        for label, line in lines.items()
    ]
    raw = []
    for label, line in lines.items():
        raw.append([label, *(_raw(cell.scores) if cell else _MISSING for cell in line)])
        pretrained = [_raw(cell.pretrained_scores) if cell else _MISSING for cell in line]
        if set(pretrained) != {_MISSING}:
            raw.append([f"{label}, pre-trained only", *pretrained])
    for name in ("expert", "random"):
        scores = [sorted({getattr(cell, name) for cell in column} - {None}) for column in by_env.values()]
        raw.append([f"*{name}*", *(" or ".join(f"{score:.1f}" for score in each) or _MISSING for each in scores)])
    return [_table(["Normalised", *names, *overall], normalised), _table(["Raw score", *names], raw)]


def _failures(rows: list[Row]) -> list[str]:
    """The runs that failed, unless they have since succeeded."""
    attempts = group(rows, lambda row: tuple(str(row["settings"][key]) for key in ("name", "env", "n_demos", "seed")))
    failed = [[*run, each[-1]["error"].splitlines()[-1]] for run, each in attempts.items() if "error" in each[-1]]
    table = _table(["Name", "Env", "Demonstrations", "Seed", "Error"], (list(map(_escape, line)) for line in failed))
    return ["## Failed runs", table] if failed else []


def markdown(cells: list[Cell], labels: list[str], rows: list[Row]) -> str:
    """
    Normalised and raw scores for each number of demonstrations, with Atari games apart from other envs.

    :param cells: The successful runs
    :param labels: The order of the lines
    :param rows: All runs, for a list of the failures
    """
    parts = [_KEY]
    for section in sections(cells):
        n_demos = section[0].n_demos
        parts += [f"## {'Atari, ' * section[0].atari}{n_demos} demonstration{'s' * (n_demos > 1)}"]
        parts += _section(section, labels)
    if unscaled := sorted({_escape(cell.env) for cell in cells if cell.normalised is None}):
        parts.append(
            f"The expert's score is unknown, or equals random play's, on {', '.join(unscaled)}. "
            "State it with `--expert-score`."
        )
    return "\n\n".join(parts + _failures(rows)) + "\n"
