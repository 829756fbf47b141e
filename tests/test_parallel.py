import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_ilcr import parallel
from sb3_ilcr.envs import make_env
from sb3_ilcr.parallel import ParallelVecEnv


def assert_same_play(first, second, n_steps):
    np.testing.assert_equal(first.reset(), second.reset())
    n_ends = 0
    for actions in np.random.default_rng(0).integers(first.action_space.n, size=(n_steps, first.num_envs)):
        steps = first.step(actions), second.step(actions)
        for info in steps[0][3] + steps[1][3]:
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(*steps)
        n_ends += steps[0][2].sum()
    assert n_ends >= first.num_envs


@pytest.mark.parametrize(("threads", "n_envs", "expected"), [(1, 8, 1), (2, 8, 2), (16, 16, 3), (8, 5, 2), (8, 1, 1)])
def test_processes_follow_the_threads_and_the_envs(monkeypatch, threads, n_envs, expected):
    monkeypatch.setattr(parallel.th, "get_num_threads", lambda: threads)
    assert parallel.default_processes(n_envs) == expected


def test_atari_on_two_cores_gives_the_frames_of_stock_sb3(monkeypatch):
    sticky = {"repeat_action_probability": 0.25}
    serial = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", 5, seed=3, env_kwargs=sticky), 4)
    assert isinstance(make_env("BreakoutNoFrameskip-v4", 4).unwrapped, DummyVecEnv)
    monkeypatch.setattr(parallel.th, "get_num_threads", lambda: 2)
    shared = make_env("BreakoutNoFrameskip-v4", 5, seed=3)
    assert isinstance(shared.unwrapped, ParallelVecEnv)
    assert not shared.unwrapped._started
    assert_same_play(serial, shared, 200)
    np.testing.assert_equal(serial.get_images(), shared.get_images())
    shared.close()


class Marked(gym.Wrapper):
    mark = None

    def pid(self):
        return os.getpid()


def test_attributes_errors_and_the_end_of_a_worker():
    env = make_vec_env(
        "CartPole-v1", 3, 0, wrapper_class=Marked, vec_env_cls=ParallelVecEnv, vec_env_kwargs={"n_processes": 2}
    )
    env.set_attr("mark", 7, indices=[1, -1])
    assert env.get_attr("mark") == [None, 7, 7]
    assert env.env_is_wrapped(Monitor) == [True] * 3
    own, _, other = env.env_method("pid")
    assert own == os.getpid() != other
    with pytest.raises(AttributeError, match="missing"):
        env.get_attr("missing", 2)
    # An error in this process leaves the worker's answer unread, which must not be taken for the next one.
    env.reset()
    with pytest.raises(AssertionError, match="invalid"):
        env.step(np.array([5, 0, 0]))
    env.seed(1)
    assert_same_play(env, make_vec_env("CartPole-v1", 3, 1), 60)

    os.kill(other, 9)
    with pytest.raises(RuntimeError, match="has ended"):
        env.reset()
    env.close()


SCRIPT = """
import torch
from sb3_ilcr import ILCR, parallel
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.envs import make_env

torch.set_num_threads(2)
game, weights = "SpaceInvadersNoFrameskip-v4", []
demos = load_bundled(game, 1)
for parallel.MAX_PROCESSES in (1, 2):
    model = ILCR("CnnPolicy", make_env(game, 4), demos, pretrain_steps=1, n_steps=16, seed=0, device="cpu").learn(128)
    weights.append(model.policy.parameters_to_vector())
    print(type(model.env.unwrapped).__name__, torch.get_num_threads())
print((weights[0] == weights[1]).all())
"""


def test_a_script_with_no_main_guard_learns_the_same_weights_and_ends_without_close(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout, done.stderr) == (0, "DummyVecEnv 2\nParallelVecEnv 2\nTrue\n", "")
