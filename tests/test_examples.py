import re
import runpy
import sys
from pathlib import Path

import pytest

from sb3_ilcr import ILCR, ExpertBuffer
from sb3_ilcr.deployment.measures import action_error, constant_error
from sb3_ilcr.envs import make_env

ROOT = Path(__file__).parents[1]
# Short budgets, and a score that each must still reach
RUNS = {
    "cartpole": ("--steps 1000 --pretrain-steps 300", 150),
    "own_demonstrations": ("--steps 1000 --pretrain-steps 300", -160),
}


@pytest.fixture
def scores_of(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and returns the scores that it prints."""
    monkeypatch.chdir(tmp_path)

    def run(name, flags):
        monkeypatch.setattr(sys, "argv", [name, *flags.split()])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return [float(each) for each in re.findall(r"[Ss]core: (\S+)", capsys.readouterr().out)]

    return run


def test_every_example_is_tested():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*RUNS, "pong"}


@pytest.mark.parametrize("name", RUNS)
def test_example_learns(name, scores_of):
    flags, least = RUNS[name]
    assert min(scores_of(name, flags)) >= least


def test_pong_saves_a_model_that_has_begun_to_imitate(scores_of):
    # Winning a point takes minutes of training, but choosing like the expert shows at once.
    scores = scores_of("pong", "--steps 0 --pretrain-steps 100 --episodes 1")
    model, env_id = ILCR.load("ilcr_pong"), "PongNoFrameskip-v4"
    assert len(scores) == 1
    buffer = ExpertBuffer("bundled", make_env(env_id, 1), n_demos=1)
    assert action_error(model, buffer, 500) < constant_error(buffer, model.action_space) - 0.05
