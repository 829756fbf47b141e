"""The report's figures, with a panel per env."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from sb3_ilcr.benchmark.report.cells import Cell, sections, short_name
from sb3_ilcr.benchmark.rows import group

_MARKERS = "osD^vPX"
_GREY = "0.35"
_MAX_COLUMNS = 4

_Draw = Callable[[Axes, list[Cell], dict[str, dict[str, Any]]], None]


def _figure(bands: Iterable[list[Cell]], title: Callable[[Cell], str], draw: _Draw, labels: list[str]) -> Figure:
    """Draw a panel for each env of each band. A band starts a new line of panels."""
    colours = colormaps["tab10"]
    # Matplotlib leaves a label that starts with "_" out of the legend, hence the space.
    styles = {
        label: {"color": colours(index % 10), "marker": _MARKERS[index % len(_MARKERS)], "label": " " + label}
        for index, label in enumerate(labels)
    }
    panels = [
        (index % _MAX_COLUMNS, cells)
        for band in bands
        for index, cells in enumerate(group(band, lambda cell: cell.env).values())
    ]
    n_rows, n_columns = sum(column == 0 for column, _ in panels), max(column for column, _ in panels) + 1
    figure = Figure(figsize=(max(4.0 * n_columns, 6.0), 3.1 * n_rows + 0.7), layout="constrained")
    grid, line = figure.add_gridspec(n_rows, n_columns), -1
    for column, cells in panels:
        line += column == 0
        axes = figure.add_subplot(grid[line, column])
        draw(axes, cells, styles)
        for name, dashes in (("expert", "--"), ("random", ":")):
            for score in {getattr(cell, name) for cell in cells} - {None}:
                axes.axhline(score, color=_GREY, linestyle=dashes, linewidth=1.1, label=" " + name, zorder=1)
        axes.set_title(title(cells[0]), parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.2)
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    order = [" " + label for label in dict.fromkeys([*labels, "expert", "random"]) if " " + label in entries]
    inches = [0.7 + 0.075 * len(label) for label in order]
    per_line = len(order) if sum(inches) < figure.get_figwidth() else max(1, int(figure.get_figwidth() / max(inches)))
    legend = figure.legend(
        [entries[label] for label in order], order, loc="outside lower center", ncols=per_line, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_scores(axes: Axes, cells: list[Cell], styles: dict[str, dict[str, Any]]) -> None:
    counts = sorted({cell.n_demos for cell in cells})
    lines = group(cells, lambda cell: cell.label)
    for index, (label, line) in enumerate(sorted(lines.items(), key=lambda item: list(styles).index(item[0]))):
        # Side by side, so that equal scores do not hide each other
        shift = (index - (len(lines) - 1) / 2) * (0.25 if len(counts) > 1 else 0.8) / len(lines)
        x = [counts.index(cell.n_demos) + shift for cell in line]
        axes.plot(x, [cell.scores.mean() for cell in line], markersize=5.5, **styles[label])
        lows, highs = [cell.scores.min() for cell in line], [cell.scores.max() for cell in line]
        axes.vlines(x, lows, highs, color=styles[label]["color"], alpha=0.5)
    axes.set_xticks(range(len(counts)), list(map(str, counts)))
    axes.set(xlabel="Demonstrations", ylabel="Score", xlim=(-0.5, len(counts) - 0.5))


def _draw_curves(axes: Axes, cells: list[Cell], styles: dict[str, dict[str, Any]]) -> None:
    for cell in cells:
        style = styles[cell.label]
        curves = [np.array(row["curve"]) for row in cell.rows if row["curve"]]
        if not curves:
            axes.axhline(cell.scores.mean(), color=style["color"], label=style["label"], linewidth=1.2)
            continue
        steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
        scores = np.array([np.interp(steps, curve[:, 0], curve[:, 1], left=np.nan) for curve in curves])
        axes.plot(steps, np.nanmean(scores, axis=0), markevery=[-1], markersize=5.5, **style)
        axes.fill_between(steps, np.nanmin(scores, 0), np.nanmax(scores, 0), color=style["color"], alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Env steps", ylabel="Score in training", xlim=(0, None))


def plot_scores(cells: list[Cell], labels: list[str]) -> Figure:
    """The paper's Figure 1: the final score against the number of demonstrations. Bars span the seeds."""
    bands = group(cells, lambda cell: cell.atari).values()
    return _figure(bands, lambda cell: short_name(cell.env), _draw_scores, labels)


def plot_curves(cells: list[Cell], labels: list[str]) -> Figure:
    """The scores of training episodes against env steps. A run with none, such as BC's, is level at its final score."""

    def title(cell: Cell) -> str:
        return f"{short_name(cell.env)}, {cell.n_demos} demonstration{'s' * (cell.n_demos > 1)}"

    return _figure(sections(cells), title, _draw_curves, labels)
