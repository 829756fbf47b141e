import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import BC
from sb3_ilcr.policies.linear import LinearLaw, robust_fit

GAINS = np.array([[-3, -1, 3], [0.5, 0, 0]], np.float32)


def test_the_fit_ignores_outliers_and_unusable_steps():
    features = th.linspace(-1, 1, 41, dtype=th.float64)[:, None]
    targets = 2 * features.T.repeat(2, 1)
    targets[0, 30:33], targets[1, :30] = 9, -5
    usable = th.stack([th.ones(41, dtype=th.bool), th.arange(41) >= 30])
    np.testing.assert_allclose(robust_fit(features, targets, usable), [[2], [2]], atol=0.01)


def test_only_dimensions_that_are_linear_keep_a_law():
    features = th.randn(400, 2, generator=th.Generator().manual_seed(0))
    x, y = features.T
    actions = th.stack([(2 * x - y).clamp(-1, 1), x + y.square(), x.sign(), th.zeros(400)], 1)
    law, bounds = LinearLaw(2, 4), th.tensor([1, th.inf, 1, 1])
    law.fit(features, actions, -bounds, bounds)
    np.testing.assert_allclose(law(th.tensor([[5.0, 9.5], [5, 0]])), [[0.5, 0, 0, 0], [1, 0, 0, 0]], atol=0.02)


def test_a_law_that_holds_only_once_the_expert_has_settled_is_left_out():
    features = th.randn(400, 1, generator=th.Generator().manual_seed(0))
    actions = th.cat([3 * features[:80].cos(), features[80:]])
    law = LinearLaw(1, 1)
    law.fit(features, actions, th.tensor([-9.0]), th.tensor([9.0]))
    assert not law(features).any()


def test_too_few_steps_give_no_law():
    features = th.randn(10, 8)
    law = LinearLaw(8, 1)
    law.fit(features, features[:, :1], th.tensor([-9.0]), th.tensor([9.0]))
    assert not law(features).any()


class Controlled(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, seed=None, options=None):
        return np.zeros(3, np.float32), {}


@pytest.fixture
def demos():
    states = np.random.default_rng(0).normal(size=(4, 30, 3)).astype(np.float32)
    return [{"obs": each, "actions": each @ GAINS.T} for each in states]


def test_a_linear_controller_is_cloned_far_beyond_its_demonstrations(demos, tmp_path, device):
    BC("MlpPolicy", Controlled(), demos, pretrain_steps=200, seed=0, device=device).learn().save(tmp_path / "model")
    far = np.array([[6, -5, 7], [-8, 2, -7]], np.float32)
    np.testing.assert_allclose(BC.load(tmp_path / "model").predict(far, deterministic=True)[0], far @ GAINS.T, atol=0.2)


def test_learning_from_scratch_gets_no_law(demos):
    assert not ILCR("MlpPolicy", Controlled(), demos, pretrain_steps=0).learn(0).policy.law.weight.any()
