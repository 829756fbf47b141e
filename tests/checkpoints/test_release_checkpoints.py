"""Checkpoints that version 0.1 wrote open, act the same and resume."""

import json
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import Homing, homing_demos, homing_env, quick, same, weights

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import ALGORITHMS, GAIL, SQIL
from sb3_ilcr.evaluation import evaluate
from sb3_ilcr.loading import load_model

RELEASE = Path(__file__).with_name("release")
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def assert_acts_as_it_did(model, name):
    obs = np.array([episode["obs"][0] for episode in homing_demos(name.split("-")[1], n_episodes=6)])
    batch = model.policy.obs_to_tensor(obs)[0]
    outputs = model.q_net(batch) if isinstance(model, SQIL) else model.policy.get_distribution(batch).entropy()
    np.testing.assert_allclose(outputs.detach(), EXPECTED[name]["outputs"], atol=1e-4)
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], EXPECTED[name]["actions"], atol=1e-4)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.count("-") == 2])
def test_opens_acts_the_same_and_resumes(name, tmp_path):
    algo, observation, action = name.split("-")
    algo, env = ALGORITHMS.get(algo.lower(), PPO), homing_env(observation, action)
    data = {} if algo is PPO else {"expert_data": homing_demos(observation, action, 3), "pretrain_steps": 2}
    model = algo.load(RELEASE / name, env, "cpu", **data)
    assert_acts_as_it_did(model, name)
    model.save(tmp_path / "again")
    assert_acts_as_it_did(load_model(tmp_path / "again"), name)
    before = weights(model)
    model.learn(16, reset_num_timesteps=False)
    changes = [(value - before[key]).abs().max() for key, value in weights(model).items()]
    assert 0 < max(changes) < 0.1


@pytest.mark.parametrize(("name", "end_coef"), [("GAIL-image-discrete", 3), ("GAIL-box-box", 1)])
def test_newer_settings_take_the_values_that_it_was_trained_with(name, end_coef):
    model = GAIL.load(RELEASE / name, policy_kwargs={"net_arch": [8]})
    assert (model.end_coef, model.bc_coef) == (end_coef, 0)


def test_set_parameters_brings_its_layout():
    model = quick(ILCR, "box", "box")
    model.set_parameters(RELEASE / "ILCR-box-box.zip")
    assert_acts_as_it_did(model.learn(0), "ILCR-box-box")
    assert same(model.anchor.state_dict(), model.policy.state_dict())  # The checkpoint has none of its own
    model.anchor = None
    assert same(weights(model), weights(ILCR.load(RELEASE / "ILCR-box-box", device="cpu")))


@pytest.mark.parametrize("algo", [ILCR, SQIL])
def test_missing_statistics_are_demanded(algo):
    path = RELEASE / f"{algo.__name__}-normalised"
    for use in (lambda: evaluate(algo.load(path), Homing, 1), lambda: algo.load(path, VecNormalize(homing_env()))):
        with pytest.raises(ValueError, match="does not hold the statistics"):
            use()
    env = VecNormalize(homing_env())
    env.reset()
    assert algo.load(path, env).get_vec_normalize_env() is env
    assert len(evaluate(algo.load(RELEASE / f"{algo.__name__}-box-discrete"), Homing, 1)) == 1
