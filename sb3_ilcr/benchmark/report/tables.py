"""The report's Markdown tables."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from sb3_ilcr.benchmark.report.cells import Cell, estimate, sections, short_name
from sb3_ilcr.benchmark.rows import Row, group

_MISSING = "-"
_KEY = (
    "Normalised scores run from random play (0) to the expert (1). Each is the interquartile mean (IQM) over seeds, "
    "with a 95% bootstrap interval where there are at least two, and n is the number of seeds. "
    "The capped mean limits each env's mean to between 0 and 1. "
    "Raw scores and success rates are the mean ± the standard deviation over seeds. "
    "A run's clone is its own policy before its first env step, and its gain is its final result less its clone's."
)
#: The libraries whose versions can change a result
_LIBRARIES = ("stable_baselines3", "torch", "gymnasium")

#: A method's cell on each env
_Line = list[Cell | None]
#: A cell's numbers, one for each seed
_Samples = list[np.ndarray | None]


def _escape(text: str) -> str:
    """Keep a name from a user's file from being read as Markdown or HTML."""
    return re.sub(r"[\\`*|<>\[\]$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _iqm(samples: Sequence[np.ndarray], sign: str, trim: float = 0.25) -> str:
    value, interval = estimate(samples, trim)
    return f"{value:{sign}.2f}" + (f" [{interval[0]:.2f}, {interval[1]:.2f}]" if interval else "")


def _capped_mean(samples: Sequence[np.ndarray]) -> float:
    return float(np.mean([np.clip(sample.mean(), 0, 1) for sample in samples]))


def _normalised(samples: _Samples, sign: str) -> list[str]:
    """One entry for each env and, if there are several, the three overall ones."""
    entries = [_MISSING if each is None else f"{_iqm([each], sign)} (n={len(each)})" for each in samples]
    known = [each for each in samples if each is not None]
    if len(samples) == 1:
        return entries
    if len(known) < len(samples):
        return [*entries, *[_MISSING] * 3]
    return [*entries, _iqm(known, sign), _iqm(known, sign, trim=0), _MISSING if sign else f"{_capped_mean(known):.2f}"]


def _means(samples: _Samples, sign: str, digits: int) -> list[str]:
    def entry(values: np.ndarray) -> str:
        spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
        return f"{values.mean():{sign}.{digits}f}{spread} (n={len(values)})"

    return [_MISSING if each is None else entry(each) for each in samples]


def _body(lines: dict[str, _Line], measure: str, entries: Callable[[_Samples, str], list[str]]) -> list[list[str]]:
    """For each method, a line of its final results and, where it has them, one of its clone's and one of its gains."""
    body = []
    for label, line in lines.items():
        for stage, suffix, sign in (("final", "", ""), ("clone", ", clone", ""), ("gain", ", gain", "+")):
            samples = [cell.sample(measure, stage) if cell else None for cell in line]
            if stage == "final" or any(each is not None for each in samples):
                body.append([label + suffix, *entries(samples, sign)])
    return body


def _reference(name: str, attribute: str, columns: Iterable[list[Cell]], digits: int) -> list[str]:
    values = [sorted({getattr(cell, attribute) for cell in column} - {None}) for column in columns]
    return [f"*{name}*", *(" or ".join(f"{value:.{digits}f}" for value in each) or _MISSING for each in values)]


def _section(cells: list[Cell], labels: list[str]) -> list[str]:
    by_env = group(cells, lambda cell: cell.env)
    found = {(cell.label, cell.env): cell for cell in cells}
    lines = {_escape(label): [found.get((label, env)) for env in by_env] for label in labels}
    lines = {label: line for label, line in lines.items() if any(line)}
    names = [_escape(short_name(env)) for env in by_env]
    overall = ["IQM", "Mean", "Capped mean"] if len(by_env) > 1 else []
    raw = _body(lines, "score", partial(_means, digits=1))
    raw += [_reference(name, name, by_env.values(), 1) for name in ("expert", "random")]
    tables = [_table(["Normalised", *names, *overall], _body(lines, "normalised", _normalised))]
    tables.append(_table(["Raw score", *names], raw))
    if any(cell.sample("success") is not None for cell in cells):
        rates = _body(lines, "success", partial(_means, digits=2))
        expert = _reference("expert", "expert_success_rate", by_env.values(), 2)
        tables.insert(0, _table(["Success rate", *names], [*rates, expert]))
    return tables


def _unscaled(cells: list[Cell]) -> list[str]:
    reasons = {(_escape(cell.env), _escape(cell.unscaled_because)) for cell in cells if cell.unscaled_because}
    notes = [f"There is no normalised score on {env}, since {reason}." for env, reason in sorted(reasons)]
    return [" ".join([*notes, "State the expert's true score with `--expert-score`."])] if notes else []


def _cuts(cells: list[Cell]) -> list[str]:
    lines = [
        [_escape(cell.label), _escape(cell.env), str(cell.n_demos), f"{n_cut} of {n_games}"]
        for cell in cells
        if (n_cut := sum(row.get("n_cut", 0) for row in cell.rows))
        and (n_games := sum(len(row["scores"]) for row in cell.rows))
    ]
    note = "These games were stopped before their end, and count with the score that they had by then."
    return ["## Games cut short", note, _table(["Name", "Env", "Demonstrations", "Games"], lines)] if lines else []


def _origin(row: Row) -> tuple[str, str]:
    code = row["settings"].get("code") or f"commit {row.get('commit')}"
    versions = row.get("versions", {})
    return code, ", ".join(f"{name} {versions[name]}" for name in _LIBRARIES if name in versions)


def _origins(cells: list[Cell]) -> list[str]:
    """Which runs came from which code, unless all came from the same."""
    origins = group(((cell, row) for cell in cells for row in cell.rows), lambda pair: _origin(pair[1]))
    lines = []
    for (code, versions), pairs in origins.items():
        commits = {str(row.get("commit")) for _, row in pairs}
        names, envs = {cell.label for cell, _ in pairs}, {short_name(cell.env) for cell, _ in pairs}
        lists = (", ".join(sorted(each)) for each in (commits, names, envs))
        lines.append(list(map(_escape, [code, versions, *lists, str(len(pairs))])))
    table = _table(["Code", "Libraries", "Commits", "Names", "Envs", "Runs"], lines)
    return ["## The runs come from different code", table] if len(lines) > 1 else []


def _failures(rows: list[Row]) -> list[str]:
    """The runs that failed, unless they have since succeeded."""
    attempts = group(rows, lambda row: tuple(str(row["settings"][key]) for key in ("name", "env", "n_demos", "seed")))
    failed = [[*run, each[-1]["error"].splitlines()[-1]] for run, each in attempts.items() if "error" in each[-1]]
    table = _table(["Name", "Env", "Demonstrations", "Seed", "Error"], (list(map(_escape, line)) for line in failed))
    return ["## Failed runs", table] if failed else []


def markdown(cells: list[Cell], labels: list[str], rows: list[Row]) -> str:
    """
    Success rates, normalised and raw scores for each number of demonstrations, with Atari games apart from other envs.

    :param cells: The successful runs
    :param labels: The order of the lines
    :param rows: All runs, for a list of the failures
    """
    parts = [_KEY]
    for section in sections(cells):
        n_demos = section[0].n_demos
        parts += [f"## {'Atari, ' * section[0].atari}{n_demos} demonstration{'s' * (n_demos > 1)}"]
        parts += _section(section, labels)
    return "\n\n".join(parts + _unscaled(cells) + _cuts(cells) + _origins(cells) + _failures(rows)) + "\n"
