import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from toy_envs import ACTIONS, Homing, homing_demos, homing_env, quick, same, weights

from sb3_ilcr import ILCR, Demonstrations
from sb3_ilcr.baselines import BC
from sb3_ilcr.evaluation import evaluate


def test_callbacks_see_progress(tmp_path):
    scores = EvalCallback(homing_env(n_envs=1), eval_freq=5, n_eval_episodes=1, log_path=tmp_path / "log", verbose=0)
    quick(BC, pretrain_steps=20).learn(callback=[CheckpointCallback(5, tmp_path / "saved"), scores])
    assert sorted(os.listdir(tmp_path / "saved")) == sorted(f"rl_model_{n}_steps.zip" for n in (5, 10, 15, 20))
    assert scores.evaluations_timesteps == [5, 10, 15, 20]


def test_an_env_needs_only_its_spaces():
    class SpacesOnly(gym.Env):
        observation_space, action_space = Homing().observation_space, Homing().action_space

    assert same(weights(quick(BC, env=SpacesOnly()).learn()), weights(quick(BC).learn()))


@pytest.mark.parametrize(
    ("observation", "action", "inferred"),
    [
        ("discrete", "discrete", ACTIONS["discrete"]),
        ("box", "box", spaces.Box(-1.7, 1.7, (2,))),
        ("box", "multi_discrete", spaces.MultiDiscrete([3, 3])),
        ("box", "multi_binary", ACTIONS["multi_binary"]),
    ],
)
def test_a_clone_with_no_simulator_plays_the_task(observation, action, inferred, tmp_path):
    n_steps = 600 if action == "box" else 150
    model = BC("MlpPolicy", None, homing_demos(observation, action), pretrain_steps=n_steps, seed=0).learn()
    assert model.action_space == inferred
    model.save(tmp_path / "model")
    assert np.mean(evaluate(BC.load(tmp_path / "model"), Homing(observation, action), 8)) > 9


def test_given_spaces_and_stacks_are_kept_when_resuming(tmp_path):
    Demonstrations.load(homing_demos("image", n_episodes=2)).save(tmp_path / "demos.npz")
    arguments = {"action_space": spaces.Discrete(12), "n_stack": 2, "pretrain_steps": 1, "batch_size": 2}
    BC("CnnPolicy", None, tmp_path / "demos.npz", **arguments).learn().save(tmp_path / "model")
    model = BC.load(tmp_path / "model").learn()
    assert (model.observation_space.shape, model.action_space.n, model._n_updates) == ((2, 40, 40), 12, 2)


def test_what_cannot_work_without_an_env_says_so():
    with pytest.raises(ValueError, match="BC can clone without"):
        ILCR("MlpPolicy", None, homing_demos(n_episodes=1))
    with pytest.raises(ValueError, match="takes the spaces from expert_data"):
        BC("MlpPolicy", None, "bundled")
