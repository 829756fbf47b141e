"""The stock RL Zoo's commands, run on the installed package. Most run in this process, to import PyTorch once."""

import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch as th
import yaml
from moviepy import VideoFileClip
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from stable_baselines3.common.vec_env import SubprocVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.zoo import ALGORITHM_NAMES

PONG = "PongNoFrameskip-v4"
ON_POLICY = "n_envs:2 pretrain_steps:2 n_steps:16 batch_size:16 n_epochs:1 warmup_steps:0"
TINY = {
    "ilcr": ON_POLICY,
    "gail": ON_POLICY,
    "dril": f"{ON_POLICY} n_members:2 ensemble_steps:2",
    "bc": "n_envs:1 pretrain_steps:2 batch_size:16",
    "sqil": "n_envs:2 pretrain_steps:2 batch_size:16 learning_starts:16 buffer_size:200",
}


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """Runs a command of the zoo in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", command.split())
        monkeypatch.delitem(sys.modules, f"rl_zoo3.{sys.argv[0]}", raising=False)
        runpy.run_module(f"rl_zoo3.{sys.argv[0]}", run_name="__main__")

    return run


@pytest.fixture
def envs(monkeypatch):
    """The class and the sticky-action probability of each env that the zoo builds for training or evaluation."""
    seen, create = [], ExperimentManager.create_envs

    def spy(*args, **kwargs):
        env = create(*args, **kwargs)
        seen.append((type(env.unwrapped), env.get_attr("spec")[0].kwargs.get("repeat_action_probability")))
        return env

    monkeypatch.setattr(ExperimentManager, "create_envs", spy)
    return seen


def test_literal_command_trains_from_any_folder(tmp_path):
    command = f"-m rl_zoo3.train --algo ilcr -n 64 -tb tb --log-interval 1 -params {TINY['ilcr']}"
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=True)
    assert ILCR.load(tmp_path / "logs/ilcr/CartPole-v1_1/CartPole-v1.zip").num_timesteps == 64
    (events,) = tmp_path.glob("tb/CartPole-v1/*/events.*")
    assert any("energy" in tag for tag in EventAccumulator(str(events)).Reload().Tags()["scalars"])


def test_algorithms_are_registered_beside_the_zoos():
    assert {name: ALGOS[name] for name in ALGORITHM_NAMES}.items() <= ALGORITHMS.items()
    assert "ppo" in ALGOS


@pytest.mark.parametrize("algo", ALGORITHM_NAMES)
def test_trains_plays_and_films_atari(zoo, envs, tmp_path, algo):
    zoo(f"train --algo {algo} --env {PONG} -n 64 --seed 0 -params n_demos:1 subsample:20 {TINY[algo]}")
    assert [sticky for _, sticky in envs] == [0.25, 0.25]
    folder = tmp_path / f"logs/{algo}/{PONG}_1"
    assert ALGOS[algo].load(folder / f"{PONG}.zip").num_timesteps == (0 if algo == "bc" else 64)
    # record_video takes the env's arguments from this file alone.
    assert "repeat_action_probability: 0.25" in (folder / PONG / "args.yml").read_text()
    zoo(f"record_video --algo {algo} --env {PONG} -f logs -n 10 --no-render")
    (video,) = folder.glob("videos/*.mp4")
    with VideoFileClip(video) as clip:
        assert clip.size == [160, 210]


@pytest.mark.filterwarnings("ignore:Conversion of an array")
@pytest.mark.parametrize("algo", ALGORITHM_NAMES)
def test_continues_and_enjoys(zoo, capsys, algo):
    first, second = (f"logs/{algo}/CartPole-v1_{run}/CartPole-v1.zip" for run in (1, 2))
    zoo(f"train --algo {algo} -n 64 --seed 0 -params {TINY[algo]}")
    zoo(f"train --algo {algo} -n 64 --seed 1 -i {first} -params {TINY[algo]}")
    before, after = (th.nn.utils.parameters_to_vector(ALGOS[algo].load(p).policy.parameters()) for p in (first, second))
    assert 0 < (after - before).norm() < 0.2 * before.norm()
    capsys.readouterr()
    zoo(f"enjoy --algo {algo} -f logs -n 501 --no-render")
    assert "Mean reward" in capsys.readouterr().out


@pytest.mark.parametrize("algo", ALGORITHM_NAMES)
def test_optimizes_and_reuses_a_trial(zoo, tmp_path, algo):
    common = f"train --algo {algo} -n 64 --seed 0 --storage study.log --study-name s --eval-episodes 1"
    zoo(f"{common} -optimize --n-trials 2 --no-optim-plots -params {TINY[algo]}")
    trials = pd.read_csv(*tmp_path.glob(f"logs/{algo}/report*.csv"))
    assert list(trials.state) == ["COMPLETE"] * 2
    assert trials.value.between(1, 500).all()
    zoo(f"{common} --trial-id 1 -params {TINY[algo]}")
    model = ALGOS[algo].load(*tmp_path.glob(f"logs/{algo}/*/CartPole-v1.zip"))
    assert model.lr_schedule(1.0) == pytest.approx(trials.params_learning_rate[1])


def test_trains_and_evaluates_in_subprocesses(zoo, envs, tmp_path):
    zoo(f"train --algo ilcr -n 64 --vec-env subproc --eval-freq 64 --eval-episodes 1 -params {TINY['ilcr']} n_envs:1")
    assert [vec_env for vec_env, _ in envs] == [SubprocVecEnv] * 2
    assert (tmp_path / "logs/ilcr/CartPole-v1_1/best_model.zip").exists()


def test_the_users_config_and_env_arguments_win(zoo, envs, tmp_path):
    settings = {"policy": "MlpPolicy", "n_timesteps": 32, "expert_data": "bundled", "gamma": 0.5}
    (tmp_path / "ilcr.yml").write_text(yaml.dump({"CartPole-v1": settings}))
    zoo(f"train --algo ilcr -conf ilcr.yml --eval-freq -1 -params {TINY['ilcr']}")
    assert ILCR.load("logs/ilcr/CartPole-v1_1/CartPole-v1.zip").gamma == 0.5
    sticky = "--env-kwargs repeat_action_probability:0.5 --eval-env-kwargs repeat_action_probability:0.75"
    zoo(f"train --algo bc --env {PONG} {sticky} -params n_demos:1 {TINY['bc']}")
    assert [sticky for _, sticky in envs] == [None, 0.75, 0.5]  # Evaluation comes first


def test_the_zoos_own_algorithms_keep_their_settings(zoo, capsys):
    zoo("train --algo a2c -n 40 --eval-freq -1")
    assert "rl_zoo3/hyperparams/a2c.yml" in capsys.readouterr().out.replace("\\", "/")


def test_a_broken_install_leaves_the_zoo_working(tmp_path):
    code = "import sys; sys.modules['sb3_ilcr.baselines'] = None; import rl_zoo3; print(*rl_zoo3.ALGOS)"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "ppo" in result.stdout.split()
    assert "ilcr" not in result.stdout.split()
    assert "sb3_ilcr could not extend rl_zoo3" in result.stderr


def test_the_package_may_be_imported_before_the_zoo(tmp_path):
    code = "import sys, sb3_ilcr.baselines as b; assert 'rl_zoo3' not in sys.modules; import rl_zoo3; "
    code += "assert rl_zoo3.ALGOS['gail'] is b.GAIL"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_a_continued_run_keeps_its_own_data(zoo):
    load_bundled("CartPole-v1", 1, skip=5).save("mine.npz")
    train, model = (
        f"train --algo ilcr -n 32 --eval-freq -1 -params {TINY['ilcr']}",
        "logs/ilcr/CartPole-v1_{}/CartPole-v1",
    )
    zoo(f"{train} expert_data:'mine.npz'")
    zoo(f"{train} -i {model.format(1)}.zip")
    zoo(f"{train} expert_data:'bundled' -i {model.format(2)}.zip")
    assert [Path(ILCR.load(model.format(run)).expert_data).name for run in (2, 3)] == ["mine.npz", "bundled"]
    load_bundled("CartPole-v1", 1, skip=6).save("mine.npz")
    with pytest.raises(ValueError, match="differ from those that the model was trained on"):
        zoo(f"{train} -i {model.format(2)}.zip")


def test_a_diverging_trial_is_pruned(zoo, tmp_path, monkeypatch, capsys):
    rates = iter([1e30, 1e-3])
    monkeypatch.setitem(HYPERPARAMS_SAMPLER, "ilcr", lambda *_: {"learning_rate": next(rates)})
    zoo(f"train --algo ilcr -n 64 -optimize --n-trials 2 --no-optim-plots --eval-episodes 1 -params {TINY['ilcr']}")
    assert list(pd.read_csv(*tmp_path.glob("logs/ilcr/report*.csv")).state) == ["PRUNED", "COMPLETE"]
    assert "lower learning_rate" in capsys.readouterr().out


def test_the_papers_form_trains(zoo):
    options = f"-conf sb3_ilcr.zoo.paper_form -n 32 --eval-freq -1 -params {ON_POLICY} n_demos:1"
    zoo(f"train --algo ilcr --env {PONG} {options}")
    model = ILCR.load(f"logs/ilcr/{PONG}_1/{PONG}.zip")
    assert (model.energy_loss, model.contrastive_coef, model.anchor) == ("ratio", 2e-6, None)
    assert type(model.policy.features_extractor).__name__ == "NatureCNN"
