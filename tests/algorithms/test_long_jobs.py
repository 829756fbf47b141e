import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import Homing, homing_demos, homing_env, quick, same, weights

from sb3_ilcr import ILCR, Demonstrations
from sb3_ilcr.baselines import DRIL, GAIL, SQIL
from sb3_ilcr.updates import Loss, Updater


@pytest.fixture
def demos(tmp_path):
    Demonstrations.load(homing_demos()).save(tmp_path / "demos.npz")
    return tmp_path / "demos.npz"


@pytest.mark.parametrize("algo", [ILCR, GAIL, DRIL, SQIL])
def test_resuming_keeps_the_optimisers_and_never_pretrains_again(algo, demos, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = quick(algo, expert_data=demos.name, device=device).learn(64)
    model.save("model")
    monkeypatch.chdir("/")
    loaded = algo.load(tmp_path / "model.zip", homing_env(), device).learn(0, reset_num_timesteps=False)
    assert same(weights(loaded), weights(model))
    for name, saved in model.get_parameters().items():
        if "optimizer" in name:
            th.testing.assert_close(loaded.get_parameters()[name]["state"], saved["state"], rtol=0, atol=0)
    for name in ("energy_threshold", "disagreement_threshold"):
        assert getattr(loaded, name, None) == getattr(model, name, None)
    assert loaded.learn(32, reset_num_timesteps=False).num_timesteps == 96


def test_a_checkpoint_holds_no_demonstrations(tmp_path):
    sizes = []
    for n_episodes in (2, 400):
        quick(ILCR, expert_data=homing_demos(n_episodes=n_episodes)).learn(32).save(tmp_path / "model")
        sizes.append(sum(each.file_size for each in zipfile.ZipFile(tmp_path / "model.zip").infolist()))
    assert sizes[1] - sizes[0] < 100
    with pytest.raises(ValueError, match=r"ILCR\.load\(path, env=env, expert_data=\.\.\.\)"):
        ILCR.load(tmp_path / "model", homing_env()).learn(32)


def test_moved_demonstrations_can_be_passed_again(demos, tmp_path):
    quick(ILCR, expert_data=demos).learn(32).save(tmp_path / "model")
    moved = demos.rename(tmp_path / "moved.npz")
    with pytest.raises(FileNotFoundError, match=r"have moved.*expert_data=\.\.\..*demos\.npz"):
        ILCR.load(tmp_path / "model", homing_env()).learn(32)
    assert ILCR.load(tmp_path / "model", homing_env(), expert_data=moved).learn(32).num_timesteps == 32


def test_a_kill_during_a_save_leaves_the_previous_checkpoint(tmp_path):
    model = quick(ILCR).learn(32)
    model.save(tmp_path / "model")
    script = f"""
import os, torch
from sb3_ilcr import ILCR
model = ILCR.load({str(tmp_path / "model")!r})
torch.save = lambda *args, **kwargs: os._exit(9)
model.save({str(tmp_path / "model")!r})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == 9
    assert same(weights(ILCR.load(tmp_path / "model")), weights(model))


def test_a_non_finite_loss_stops_training_before_it_reaches_the_weights(device):
    model = quick(ILCR, device=device).learn(32)
    before, model.bc_coef = weights(model), float("nan")
    with pytest.raises(FloatingPointError, match="loss is not finite"):
        model.learn(32)
    assert all(value.equal(before[name]) for name, value in weights(model).items() if "target" not in name)


@pytest.mark.parametrize("algo", [ILCR, GAIL, DRIL, SQIL])
def test_a_non_finite_observation_stops_training(algo, device):
    def broken():
        env = Homing()
        return gym.wrappers.TransformObservation(env, lambda obs: obs * (np.nan if env.steps == 5 else 1), None)

    model = quick(algo, env=make_vec_env(broken, 2), device=device)
    with pytest.raises(FloatingPointError, match="not finite"):
        model.learn(64)
    assert all(each.isfinite().all() for each in weights(model).values())


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("limit", "expected"), [(1.0, [-0.6, -0.8]), (10.0, [-3, -4])])
def test_gradients_are_clipped(fused, limit, expected):
    weight = th.nn.Parameter(th.zeros(2))
    Updater([th.optim.SGD([weight], lr=1.0, fused=fused)], limit).step(Loss(weight @ th.tensor([3.0, 4.0]), {}))
    assert weight.tolist() == pytest.approx(expected)


def test_fused_adam_clips_as_plain_adam_does():
    results = []
    for fused in (False, True):
        weight = th.nn.Parameter(th.zeros(40))
        updater = Updater([th.optim.Adam([weight], lr=0.1, fused=fused)], max_grad_norm=1.0)
        for size in (100.0, 0.01, -5.0):
            updater.step(Loss(size * weight.sum(), {}))
        results.append(weight.detach())
    th.testing.assert_close(*results)
