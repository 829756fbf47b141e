import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import demo_writers as writers
import gymnasium as gym
import numpy as np
import pytest
from demo_writers import RandomEnv, flat, play
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_ilcr import Demonstrations, ExpertBuffer
from sb3_ilcr.demos import EnvInfo, Episode, Game

VECTOR = spaces.Box(-5, 5, (3,))
IMAGE = spaces.Box(0, 255, (6, 5, 3), np.uint8)
OBSERVATIONS = [VECTOR, spaces.Discrete(7), IMAGE, spaces.Dict(arm=VECTOR, gear=spaces.Discrete(3))]
ACTIONS = [spaces.Discrete(4), spaces.Box(-1, 3, (2,)), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(3)]
# Each writer, whether its format says how episodes end, and whether it holds their final observations
SPELLINGS = [
    (writers.dicts, True, True),
    (writers.python_lists, True, True),
    (writers.mixed_finals, True, False),
    (writers.flat_with_finals, True, True),
    (writers.dones, False, False),
    (writers.sb2, False, False),
    (writers.episode_files, True, True),
    (writers.native, True, True),
    (writers.imitation_npz, False, True),
    (writers.imitation_pickle, False, True),
    (writers.imitation_folder, False, True),
    (writers.minari_dataset, True, True),
    (writers.minari_arrow, True, True),
    (writers.minari_parquet, True, True),
    (writers.d4rl, True, False),
    (writers.robomimic, False, True),
    (writers.replay_buffer, True, True),
    (writers.table, True, True),
    (writers.spreadsheet, True, True),
]


@pytest.fixture
def env():
    return RandomEnv(VECTOR, ACTIONS[0])


@pytest.fixture
def episodes(env):
    return play(env, 3, seed=1)


@pytest.mark.filterwarnings("ignore:Skipped .*notes.txt")
@pytest.mark.parametrize("observation_space", OBSERVATIONS, ids=["vector", "discrete", "image", "dict"])
@pytest.mark.parametrize(("write", "has_ends", "has_finals"), SPELLINGS, ids=[s[0].__name__ for s in SPELLINGS])
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(action_space=st.sampled_from(ACTIONS), n_episodes=st.integers(1, 4), seed=st.integers(0, 1000))
def test_every_spelling_gives_the_same_batches(
    observation_space, write, has_ends, has_finals, action_space, n_episodes, seed
):
    if write is writers.imitation_folder and isinstance(observation_space, spaces.Dict):
        observation_space = VECTOR  # imitation cannot save dicts in this format
    if write in (writers.table, writers.spreadsheet) and observation_space is IMAGE:
        observation_space = spaces.Box(0, 255, (6, 5, 1), np.uint8)  # Columns do not say where channels go
    env = RandomEnv(observation_space, action_space)
    episodes = play(env, n_episodes, seed)
    with tempfile.TemporaryDirectory() as folder:
        demos = Demonstrations.load(write(episodes, env, Path(folder)))
    buffer, expected, steps = ExpertBuffer(demos, env), flat(episodes), np.arange(len(demos))

    assert [len(episode) for episode in demos.episodes] == [len(episode["actions"]) for episode in episodes]
    assert demos.returns == [episode["rewards"].sum() for episode in episodes]
    assert_equal(buffer.observations(steps), expected["obs"])
    assert observation_space.contains(writers.take(buffer.observations([0]), 0))
    assert buffer.actions.dtype == action_space.dtype
    assert_allclose(buffer.actions, expected["actions"], rtol=0, atol=1e-6 if write is writers.replay_buffer else 0)
    assert_equal(buffer.transitions(steps)[1], expected["terminations"] & has_ends)
    assert buffer.n_unknown_ends == (0 if has_ends else n_episodes)
    if has_finals:
        assert_equal(buffer.transitions(steps)[0], flat(episodes, slice(1, None))["obs"])


def test_what_counts_as_a_demonstration(episodes, tmp_path):
    lives = flat(episodes)
    assert Demonstrations.load(lives, n_demos=2).n_episodes == 2
    first = Demonstrations.load([lives, episodes[0]], n_demos=1)
    assert (first.n_demos, first.n_episodes, first.returns) == (1, 3, [e["rewards"].sum() for e in episodes])
    atari = EnvInfo(preprocessing={"terminal_on_life_loss": True})
    assert Demonstrations.load([lives], env=atari).returns == [lives["rewards"].sum()]
    Demonstrations.load([lives, episodes[0]]).save(tmp_path / "games.npz")
    assert Demonstrations.load(tmp_path / "games.npz", n_demos=1).n_episodes == 3
    both = Demonstrations.load([tmp_path / "games.npz", lives], n_demos=1)
    assert (both.n_episodes, len(both.returns)) == (4, 4)
    with pytest.raises(ValueError, match=r"n_demos=3, but .*games.npz holds only 2"):
        Demonstrations.load(tmp_path / "games.npz", n_demos=3)


@pytest.mark.parametrize("n_demos", [0, -1, 1.5, True, "2"])
def test_n_demos_is_a_count(episodes, n_demos):
    with pytest.raises(ValueError, match="whole number of at least 1"):
        Demonstrations.load(episodes, n_demos)


def test_one_array_per_episode(episodes):
    demos = Demonstrations.load({name: [episode[name] for episode in episodes] for name in episodes[0]})
    assert_equal([episode.obs for episode in demos.episodes], [episode["obs"] for episode in episodes])


def test_one_flag_for_a_whole_episode():
    (episode,) = Demonstrations.load({"obs": [0, 1, 2], "actions": [0, 0], "terminated": True}).episodes
    assert (len(episode), episode.end) == (2, "terminated")


def test_a_logged_reset_is_not_a_final_observation():
    obs = np.arange(5.0)
    demos = Demonstrations.load({"obs": obs[:-1], "next_obs": obs[1:], "actions": [0] * 4, "dones": [0, 1, 0, 0]})
    assert [episode.obs.tolist() for episode in demos.episodes] == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize(("shared", "first"), [(False, [3, 4]), (True, [4])])
def test_replay_buffer_columns_and_ring(shared, first):
    options = {"optimize_memory_usage": shared, "handle_timeout_termination": False}
    buffer = ReplayBuffer(8, spaces.Box(0, 99, (1,)), spaces.Discrete(2), "cpu", n_envs=2, **options)
    for t in range(7):
        obs = np.array([[t], [t + 50]])
        buffer.add(obs, obs + 1, np.zeros(2), np.zeros(2), np.array([t == 4, False]), [{}, {}])
    demos = Demonstrations.load(buffer)
    steps = [episode.obs[: len(episode), 0].tolist() for episode in demos.episodes]
    assert steps == [first, [5, 6], [t + 50 for t in (*first, 5, 6)]]
    assert {episode.end for episode in demos.episodes} == {"unknown"}


def test_minari_by_id(env, episodes, tmp_path, monkeypatch):
    dataset = writers.minari_dataset(episodes, env, tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert len(Demonstrations.load("test/expert-v0")) == dataset.total_steps
    assert Demonstrations.load(dataset.filter_episodes(lambda episode: episode.id > 0)).n_episodes == 2
    with pytest.raises(FileNotFoundError, match="minari download test/other-v0"):
        Demonstrations.load("test/other-v0")


def test_minari_never_builds_the_env_that_a_file_names(env, episodes, tmp_path):
    path = writers.minari_dataset(episodes, env, tmp_path).storage.data_path / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps({**metadata, "env_spec": gym.spec("CartPole-v1").to_json()}))
    with pytest.raises(ValueError, match="would run the code"):
        Demonstrations.load(path.parent)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_old_and_new_pickles(env, episodes, tmp_path, protocol):
    episodes[0]["obs"] = np.asfortranarray(episodes[0]["obs"].astype(">f4"))
    demos = Demonstrations.load(
        writers.imitation_pickle(episodes, env, tmp_path, protocol, ("obs", "acts", "infos", "rews"))
    )
    assert_equal([episode.obs for episode in demos.episodes], [episode["obs"] for episode in episodes])
    (tmp_path / "dicts.pkl").write_bytes(pickle.dumps(episodes, protocol))
    assert_equal(ExpertBuffer(tmp_path / "dicts.pkl", env).observations(slice(None)), flat(episodes)["obs"])


def test_loading_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "demo.pkl").write_bytes(pickle.dumps([MakesFolder()]))
    np.savez(tmp_path / "demo.npz", obs=np.array([MakesFolder()]), actions=[0])
    with pytest.raises(ValueError, match=r"demo.pkl.*\.mkdir, which is not allowed"):
        Demonstrations.load(tmp_path / "demo.pkl")
    with pytest.raises(ValueError, match=r"demo.npz, array 'obs'.*\.mkdir, which is not allowed"):
        Demonstrations.load(tmp_path / "demo.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "module"),
    [(writers.d4rl, "h5py"), (writers.imitation_folder, "pyarrow"), (writers.minari_arrow, "minari")],
)
def test_a_missing_library_gets_an_install_hint(env, episodes, tmp_path, monkeypatch, write, module):
    source = write(episodes, env, tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f'pip install "?{module}'):
        Demonstrations.load(source)


def test_loading_does_not_import_torch(env, episodes, tmp_path):
    code = "import sys, sb3_ilcr; print(len(sb3_ilcr.Demonstrations.load(sys.argv[1])), 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, writers.native(episodes, env, tmp_path)]
    assert subprocess.check_output(command, text=True).split() == [str(len(flat(episodes)["actions"])), "False"]


@pytest.mark.parametrize("action_space", ACTIONS, ids=str)
def test_native_keeps_everything(tmp_path, action_space):
    bounded = spaces.Box(np.float32([-np.inf, 0.1]), np.float32([np.inf, 3.4e38]))
    space = spaces.Dict(camera=IMAGE, speed=bounded, touch=spaces.Box(0, 1, (2,), bool))
    info = EnvInfo("Robot-v1", space, action_space, {"frame_skip": 4}, ["LEFT", "RIGHT"])
    lives = [
        Episode(episode["obs"], episode["actions"], end=end)
        for episode, end in zip(
            play(RandomEnv(space, action_space), 3, 0), ("terminated", "truncated", "unknown"), strict=True
        )
    ]
    Demonstrations([Game(lives[:2], 21, info), Game(lives[2:])]).save(tmp_path / "robot.demos")
    assert [path.name for path in tmp_path.iterdir()] == ["robot.demos"]
    demos = Demonstrations.load(tmp_path / "robot.demos")
    assert [(game.score, game.env, len(game.episodes)) for game in demos.games] == [(21, info, 2), (None, None, 1)]
    assert_equal(*([(e.obs, e.actions, e.rewards, e.end) for e in episodes] for episodes in (demos.episodes, lives)))


@pytest.mark.parametrize(("axis", "channels"), [(1, 1), (-1, 1), (1, 3), (-1, 3)])
def test_native_stores_each_frame_of_a_stack_once(tmp_path, axis, channels):
    frames = np.moveaxis(np.random.default_rng(0).integers(256, size=(23, channels, 20, 20), dtype=np.uint8), 1, axis)
    stacks = np.concatenate([frames[i : i + 20] for i in range(4)], axis)
    Demonstrations.load({"obs": stacks, "actions": np.zeros(20)}).save(tmp_path / "stacks.npz")
    with np.load(tmp_path / "stacks.npz") as file:
        assert_equal(file["0/0/0/obs"], frames)
    assert_equal(Demonstrations.load(tmp_path / "stacks.npz").episodes[0].obs, stacks)


def test_version_1_as_documented_stays_readable(tmp_path):
    env = {
        "env_id": "Line-v0",
        "observation_space": {"type": "Box", "shape": [1], "dtype": "float32", "low": "0", "high": "inf"},
        "action_space": {"type": "Discrete", "n": 2, "start": 0},
        "preprocessing": {},
        "action_meanings": None,
    }
    game = {"env": 0, "score": 7, "episodes": [{"end": "terminated", "obs": {"": None}}]}
    for version in (1, 2):
        metadata = json.dumps({"version": version, "envs": [env], "demonstrations": [[game]]}).encode()
        np.savez(tmp_path / f"{version}.npz", sb3_ilcr=metadata, **{"0/0/0/obs": [[1.0], [2.0]], "0/0/0/actions": [1]})
    demos = Demonstrations.load(tmp_path / "1.npz")
    assert (len(demos), demos.returns, demos.episodes[0].end) == (1, [7], "terminated")
    assert demos.env == EnvInfo("Line-v0", spaces.Box(0, np.inf, (1,)), spaces.Discrete(2))
    with pytest.raises(ValueError, match=r"2.npz.*version 2.*Upgrade"):
        Demonstrations.load(tmp_path / "2.npz")


def test_an_interrupted_save_keeps_the_old_file(env, episodes, tmp_path, monkeypatch):
    path = writers.native(episodes, env, tmp_path)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zipfile.ZipFile, "open", interrupt)
        Demonstrations.load(episodes[:1]).save(path)
    assert Demonstrations.load(path).n_episodes == 3
    assert list(tmp_path.iterdir()) == [path]


def test_the_manual_s_examples(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "demonstrations.md").read_text()
    monkeypatch.chdir(tmp_path)
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, {})
    assert Demonstrations.load("cartpole.npz").env.env_id == "CartPole-v1"
    Path("play.csv").write_text(re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1])
    assert [(len(episode), episode.n_obs) for episode in Demonstrations.load("play.csv").episodes] == [(2, 3), (1, 1)]
