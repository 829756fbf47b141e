import json
import re
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from toy_envs import Homing, homing_demos, homing_env

from sb3_ilcr import ILCR, Demonstrations, cli
from sb3_ilcr.baselines import BC
from sb3_ilcr.deployment import run_folder
from sb3_ilcr.evaluation import evaluate


class Arriving(Homing):
    def __init__(self, render_mode=None):
        super().__init__()

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"is_success": result[1] == 1}


gym.register("Arriving-v0", Arriving)
QUICK = "--env Arriving-v0 --n-envs 2 --episodes 4 --pretrain-steps 60 --steps 96 --hyperparams n_steps=16 n_epochs=1"


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    episodes = list({each["obs"].tobytes(): each for each in homing_demos()}.values())
    Demonstrations.load(episodes).save("demos.npz")
    steps = [
        (n, *obs, action)
        for n, each in enumerate(episodes)
        for obs, action in zip(each["obs"], each["actions"], strict=True)
    ]
    np.savetxt("log.csv", steps, "%g", ",", header="walk,east,north,key", comments="")


def command(text):
    return cli.main(text.split())


def verdict(folder="run"):
    return {row["name"]: row for row in json.loads(Path(folder, "run.json").read_text())["verdict"]}


def test_a_run_ends_with_true_numbers_for_both_policies(capsys):
    assert command(f"train demos.npz {QUICK}") == 0
    out, rows = capsys.readouterr().out, verdict()
    assert "25 episode(s) of 300 steps in all, 2 held out" in out
    assert "no film, since the env does not render" in out
    assert sorted(each.name for each in Path("run").iterdir()) == ["clone.zip", "curve.png", "model.zip", "run.json"]
    for name, file, steps in (("BC", "clone", 0), ("ILCR", "model", 96)):
        model = ILCR.load(f"run/{file}")
        assert model.num_timesteps == steps
        assert rows[name]["scores"] == evaluate(model, "Arriving-v0", 4)
        scores = rows[name]["scores"]
        success = np.mean(np.array(scores) > 0)  # Whoever arrives stays
        assert re.search(rf"^{name} +{np.mean(scores):.1f} \+/- \S+ +{success:.0%} +12.0 .* 4 truncated$", out, re.M)
    assert command("evaluate run --env Arriving-v0 -n 4 --data demos.npz --json again.json") == 0
    expert, again = json.loads(Path("again.json").read_text())
    assert (expert["lengths"], again["scores"]) == ([12] * 25, rows["ILCR"]["scores"])


def test_a_table_and_no_simulator_give_a_policy(capsys):
    columns = "--columns obs=east,north actions=key episode=walk"
    assert command(f"train log.csv {columns} --pretrain-steps 150") == 0
    assert "Actions: Discrete(9) (inferred" in capsys.readouterr().out
    assert verdict()["BC"]["action_error"] < 0.1
    assert np.mean(evaluate(BC.load("run/model.zip"), Homing, 8)) > 9
    assert command("evaluate run/model.zip --data log.csv") == 0
    assert re.search(r"^model +- +0\b", capsys.readouterr().out, re.M)
    assert command(f"train log.csv {columns} --pretrain-steps 1 --action-space box:0:8 --overwrite") == 0
    assert BC.load("run/model.zip").action_space == gym.spaces.Box(0, 8, (1,))


@pytest.mark.parametrize(("hook", "stop"), [("_on_cloning_step", KeyboardInterrupt), ("_on_step", SystemExit)])
def test_the_same_command_resumes(hook, stop, monkeypatch, capsys):
    def counted(self):
        calls.append(1)
        if len(calls) == 40:
            if stop is SystemExit:  # A kill saves nothing
                monkeypatch.setattr(run_folder.Progress, "save", lambda self: None)
            raise stop
        return original(self)

    calls, original = [], getattr(run_folder.Progress, hook)
    monkeypatch.setattr(run_folder.Progress, hook, counted)
    monkeypatch.setattr(run_folder, "SAVE_INTERVAL", 0)
    monkeypatch.setattr(run_folder, "_WORK_PER_SAVE", 0 if stop is SystemExit else 1e9)
    with suppress(SystemExit):
        assert command(f"train demos.npz {QUICK}") == 130
    assert command(f"train demos.npz {QUICK} --n-demos 20") == 1
    assert "interrupted run with other data" in capsys.readouterr().err
    assert command(f"train demos.npz {QUICK}") == 0
    # 60 cloning steps in all, or the third rollout of 16 again
    assert len(calls) == (60 if stop is KeyboardInterrupt else 40 + 16)
    assert (ILCR.load("run/model").num_timesteps, list(verdict())) == (96, ["Expert", "BC", "ILCR"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.npz -o new", "missing.npz"),
        ("log.csv -o new", "--columns"),
        ("demos.npz --env CartPole-v1 --overwrite", r"\(4,\)"),
        ("demos.npz --env Nothing-v0 -o new", "Unknown env"),
        ("demos.npz --algo gail -o new", "Only bc learns without an env"),
        ("demos.npz --hyperparams speed=2 --overwrite", "no setting 'speed'"),
        ("demos.npz -o log.csv/run", "Cannot write"),
        ("demos.npz", r"model\.zip exists.*--overwrite"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(arguments, cause, capsys):
    Path("run").mkdir()
    Path("run/model.zip").write_text("earlier")
    assert command(f"train {arguments}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(cause, line)
    assert [each.read_text() for each in Path("run").iterdir()] == ["earlier"]
    assert not Path("new").exists()


def test_a_stock_model_is_evaluated_too(capsys):
    model = PPO("MlpPolicy", homing_env(), seed=0, device="cpu")
    model.save("stock")
    assert command("evaluate stock.zip --env Arriving-v0 -n 3") == 0
    assert f"stock  {np.mean(evaluate(model, Homing, 3)):.1f}" in capsys.readouterr().out
