"""A grid loses no finished work, and reuses no row of another experiment."""

import errno
import importlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_ilcr import defaults, evaluation
from sb3_ilcr.benchmark import runner
from sb3_ilcr.benchmark.fingerprints import _sources, source_fingerprint
from sb3_ilcr.benchmark.grid import Run, load_grid
from sb3_ilcr.benchmark.planning import Planner
from sb3_ilcr.benchmark.rows import read_rows
from sb3_ilcr.cli import main

pytestmark = pytest.mark.usefixtures("in_process")

GRID = """
envs: [bench_envs:Fine-v0]
expert_data: d.npz
n_demos: [1]
n_envs: 1
eval_episodes: 1
variants: {bc: {pretrain_steps: 20}}
"""


def write_data(reward=1.0):
    np.savez("d.npz", obs=np.random.default_rng(0).random((20, 2)), actions=np.ones(20), rewards=np.full(20, reward))


@pytest.fixture
def benchmark(in_process, capsys):
    """Run the grid with some flags, and return its exit status and all that it printed."""
    write_data()
    Path("grid.yml").write_text(GRID)
    return lambda *flags: (main(["benchmark", "grid.yml", *flags]), "".join(capsys.readouterr()))


def test_a_bad_env_fails_only_its_own_row(benchmark):
    kinds = ["Raising", "NanObs", "NanReward", "Fine"]
    assert benchmark("--envs", *(f"bench_envs:{kind}-v0" for kind in kinds))[0] == 1
    raising, nan_obs, nan_reward, fine = read_rows(["results"])
    assert "the simulator fell over" in raising["error"]
    for row in (nan_obs, nan_reward):
        assert "NaN" in row["error"].splitlines()[-1] or "finite" in row["error"].splitlines()[-1]
    assert (fine["score"], fine["success_rate"], fine["n_cut"]) == (20, 1, 0)


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_a_cut_game_is_reported(benchmark, monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "MAX_STEPS", 30)
    assert "1 of 1 games cut short" in benchmark("--envs", "bench_envs:Endless-v0")[1]
    main(["report"])
    assert "| bc | bench_envs:Endless-v0 | 1 | 1 of 1 |" in capsys.readouterr().out


def test_a_full_disk_for_models_keeps_the_row_and_the_model_is_made_later(benchmark, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(runner, "atomic_write", full)
        status, printed = benchmark("--seeds", "0", "1", "--save-models", "models")
    assert (status, printed.count("No space left")) == (1, 2)
    rows = read_rows(["results"])
    assert [row["score"] for row in rows] == [20, 20]
    assert benchmark("--save-models", "models")[0] == 0
    assert Path(f"models/{rows[0]['id']}.zip").exists()
    assert "1 finished, 0 left" in benchmark("--save-models", "models")[1]


def test_a_row_that_cannot_be_written_is_printed(benchmark, monkeypatch):
    def full(path, row):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(runner, "append_line", full)
    status, printed = benchmark()
    assert (status, json.loads(printed.splitlines()[1])["score"]) == (1, 20)


@pytest.mark.parametrize("flag", ["--out", "--save-models"])
def test_a_destination_is_checked_before_any_run(benchmark, monkeypatch, flag):
    monkeypatch.setattr(runner, "run_locally", lambda *args: pytest.fail("A run started"))
    status, printed = benchmark(flag, "d.npz/results")
    assert status == 1 and "Cannot write d.npz/results" in printed


def test_corrected_rewards_a_changed_default_or_a_stated_commit_redo_a_run(benchmark, monkeypatch):
    def is_done(*flags):
        return "1 finished" in benchmark("--dry-run", *flags)[1]

    benchmark("--commit", "old")
    monkeypatch.setattr(runner, "current_commit", lambda: "docs-only")
    assert is_done() and is_done("--commit", "old")
    assert not is_done("--commit", "new")
    with monkeypatch.context() as patch:
        patch.setitem(defaults.BC, "prior_coef", defaults.Pair(0.123, 0.123))
        assert not is_done()
    write_data(reward=0.5)
    assert not is_done()


def test_an_env_that_changed_under_its_id_is_another_run(monkeypatch, tmp_path):
    def run_id(limit, gravity):
        Path("bench_physics.py").write_text(f"GRAVITY = {gravity}")
        Path("bench_mine.py").write_text(
            "import gymnasium as gym, bench_physics\n"
            f"gym.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps={limit})"
        )
        importlib.invalidate_caches()
        try:
            return Planner().plan(Run("bc", "bc", "bench_mine:Mine-v0", 1, 0, n_envs=1, expert_data="d.npz")).id
        finally:
            del sys.modules["bench_mine"], sys.modules["bench_physics"], gym.registry["Mine-v0"]

    write_data()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert run_id(100, 9.8) == run_id(100, 9.8)
    assert len({run_id(100, 9.8), run_id(500, 9.8), run_id(100, 1.6)}) == 3


def test_only_code_counts_and_not_what_is_written_about_it(monkeypatch, tmp_path):
    def fingerprint(text):
        Path("bench_code.py").write_text(text)
        importlib.invalidate_caches()
        return source_fingerprint(["bench_code"])

    monkeypatch.syspath_prepend(tmp_path)
    first = fingerprint("def f():\n    return 1")
    assert fingerprint('"""Docs."""\n\ndef f():  # A comment\n    """More."""\n    return (1)') == first
    assert fingerprint("def f():\n    return 2") != first


def test_the_codes_hash_covers_training_and_leaves_out_reports():
    files = {path.removeprefix("sb3_ilcr/") for path, _ in _sources("sb3_ilcr.benchmark.training")}
    assert {"losses.py", "defaults.py", "evaluation.py", "baselines/gail.py"} <= files
    assert not [path for path in files if path.startswith(("cli/", "benchmark/report/"))]


@pytest.mark.parametrize(
    "text",
    [
        'variants: {ilcr: {value_ends: "false"}}',
        "variants: {ilcr: {policy_kwargs: {offset_logits: 'False'}}}",
        'env_kwargs: {sutton_barto_reward: "false"}',
    ],
)
def test_a_quoted_false_is_refused(text):
    Path("grid.yml").write_text(f"envs: [CartPole-v1]\n{text}")
    with pytest.raises(ValueError, match="write false without quotes"):
        load_grid("grid.yml")


@pytest.mark.parametrize(
    "change",
    [
        {"hyperparams": {"smooth_reward": "n"}},
        {"hyperparams": {"policy_kwargs": {"ortho_init": "no"}}},
        {"hyperparams": {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": "off"}}}},
        {"env_kwargs": {"hard": "n"}},
    ],
)
def test_no_text_counts_as_true(change):
    write_data()
    run = replace(Run("ilcr", "ilcr", "bench_envs:Fine-v0", 1, 0, n_envs=1, expert_data="d.npz"), **change)
    assert "must be true or false" in Planner().plan(run).error
