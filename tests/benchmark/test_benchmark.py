import os
import pickle
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import NatureCNN

from sb3_ilcr import ILCR, PAPER_FORM
from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.benchmark import runner, training
from sb3_ilcr.benchmark.grid import Run, load_grid
from sb3_ilcr.benchmark.hyperparams import find_algorithm, make_model
from sb3_ilcr.benchmark.planning import Planner
from sb3_ilcr.benchmark.rows import read_rows
from sb3_ilcr.benchmark.training import resolve, train
from sb3_ilcr.benchmark.workers import run_locally
from sb3_ilcr.cli import main
from sb3_ilcr.demos.bundled import bundled_scores, load_bundled
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import evaluate

GRID = """
envs: [CartPole-v1]
n_demos: [1]
steps: 512
n_envs: 2
eval_episodes: 2
variants:
  quick: {algo: ilcr, pretrain_steps: 5, n_steps: 128, n_epochs: 1, learning_rate: lin_1e-3}
  bc: {pretrain_steps: 5}
  typo: {algo: ilcr, gama: 0.5}
"""
QUICK = Run("quick", "ilcr", "CartPole-v1", 1, 0, 256, n_envs=2, eval_episodes=1)
QUICK.hyperparams.update(pretrain_steps=5, n_steps=128, n_epochs=1)


def run_id(run):
    return Planner().plan(run).id


def own_data(path, change=0.0):
    """Two CartPole episodes in one plain file."""
    episodes = load_bundled("CartPole-v1", 2).episodes
    arrays = {
        "obs": np.concatenate([episode.obs[:40] for episode in episodes]) + np.float32(change),
        "actions": np.concatenate([episode.actions[:40] for episode in episodes]),
        "episode_starts": np.arange(80) % 40 == 0,
    }
    np.savez(path, **arrays, rewards=np.ones(80))
    return str(path)


def test_a_grid_runs_resumes_and_is_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("grid.yml").write_text(GRID)
    assert main(["benchmark", "grid.yml", "--workers", "1", "--commit", "abc", "--save-models", "models"]) == 1
    assert "gama" in capsys.readouterr().err
    typo, quick, bc = read_rows(["results"])
    assert "gama" in typo["error"]
    assert (quick["env_steps"], bc["env_steps"], quick["commit"], quick["hardware"]["threads"]) == (512, 0, "abc", 1)
    assert quick["versions"]["torch"] == th.__version__
    assert quick["wall_time"]["total"] > quick["wall_time"]["training"] > 0
    assert len(quick["pretrained_scores"]) == 2
    assert 0 < sum(score * n_episodes for _, score, n_episodes in quick["curve"]) <= 512
    assert quick["reference"]["expert"] == pytest.approx(np.mean(bundled_scores("CartPole-v1")))
    assert 15 < quick["reference"]["random"] < 35
    assert evaluate(ILCR.load(f"models/{quick['id']}.zip"), "CartPole-v1", 2) == quick["scores"]

    assert main(["benchmark", "grid.yml", "--algos", "quick", "bc", "--device", "cpu"]) == 0
    assert "2 runs: 2 finished, 0 left" in capsys.readouterr().out
    assert (
        main(["benchmark", "grid.yml", "--steps", "1e3", "--out", "new.jsonl", "--done", "results", "--dry-run"]) == 0
    )
    assert "3 runs: 1 finished, 2 left\nquick on CartPole-v1, n_demos=1, seed=0: 1000 steps" in capsys.readouterr().out

    assert main(["report"]) == 0
    lines = f"| quick | {quick['score']:.1f} (n=1) |\n| quick, clone | {quick['pretrained_score']:.1f} (n=1) |"
    assert lines in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"n_demos": 2},
        {"steps": 257},
        {"subsample": 2},
        {"n_envs": 4},
        {"eval_episodes": 2},
        {"env_kwargs": {"max_episode_steps": 100}},
        {"hyperparams": QUICK.hyperparams | {"gamma": 0.5}},
        {"hyperparams": QUICK.hyperparams | {"policy_kwargs": {"activation_fn": "nn.GELU"}}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_changed_setting_is_another_run(change):
    assert run_id(replace(QUICK, **change)) != run_id(QUICK)


def test_a_changed_default_is_another_run(monkeypatch):
    class Retuned(ILCR):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **{"gamma": 0.5} | kwargs)

    plan = Planner().plan(QUICK)
    spelled_out = replace(QUICK, hyperparams=QUICK.hyperparams | {"gamma": plan.settings["hyperparams"]["gamma"]})
    assert run_id(spelled_out) == plan.id
    monkeypatch.setitem(ALGORITHMS, "ilcr", Retuned)
    assert run_id(spelled_out) == plan.id != run_id(QUICK)
    with pytest.raises(ValueError, match="other defaults"):
        train(QUICK, plan.settings, "cpu", False, None)


@pytest.mark.parametrize("algo", ["ilcr", "bc", "sqil"])
def test_a_row_states_the_network_that_was_built(algo):
    policy = resolve(replace(QUICK, algo=algo, hyperparams={}), make_env("CartPole-v1", 1))
    policy = policy["hyperparams"]["policy_kwargs"]
    built = ALGORITHMS[algo]("MlpPolicy", "CartPole-v1").cloner
    assert (policy["activation_fn"], policy["net_arch"]) == (built.activation_fn.__name__, built.net_arch)


def test_steps_default_to_the_algorithms_own():
    steps = resolve(replace(QUICK, steps=None), make_env("CartPole-v1", 1))["steps"]
    assert steps == ILCR.defaults["total_timesteps"].vectors


def test_the_papers_form_is_built_in_and_can_be_varied():
    run = replace(QUICK, algo="paper-form", hyperparams={"policy_kwargs": {"activation_fn": "GELU"}})
    model = make_model(run, make_env("PongNoFrameskip-v4", 1))
    assert (model.energy_loss, model.policy.features_extractor_class) == ("ratio", NatureCNN)
    assert model.policy.activation_fn is th.nn.GELU
    assert make_model(run, make_env("CartPole-v1", 1)).energy_loss == "ratio"
    assert "activation_fn" not in PAPER_FORM["policy_kwargs"]
    assert PAPER_FORM["policy_kwargs"]["features_extractor_class"] is NatureCNN


def test_data_counts_by_content_and_not_by_name(tmp_path):
    first = run_id(replace(QUICK, expert_data=own_data(tmp_path / "a.npz")))
    assert run_id(replace(QUICK, expert_data=own_data(tmp_path / "b.npz"))) == first
    assert run_id(replace(QUICK, expert_data=own_data(tmp_path / "a.npz", change=0.01))) != first


def test_names_become_classes_and_schedules():
    policy_kwargs = {"features_extractor_class": "NatureCNN", "optimizer_class": "torch.optim:RMSprop"}
    hyperparams = {"learning_rate": "lin_0.5", "policy_kwargs": policy_kwargs}
    model = make_model(replace(QUICK, hyperparams=hyperparams), make_env("PongNoFrameskip-v4", 1))
    assert (model.policy.features_extractor_class, type(model.policy.optimizer)) == (NatureCNN, th.optim.RMSprop)
    assert model.lr_schedule(0.5) == 0.25


@pytest.mark.parametrize("policy_kwargs", ["dict(net_arch=[8])", {"activation_fn": "os:getcwd"}])
def test_no_text_is_evaluated(policy_kwargs):
    with pytest.raises(ValueError, match=r"must be a YAML mapping|is no network or optimiser class"):
        make_model(replace(QUICK, hyperparams={"policy_kwargs": policy_kwargs}), make_env("CartPole-v1", 1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algos", "gali"], "Unknown algorithm 'gali'"),
        (["--envs", "CartPole-v1", "Pnog-v0"], "Unknown env 'Pnog-v0'"),
        (["--n-demos", "1", "999"], "n_demos is 999"),
        (["--expert-data", "missing.npz"], "missing.npz"),
        (["--device", "cuda:99"], "'cuda:99' is not available"),
        (["--workers", "0"], "at least 1"),
    ],
)
def test_a_mistake_stops_the_grid_before_it_starts(tmp_path, capsys, flags, message):
    assert main(["benchmark", "--envs", "CartPole-v1", "--out", str(tmp_path / "out"), *flags]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:.*first screens")
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_completes_an_atari_run(algo, monkeypatch):
    monkeypatch.setattr(training, "measure_reference", lambda run: {})
    own = {"bc": {}, "sqil": {"buffer_size": 100, "learning_starts": 8}, "dril": {"n_steps": 32, "ensemble_steps": 1}}
    hyperparams = own.get(algo, {"n_steps": 32})
    hyperparams = {"pretrain_steps": 1, "batch_size": 16} | hyperparams
    env_id, env_kwargs = "BreakoutNoFrameskip-v4", {"max_num_frames_per_episode": 200}
    run = Run(algo, algo, env_id, 1, 0, 0 if algo == "bc" else 32, 20, 1, 1, env_kwargs=env_kwargs)
    run.hyperparams.update(hyperparams)
    rng = np.random.default_rng(0)
    data = {"obs": rng.integers(256, size=(60, 84, 84, 1), dtype=np.uint8), "actions": rng.integers(4, size=60)}
    with closing(make_env(env_id, 1, env_kwargs=env_kwargs)) as env:
        result = train(run, resolve(run, env), "cpu", False, data)
    assert (result["env_steps"], len(result["scores"])) == (run.steps, 1)


def test_a_crash_or_an_error_stops_only_its_own_job():
    jobs = [(os._exit, 3), (int, "x"), (dict, {"score": 1})]
    results = dict(
        run_locally([(pickle.dumps(function), pickle.dumps(argument)) for function, argument in jobs], workers=2)
    )
    assert "died with status 3" in results[0]["error"]
    assert results[1]["error"].endswith("invalid literal for int() with base 10: 'x'")
    assert results[2] == {"score": 1}


def test_jobs_run_from_a_script_with_no_main_guard_and_from_a_daemon(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, pickle\n"
        "from sb3_ilcr.benchmark.workers import _dask_task\n"
        "multiprocessing.current_process().daemon = True\n"
        "print(_dask_task(pickle.dumps(dict), pickle.dumps({'score': 1})))"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "{'score': 1}\n"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def test_a_dask_worker_may_die_in_mid_run(tmp_path, request):
    pytest.importorskip("distributed")
    import psutil
    from distributed import Client

    def start(module, *args):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", f"distributed.cli.{module}", "--host", "127.0.0.1", "--no-dashboard", *args]
        command += ["--dashboard-address", "127.0.0.1:0"]
        process = psutil.Popen(command, env=environment, cwd=tmp_path / "cluster", stderr=subprocess.DEVNULL)
        request.addfinalizer(lambda: process.poll() is None and (process.kill(), process.wait()))
        return process

    def running(worker):
        return [child for child in worker.children() if "--multiprocessing-fork" in child.cmdline()]

    (tmp_path / "cluster").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    start("dask_scheduler", "--port", str(port))
    workers = [start("dask_worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
    with Client(address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)

    data = own_data(tmp_path / "demos.npz")
    runs = [replace(QUICK, seed=seed, expert_data=data) for seed in range(2)]
    with ThreadPoolExecutor() as pool:
        grid = pool.submit(partial(runner.run_grid, runs, tmp_path / "rows.jsonl", scheduler=address))
        victim = wait_for(lambda: next((worker for worker in workers if running(worker)), None) or grid.done())
        assert not grid.done(), grid.result()
        os.remove(data)  # Workers need no file of the client's
        (orphan,) = running(victim)
        victim.kill()
        rows = grid.result(timeout=240)
    assert sorted((row["settings"]["seed"], row["env_steps"]) for row in rows) == [(0, 256), (1, 256)]
    assert read_rows([tmp_path / "rows.jsonl"]) == rows
    assert rows[0]["reference"]["expert"] == 40
    wait_for(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("benchmarks/*.yml")), ids=lambda path: path.name)
def test_the_projects_grids_load(path):
    assert all(find_algorithm(run.algo) for run in load_grid(path))
