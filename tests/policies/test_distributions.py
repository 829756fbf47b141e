from math import exp, log, pi

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from toy_envs import Homing, homing_demos, quick

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import BC, DRIL, GAIL
from sb3_ilcr.policies.distributions import ActionClasses, FactoredCategorical
from sb3_ilcr.policies.mixture import Components, GaussianMixture


def close(value, expected):
    return value.tolist() == pytest.approx(expected, abs=1e-4)


def test_box_actions_are_shared_between_two_bins_and_recovered():
    classes = ActionClasses(spaces.Box(-2, 2, (1,)), n_bins=5)
    targets = classes.targets(th.tensor([[0.25], [2.0], [-3.0]]))
    assert targets.squeeze(1).tolist() == [[0, 0, 0.75, 0.25, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]]
    assert close(FactoredCategorical(classes, targets.log()).mode().flatten(), [0.25, 2, -2])


def test_the_greedy_box_action_does_not_average_distant_choices():
    classes = ActionClasses(spaces.Box(-1, 1, (1,)), n_bins=5)
    assert close(FactoredCategorical(classes, th.tensor([[[0.45, 0, 0, 0, 0.55]]]).log()).mode().flatten(), [1])


def test_samples_follow_the_softmax_and_stay_in_each_dimensions_range():
    th.manual_seed(0)
    classes = ActionClasses(spaces.MultiDiscrete([2, 3]), n_bins=0)
    logits = classes.split(th.tensor([1.0, 3.0, 9.0, 1.0, 1.0, 2.0]).log().repeat(20_000, 1))
    samples = FactoredCategorical(classes, logits).sample()
    assert (samples[:, 0].bincount() / 20_000).tolist() == pytest.approx([0.25, 0.75], abs=0.02)
    assert (samples[:, 1].bincount() / 20_000).tolist() == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def mixture(weights, means, n=1):
    """In units with a centre of 10 and a spread of 2. The width is 0.5 in cloning and 0.4 in sampling."""
    components = Components(1, spaces.Box(-np.inf, np.inf, (1,)), len(weights), width=0.5)
    components.fit(th.tensor([8.0, 12.0]), th.tensor([False, True]))
    logits, means = th.tensor(weights).log().repeat(n, 1, 1), th.tensor(means)[:, None].repeat(n, 1, 1)
    return GaussianMixture(components, logits, means)


def test_the_mixtures_losses():
    two, action = mixture([1.0, 3.0], [0.0, 1.0]), th.tensor([[10.0]])
    assert close(two.cloning_loss(action), -0.5 * log(0.25 + 0.75 * exp(-2)))
    assert close(two.log_prob(action), [log(0.25 + 0.75 * exp(-1 / 0.32)) - log(0.4 * (2 * pi) ** 0.5)])
    assert two.classes_of(action).tolist() == [[0]]
    assert close(mixture([1.0], [0.3]).cloning_loss(action), 0.3**2)


def test_the_greedy_action_averages_neighbours_but_not_distant_choices():
    assert close(mixture([0.45, 0.55], [-2.0, 2.0]).mode().flatten(), [14])
    share = 0.4 * exp(-0.02) / (0.4 * exp(-0.02) + 0.6)
    assert close(mixture([0.4, 0.6], [0.1, 0.0]).mode().flatten(), [10 + 2 * 0.1 * share])


def test_samples_follow_the_mixture():
    th.manual_seed(0)
    samples = mixture([1.0, 3.0], [-5.0, 5.0], n=20_000).sample()
    upper = samples[samples > 10]
    assert [len(upper) / 20_000, upper.mean(), upper.std()] == pytest.approx([0.75, 20, 0.8], abs=0.03)


def test_exploration_follows_the_change_between_steps_of_one_episode():
    components = Components(1, spaces.Box(-99, 99, (2,)), 1, width=0.1)
    ramps = th.stack([th.arange(20.0).repeat(2), th.full((40,), 7.0)], 1)
    components.fit(ramps, th.arange(40) % 20 > 0)
    assert close(components.noise * components.spread, [1, 0])


def test_divergences():
    classes = ActionClasses(spaces.Discrete(2), 0)
    even, uneven = (FactoredCategorical(classes, th.tensor([[each]]).log()) for each in ([1.0, 1.0], [1.0, 3.0]))
    assert close(even.divergence_from(uneven), 0.25 * log(0.5) + 0.75 * log(1.5))
    assert close(mixture([1.0], [0.8]).divergence_from(mixture([1.0], [0.0])), 2)


def with_bounds(limit):
    env = gym.Wrapper(Homing(action="box"))
    env.action_space = spaces.Box(-limit, limit, (2,))
    return env


def test_precision_does_not_depend_on_the_bounds():
    demos, obs = homing_demos(action="box"), np.array([[0, 2], [4, 1]], np.float32)
    for limit in (2, 1_000, np.inf):
        model = BC("MlpPolicy", with_bounds(limit), demos, pretrain_steps=400, seed=0, device="cpu").learn()
        assert model.predict(obs, deterministic=True)[0] == pytest.approx(np.array([[1.7, 0], [-1.7, 1.7]]), abs=0.15)


@pytest.mark.parametrize("algo", [ILCR, GAIL, DRIL])
def test_unbounded_actions_train_and_resume(algo, tmp_path):
    model = quick(algo, action="box", env=with_bounds(np.inf)).learn(32)
    model.save(tmp_path / "model")
    loaded = algo.load(tmp_path / "model", with_bounds(np.inf), expert_data=homing_demos(action="box"))
    assert loaded.learn(32, reset_num_timesteps=False).num_timesteps == 64


def test_n_bins_chooses_bins_which_need_bounds():
    assert quick(ILCR, action="box", policy_kwargs={"n_bins": 7}).learn(32).policy.classes.n_classes == 7
    with pytest.raises(ValueError, match="no bounds to spread bins over"):
        quick(ILCR, action="box", env=with_bounds(np.inf), policy_kwargs={"n_bins": 7})
