import re

import numpy as np
import pytest
from PIL import Image

from sb3_ilcr import ILCR, cli
from sb3_ilcr.demos.bundled import bundled_scores
from sb3_ilcr.deployment import pictures, run_folder
from sb3_ilcr.evaluation import evaluate


def run(tmp_path, *flags):
    return cli.main(["demo", "--task", "cartpole", "--episodes", "2", "-o", str(tmp_path), *flags])


def printed_scores(capsys):
    rows = re.findall(r"^(\w+) +(\S+) \+/-", capsys.readouterr().out, re.MULTILINE)
    return {name: float(score) for name, score in rows}


@pytest.fixture(autouse=True)
def short_gif(monkeypatch):
    monkeypatch.setattr(pictures, "GIF_FRAMES", 30)


def test_prints_true_scores_and_leaves_earlier_runs_alone(tmp_path, capsys):
    earlier = tmp_path / "cartpole-1/model.zip"
    earlier.parent.mkdir()
    earlier.write_text("an earlier run")
    assert run(tmp_path, "--steps", "1000", "--pretrain-steps", "50") == 0
    assert earlier.read_text() == "an earlier run"

    scores, folder = printed_scores(capsys), tmp_path / "cartpole-2"
    model = ILCR.load(folder / "model.zip")
    assert model.num_timesteps >= 1000
    assert list(scores) == ["Expert", "BC", "ILCR"]
    assert scores["Expert"] == np.mean(bundled_scores("CartPole-v1")[:3])
    assert scores["ILCR"] == np.mean(evaluate(model, "CartPole-v1", 2))
    with Image.open(folder / "curve.png") as curve, Image.open(folder / "agent.gif") as gif:
        assert curve.format == "PNG"
        assert gif.n_frames > 5


def test_pong_is_the_default(tmp_path, capsys):
    assert cli.main(["demo", "--steps", "0", "--pretrain-steps", "1", "--episodes", "1", "-o", str(tmp_path)]) == 0
    scores = printed_scores(capsys)
    assert scores["BC"] == scores["ILCR"] < -15 < scores["Expert"]
    with Image.open(tmp_path / "pong-1/agent.gif") as gif:
        assert gif.size == (160, 210)


def test_ctrl_c_keeps_what_was_learned(tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(run_folder.Progress, "_on_step", interrupt)
    assert run(tmp_path, "--pretrain-steps", "1") == 0
    assert ILCR.load(tmp_path / "cartpole-1/model.zip").num_timesteps == 8


@pytest.mark.parametrize(("flag", "value"), [("--steps", "-1"), ("--episodes", "0"), ("--seed", "-1")])
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, capsys, flag, value):
    assert run(tmp_path, flag, value) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert value in line
    assert not list(tmp_path.iterdir())
