import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sb3_ilcr.benchmark.report.cells import estimate, make_cells
from sb3_ilcr.benchmark.report.figures import plot_curves, plot_scores
from sb3_ilcr.benchmark.report.tables import markdown
from sb3_ilcr.benchmark.rows import append_line, digest, read_rows
from sb3_ilcr.cli import main


def row(score, seed=0, name="ilcr", env="A-v0", n_demos=3, expert=110, finished="2026", error=None, **settings):
    """A row of version 1, which every later release must read."""
    settings = {"name": name, "env": env, "n_demos": n_demos, "seed": seed, "data": f"d{n_demos}", **settings}
    head = {"format": "sb3-ilcr-run", "version": 1, "id": digest(settings), "settings": settings, "finished": finished}
    if error:
        return head | {"error": error}
    curve = [[100, 10, 4], [200, score, 4]]
    return head | {"scores": [score - 1, score + 1], "curve": curve, "reference": {"random": 10, "expert": expert}}


def write(path, *rows):
    for each in rows:
        append_line(path, each)
    return path


def table(*rows):
    cells = make_cells(list(rows))
    return markdown(cells, list(dict.fromkeys(cell.label for cell in cells)), list(rows))


def test_report_writes_tables_and_figures(tmp_path, capsys):
    write(tmp_path / "a.jsonl", row(30), row(50, seed=1), row(20, name="bc"))
    write(tmp_path / "other" / "b.jsonl", row(50, seed=1), row(100, seed=2), {"format": "something else"})
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    text = (tmp_path / "out" / "scores.md").read_text(encoding="utf-8")
    assert "| ilcr | 0.50 [0.20, 0.90] (n=3) |\n| bc | 0.10 (n=1) |" in text
    assert "| ilcr | 60.0 ± 36.1 (n=3) |" in text
    assert text in capsys.readouterr().out
    for name in ("scores.png", "curves.png"):
        assert np.asarray(Image.open(tmp_path / "out" / name)).std() > 0


def test_the_interquartile_mean_drops_outliers():
    assert estimate([np.array([-100, 1, 2, 3, 4, 5, 6, 1000])])[0] == 3.5


def test_envs_weigh_the_same_whatever_their_seeds():
    assert estimate([np.zeros(6), np.ones(2)], trim=0) == (0.5, (0.5, 0.5))


def test_the_overall_score_needs_every_env():
    text = table(row(30), row(70, env="B-v0"), row(20, name="bc"))
    assert "| ilcr | 0.20 (n=1) | 0.60 (n=1) | 0.40 | 0.40 |" in text
    assert "| bc | 0.10 (n=1) | - | - | - |" in text


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"steps": 2}, ["ilcr (steps=1)", "ilcr (steps=2)"]),
        ({"hyperparams": {"gamma": 0.5}}, ["ilcr (gamma=0.5)", "ilcr (gamma=0.9)"]),
        ({"data": "other"}, ["ilcr (data=d3)", "ilcr (data=other)"]),
        ({"n_demos": 1}, ["ilcr", "ilcr"]),
    ],
)
def test_different_settings_are_never_pooled(change, labels):
    settings = {"steps": 1, "hyperparams": {"gamma": 0.9}}
    assert [cell.label for cell in make_cells([row(30, **settings), row(50, 1, **settings | change)])] == labels


def test_other_code_or_another_expert_is_never_pooled():
    def labels(first, second):
        return [cell.label for cell in make_cells([first, second])]

    a, b = row(30, code="a") | {"commit": "old"}, row(50, 1, code="a") | {"commit": "new"}
    assert labels(a, b) == ["ilcr"]
    assert labels(a, row(50, 1, code="b")) == ["ilcr (code=a)", "ilcr (code=b)"]
    by_commit = ["ilcr (commit=new)", "ilcr (commit=old)"]
    assert labels(a | {"commit_stated": True}, b | {"commit_stated": True}) == by_commit
    assert labels(row(30) | {"commit": "old"}, row(50, 1) | {"commit": "new"}) == by_commit
    assert labels(row(30), row(50, 1, expert=55)) == ["ilcr (expert_score=110)", "ilcr (expert_score=55)"]


def test_an_unequal_comparison_shows():
    rows = [row(30, subsample=1, steps=9), row(30, name="gail", subsample=1, steps=3)]
    rows.append(row(30, name="bc", subsample=100, steps=0))
    assert [cell.label for cell in make_cells(rows)] == ["bc (subsample=100)", "gail (steps=3)", "ilcr"]
    assert "different code" not in table(*rows)
    assert "| b |  | None | bc | A-v0 | 1 |" in table(row(30, code="a"), row(30, name="bc", code="b"))


def test_the_clone_and_the_gain_stand_under_the_final_score():
    first = row(60) | {"pretrained_scores": [20], "success_rate": 0.9, "pretrained_success_rate": 0.5}
    second = row(40, seed=1) | {"pretrained_scores": [40], "success_rate": 0.7, "pretrained_success_rate": 0.7}
    text = table(first, second, row(20, name="bc") | {"pretrained_scores": [20], "env_steps": 0})
    assert "| ilcr | 50.0 ± 14.1 (n=2) |\n| ilcr, clone | 30.0 ± 14.1 (n=2) |\n| ilcr, gain | +20.0 ± 28.3" in text
    assert "| ilcr, clone | 0.20 [0.10, 0.30] (n=2) |\n| ilcr, gain | +0.20 [0.00, 0.40] (n=2) |" in text
    assert "| ilcr | 0.80 ± 0.14 (n=2) |\n| ilcr, clone | 0.60 ± 0.14 (n=2) |\n| ilcr, gain | +0.20 ± 0.28" in text
    assert "bc, clone" not in text


def test_the_capped_mean_limits_each_env_to_between_0_and_1():
    text = table(row(310), row(-90, env="B-v0"), row(60, env="C-v0"))
    assert "| ilcr | 3.00 (n=1) | -1.00 (n=1) | 0.50 (n=1) | 0.83 | 0.83 | 0.50 |" in text


def test_an_expert_below_random_play_gives_no_scale():
    text = table(row(0, expert=5))
    assert "| ilcr | - |" in text and "not above random play" in text


def test_the_first_releases_rows_give_its_table(tmp_path, capsys):
    assert main(["report", str(Path(__file__).parent / "data"), "--out", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "| ilcr | 0.84 [0.80, 0.87] (n=2) |" in text
    assert "| ilcr | 38.8 ± 1.1 (n=2) |" in text


def test_a_seed_counts_once():
    (cell,) = make_cells([row(30, eval_pretrained=False), row(31, eval_pretrained=True)])
    assert cell.scores.tolist() == [31]


def test_failures_are_listed_until_they_succeed():
    failure = row(0, seed=1, error="Traceback\nValueError: no luck")
    assert "| ilcr | A-v0 | 3 | 1 | ValueError: no luck |" in table(row(30), failure)
    assert "Failed" not in table(failure, row(30, seed=1))


def test_an_unknown_expert_can_be_stated():
    assert "--expert-score" in table(row(30, expert=None))
    assert make_cells([row(30, expert=None)], {"A-v0": 50})[0].normalised.tolist() == [0.5]


def test_names_stay_text(tmp_path):
    name = "_a|<b>$\\frac$"
    assert r"| \_a\|\<b\>\$\\frac\$ |" in table(row(30, name=name))
    figure = plot_scores(make_cells([row(30, name=name)]), [name])
    figure.savefig(tmp_path / "figure.png")
    assert figure.legends[0].get_texts()[0].get_text().strip() == name


def test_figures_show_the_scores_and_the_expert():
    cells = make_cells([row(20, n_demos=1), row(40), row(60, seed=1), row(30, env="B-v0")])
    first, second = plot_scores(cells, ["ilcr"]).axes
    assert (first.get_title(), second.get_title()) == ("A-v0", "B-v0")
    assert [list(line.get_ydata()) for line in first.lines] == [[20, 50], [110, 110], [10, 10]]
    assert plot_curves(cells, ["ilcr"]).axes[1].lines[0].get_xydata().tolist() == [[100, 10], [200, 50]]


def test_a_cut_off_row_costs_only_itself(tmp_path):
    path = write(tmp_path / "rows.jsonl", row(30), row(40, seed=1))
    path.write_bytes(path.read_bytes()[:-20])
    write(path, row(50, seed=2))
    with pytest.warns(UserWarning, match="line 2"):
        assert [each["settings"]["seed"] for each in read_rows([path])] == [0, 2]


def test_a_success_outranks_a_later_failure(tmp_path):
    path = write(tmp_path / "rows.jsonl", row(30), row(0, error="Oops", finished="2030"))
    assert read_rows([path]) == [row(30)]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "no finished run"),
        ("name,score\n", [], "line 1, is not JSON"),
        (json.dumps(row(30) | {"version": 2}), [], "upgrade"),
        ('{"format": "sb3-ilcr-run", "version": 1}', [], "lacks curve"),
        (json.dumps(row(30)), ["--algos", "gali"], "No run has the name 'gali'. There are: ilcr"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, text, flags, message):
    (tmp_path / "rows.jsonl").write_text(text)
    assert main(["report", str(tmp_path / "rows.jsonl"), "--out", str(tmp_path / "out"), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
