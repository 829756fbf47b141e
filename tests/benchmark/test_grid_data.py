"""Which demonstrations a run gets, and the expert's score that goes with them."""

import pickle
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import homing_demos, homing_env

from sb3_ilcr.benchmark.data import Source, make_demonstrations
from sb3_ilcr.benchmark.grid import Run, load_grid
from sb3_ilcr.benchmark.mse import MSE
from sb3_ilcr.benchmark.rows import read_rows
from sb3_ilcr.cli import main
from sb3_ilcr.demos import Demonstrations, EnvInfo, Episode, Game
from sb3_ilcr.demos.bundled import load_bundled

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
TASKS = {run.env.split("/")[1]: run for run in load_grid(BENCHMARKS / "tasks.yml")}
INVADERS = "SpaceInvadersNoFrameskip-v4"


def save(path, *lengths, last_ends=True):
    """Episodes that earn 1 a step."""
    n_steps, ends = sum(lengths), np.cumsum(lengths) - 1
    terminations = np.isin(np.arange(n_steps), ends if last_ends else ends[:-1])
    obs = np.random.default_rng(n_steps).random((n_steps, 4))
    np.savez(path, obs=obs, actions=np.zeros(n_steps), rewards=np.ones(n_steps), terminations=terminations)
    return str(path)


def test_the_experts_score_is_per_episode_however_the_files_group_them(tmp_path):
    files = [save(tmp_path / "monday.npz", 10, 20, 30), save(tmp_path / "tuesday.npz", 40)]
    assert Source(files, "CartPole-v1").expert_score == Source(str(tmp_path), "CartPole-v1").expert_score == 25


def test_an_unfinished_last_episode_is_no_score(tmp_path):
    assert Source(save(tmp_path / "a.npz", 10, 20, 3, last_ends=False), "CartPole-v1").expert_score == 15


def test_a_score_from_another_env_is_not_the_experts(tmp_path):
    shorter = {"max_episode_steps": 15}
    assert "limit of 15" in Source(save(tmp_path / "a.npz", 10, 20), "CartPole-v1", shorter).unknown_because
    assert Source("bundled", "CartPole-v1", shorter).expert_score is None


def test_an_atari_score_needs_whole_games_and_true_rewards(tmp_path):
    plain = Source(save(tmp_path / "plain.npz", 10, 20), INVADERS)
    assert plain.expert_score is None and "clipped" in plain.unknown_because
    lives = [Episode(np.zeros((2, 4)), np.zeros(2), np.ones(2), "terminated") for _ in range(3)]
    env = EnvInfo(INVADERS, preprocessing={"terminal_on_life_loss": True})
    Demonstrations([Game(lives, 600, env)]).save(tmp_path / "recorded.npz")
    assert Source(str(tmp_path / "recorded.npz"), INVADERS).expert_score == 600


def test_fresh_demos_give_each_seed_its_own(tmp_path):
    run = Run("bc", "bc", "CartPole-v1", n_demos=2, seed=1, fresh_demos=True)
    source = Source(save(tmp_path / "a.npz", 5, 6, 7, 8), run.env)
    assert list(map(len, pickle.loads(source.pickled(run)).episodes)) == [7, 8]
    assert source.digest(run) == source.digest(replace(run, seed=0))
    with pytest.raises(ValueError, match="seed 2 needs 6"):
        source.digest(replace(run, seed=2))
    assert np.array_equal(make_demonstrations(run).episodes[1].obs, load_bundled(run.env, 4).episodes[3].obs)


def test_the_control_grid_reports_on_five_episodes_that_tuning_did_not_use():
    assert {index for run in load_grid(BENCHMARKS / "control.yml") for index in run.demos} == set(range(10, 15))


@pytest.mark.usefixtures("in_process")
def test_a_tables_own_columns_can_be_named():
    rows = [f"{step // 10},{step / 20},{step % 7 / 7},1,{2 * (step // 10)}" for step in range(20)]
    Path("log.csv").write_text("\n".join(["go,here,there,shove,pay", *rows]))
    Path("grid.yml").write_text("{envs: ['bench_envs:Fine-v0'], n_demos: [2], variants: {mse: {n_updates: 30}}}")
    columns = ["obs=here,there", "actions=shove", "episode=go", "rewards=pay"]
    assert main(["benchmark", "grid.yml", "--expert-data", "log.csv", "--columns", *columns]) == 0
    (row,) = read_rows(["results"])
    assert (row["score"], row["reference"]["expert"]) == (20, 10)


@pytest.mark.usefixtures("in_process")
def test_a_demonstrators_grid_reports_success_rates(capsys):
    Path("grid.yml").write_text(
        "{envs: ['bench_envs:Fine-v0'], expert_data: {demonstrator: 'bench_envs:always_one'}, n_demos: [2],"
        " eval_episodes: 3, variants: {mse: {n_updates: 30}}}"
    )
    assert main(["benchmark", "grid.yml", "--fresh-demos", "--save-models", "models"]) == main(["report"]) == 0
    (row,) = read_rows(["results"])
    assert (row["reference"]["expert"], row["env_steps"], row["pretrained_scores"]) == (20, 0, [20] * 3)
    assert "| mse | 1.00 (n=1) |\n| *expert* | 1.00 |" in capsys.readouterr().out
    assert MSE.load(f"models/{row['id']}.zip").predict(np.full(2, 0.5), deterministic=True)[0] == 1


@pytest.mark.parametrize("run", TASKS.values(), ids=TASKS)
def test_each_tasks_demonstrator_succeeds_and_idling_does_not(run):
    needs = {"PickAndPlace": "gymnasium_robotics", "Reacher": "mujoco", "DoorKey": "minigrid", "Lander": "Box2D"}
    pytest.importorskip(next((module for name, module in needs.items() if name in run.env), "numpy"))
    clumsy = "Clumsy" in run.env
    runs = [replace(run, n_demos=10 if clumsy else 2, seed=seed) for seed in (0, 1)]
    episodes = [episode for each in runs for episode in make_demonstrations(each).episodes]
    success_rate = np.mean([episode.success for episode in episodes])
    assert 0 < success_rate < 1 if clumsy else success_rate == 1
    assert len({episode.actions.tobytes() for episode in episodes}) > len(episodes) / 2
    with gym.make(run.env) as env:
        env.reset(seed=1)
        assert not env.step(np.zeros_like(episodes[0].actions[0])[()])[-1]["is_success"]


@pytest.mark.parametrize(
    ("observation", "action"),
    [("box", "box"), ("discrete", "discrete"), ("box", "multi_binary"), ("dict", "multi_discrete")],
)
def test_mse_copies_the_expert_in_any_spaces(observation, action):
    demos = homing_demos(observation, action, 5)
    model = MSE(None, homing_env(observation, action), demos, n_updates=120, batch_size=32, seed=0).learn()
    predicted, _ = model.predict(demos[0]["obs"], deterministic=True)
    assert np.abs(predicted - demos[0]["actions"]).mean() < 0.1
