import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
# Short budgets, and a score that each must still reach
RUNS = {
    "cartpole": ("--steps 1000 --pretrain-steps 300", 150),
    "own_demonstrations": ("--steps 1000 --pretrain-steps 300", -160),
    "pong": ("--steps 8 --pretrain-steps 1 --episodes 1", -21),
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(path, tmp_path, monkeypatch, capsys):
    flags, least = RUNS[path.stem]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), *flags.split()])
    runpy.run_path(str(path), run_name="__main__")
    scores = re.findall(r"[Ss]core: (\S+)", capsys.readouterr().out)
    assert min(map(float, scores)) >= least
