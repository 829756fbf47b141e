"""Figures and tables from result rows."""

import os
from collections.abc import Sequence
from pathlib import Path

from sb3_ilcr.benchmark.report.cells import make_cells
from sb3_ilcr.benchmark.report.figures import plot_curves, plot_scores
from sb3_ilcr.benchmark.report.tables import markdown
from sb3_ilcr.benchmark.rows import Row
from sb3_ilcr.common.files import atomic_write

#: These come first, so that each keeps its colour from one report to the next.
_USUAL_ORDER = ("ilcr", "bc", "gail", "dril", "sqil", "constant", "paper-form", "mse")


def _check_known(rows: list[Row], key: str, wanted: Sequence) -> None:
    known = {row["settings"][key] for row in rows}
    for value in wanted:
        if value not in known:
            raise ValueError(f"No run has the {key} {value!r}. There are: {', '.join(map(str, sorted(known)))}")


def write_report(
    rows: list[Row],
    out: str | os.PathLike,
    algos: Sequence[str] = (),
    envs: Sequence[str] = (),
    n_demos: Sequence[int] = (),
    expert_scores: dict[str, float] | None = None,
) -> str:
    """
    Write ``scores.png``, ``curves.png`` and ``scores.md``, and return the Markdown.

    :param rows: Results, from :func:`sb3_ilcr.benchmark.rows.read_rows`
    :param out: The folder to write in
    :param algos: The algorithms and variants to show, in order; by default all
    :param envs: The envs to show, in order; by default all
    :param n_demos: The numbers of demonstrations to show; by default all
    :param expert_scores: Experts' scores by env id, to use in place of the rows' own
    """
    _check_known(rows, "env", list(expert_scores or {}))
    filters: dict[str, Sequence] = {"name": algos, "env": envs, "n_demos": n_demos}
    for key, wanted in filters.items():
        _check_known(rows, key, wanted)
    rows = [row for row in rows if all(not each or row["settings"][key] in each for key, each in filters.items())]
    cells = make_cells(rows, expert_scores)
    if not cells:
        raise ValueError("There is no finished run to report: `sb3-ilcr benchmark` makes them")
    cells.sort(key=lambda cell: envs.index(cell.env) if envs else not cell.atari)
    ranks = {name: rank for rank, name in enumerate(algos or _USUAL_ORDER)}
    ranked = {(ranks.get(cell.rows[0]["settings"]["name"], len(ranks)), cell.label) for cell in cells}
    labels = list(dict.fromkeys(label for _, label in sorted(ranked)))

    text = markdown(cells, labels, rows)
    with atomic_write(Path(out) / "scores.md") as file:
        file.write(text.encode())
    for name, plot in (("scores.png", plot_scores), ("curves.png", plot_curves)):
        with atomic_write(Path(out) / name) as file:
            plot(cells, labels).savefig(file, format="png", dpi=130)
    return text
