"""Models get the statistics that they were trained under, from files of any age."""

import io
import pickle
import sys
import zipfile
from types import ModuleType

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import homing_env

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import BC, SQIL
from sb3_ilcr.envs import make_env
from sb3_ilcr.recording import record

SHORT = {"max_episode_steps": 30}


def actions(*args, **kwargs):
    return record(*args, n_episodes=1, verbose=0, **kwargs).episodes[0].actions


@pytest.mark.parametrize("algorithm", [BC, SQIL, ILCR])
def test_a_checkpoint_of_this_package_brings_its_statistics(algorithm, tmp_path):
    env = VecFrameStack(VecNormalize(make_env("CartPole-v1", 1, env_kwargs=SHORT)), 2)
    model = algorithm("MlpPolicy", env, "bundled", n_demos=1, pretrain_steps=20, seed=0, device="cpu").learn(0)
    model.save(tmp_path / "model")
    expected = actions(model)
    for expert in (tmp_path / "model.zip", algorithm.load(tmp_path / "model")):
        np.testing.assert_array_equal(actions(expert, "CartPole-v1", env_kwargs=SHORT), expected)
    env.venv.norm_obs = False
    assert not np.array_equal(actions(model.policy, env), expected)


@pytest.mark.parametrize("seed", range(2))
def test_an_off_policy_zip_demands_its_statistics(seed, tmp_path):
    for name, wrap in {"raw": lambda env: env, "normalized": VecNormalize}.items():
        SAC("MlpPolicy", wrap(make_vec_env("Pendulum-v1")), buffer_size=99, seed=seed).learn(90).save(tmp_path / name)
    assert len(actions(tmp_path / "raw", "Pendulum-v1", env_kwargs=SHORT)) == 30
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        actions(tmp_path / "normalized", "Pendulum-v1")


def test_statistics_from_the_time_of_gym(tmp_path, monkeypatch):
    env = VecNormalize(make_vec_env("Pendulum-v1", env_kwargs=SHORT))
    model = PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu").learn(32)
    model.save(tmp_path / "model")
    expected = actions(model)
    with monkeypatch.context() as patch:
        for name in ("gym", "gym.spaces"):
            patch.setitem(sys.modules, name, ModuleType(name))
        sys.modules["gym.spaces"].Box = box = type("Box", (), {"__module__": "gym.spaces"})
        env.observation_space = env.action_space = box()
        env.observation_space.shape = (3,)
        (tmp_path / "vec_normalize.pkl").write_bytes(pickle.dumps(env))
    found = actions(tmp_path / "model", "Pendulum-v1", env_kwargs=SHORT, vec_normalize=tmp_path / "vec_normalize.pkl")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:You are probably loading")
def test_a_zip_from_before_actor_and_critic_had_their_own_extractors(tmp_path):
    small = {"features_extractor_kwargs": {"features_dim": 8}}
    model = PPO("CnnPolicy", homing_env("image", "box", 1), policy_kwargs=small, seed=0, device="cpu")
    model.save(tmp_path / "new.zip")
    weights = io.BytesIO()
    th.save({name: each for name, each in model.policy.state_dict().items() if "_features_ex" not in name}, weights)
    with zipfile.ZipFile(tmp_path / "new.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        for name in new.namelist():
            old.writestr(name, weights.getvalue() if name == "policy.pth" else new.read(name))
    np.testing.assert_array_equal(actions(tmp_path / "old.zip", homing_env("image", "box", 1)), actions(model))
