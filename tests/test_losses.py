from math import e, log

import pytest
import torch as th
from gymnasium import spaces
from toy_envs import quick

from sb3_ilcr import ILCR, losses
from sb3_ilcr.baselines import BC
from sb3_ilcr.policies.distributions import ActionClasses, FactoredCategorical
from sb3_ilcr.rewards.smoothness import slope_penalty


def close(value, expected):
    return value.tolist() == pytest.approx(expected, abs=1e-5)


def test_eq_2_is_the_cross_entropy():
    logits = th.tensor([[[1.0, 3.0]], [[1.0, 1.0]]]).log()
    assert close(losses.bc_loss(logits, th.tensor([[[0.0, 1.0]], [[1.0, 0.0]]])), (log(4 / 3) + log(2)) / 2)


def test_eq_5():
    assert close(losses.energy(th.tensor([[[1.0, 2.0, 5.0]], [[1.0, 1.0, 1.0]]]).log()), [-log(8), -log(3)])


def test_eq_5_sums_over_joint_actions():
    assert close(losses.energy(th.tensor([[[1.0, 2.0], [3.0, 4.0]]]).log()), [-log(3 + 4 + 6 + 8)])


def test_eq_6():
    expert, learner = -th.tensor([2.0, 4.0]).log(), -th.tensor([1.0, 3.0]).log()
    assert close(losses.ratio_energy_loss(expert, learner), -log(6 / 10))
    assert close(losses.logistic_energy_loss(expert, learner), -log(2 / 3 * 4 / 5 * 1 / 2 * 1 / 4) / 4)


def test_eq_7():
    # The products are the logs of 1, 3 and 2 for the expert, whose actions are 0, 0 and 1, and of 4 for the learner.
    queries, keys = th.tensor([[1.0], [3.0], [2.0], [4.0]]).log() / 2, th.full((4, 1), 2.0)
    loss = losses.ratio_contrastive_loss(queries, keys, th.tensor([[0], [0], [1]]))
    assert close(loss, -log((1 + 3) / 2 / 10) - log(2 / 10))


def test_matching_loss_pairs_states_that_share_an_action():
    total = log(e + 2)  # Every query has a cosine of 1 with its own key and 0 with the other two.
    arguments = 5 * th.eye(3), th.eye(3)
    assert close(losses.matching_contrastive_loss(*arguments, th.tensor([[0], [1]]), 1.0), total - 1)
    assert close(losses.matching_contrastive_loss(*arguments, th.tensor([[1], [1]]), 1.0), total - (0.5 + 0.5 + 1) / 3)


def test_eq_8():
    """With zero weights, all nine logits and every product are 0."""
    model = quick(
        ILCR, bc_coef=2.0, energy_coef=3.0, contrastive_coef=5.0, energy_loss="ratio", contrastive_loss="ratio",
        consistency_coef=7.0, policy_kwargs={"offset_logits": False},
    ).learn(32)  # fmt: skip
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    expert = model.expert_buffer.sample(4)._replace(actions=th.tensor([0, 0, 4, 7]))
    loss = model.imitation_loss(expert)
    assert close(loss.total, (2 + 7) * log(9) + 3 * log(2) + 5 * 3 * log(8))
    assert close(loss.metrics["expert_energy"], -log(9))


def test_the_consistency_loss_clones_the_sharpened_target():
    logits, target = th.tensor([[[1.0, 3.0]]]).log(), th.tensor([[[2.0, 1.0]]]).log()
    assert close(losses.consistency_loss(logits, target, temperature=0.5), 0.8 * log(4) + 0.2 * log(4 / 3))


def test_the_prior_is_shared_among_the_experts_steps_and_spares_the_critic():
    """Logits that are all equal cost log(9). There are 36 expert steps."""
    model = quick(BC, prior_coef=3.0, policy_kwargs={"net_arch": [4]})
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    model.policy.mlp_extractor.policy_net[0].bias.data[:2] = th.tensor([3.0, -4.0])
    model.policy.mlp_extractor.value_net[0].bias.data[:] = 100
    loss = model._clone_batch(model.policy, model.expert_buffer.sample(4))
    assert close(loss.total, log(9) + 3 * 25 / (2 * 36))


TERMS = ("energy", "contrastive", "consistency")


@pytest.mark.parametrize("term", TERMS)
def test_a_weight_of_zero_switches_its_loss_off(term):
    model = quick(ILCR, "image", **{f"{term}_coef": 0}).learn(32)
    logged = {name for name in TERMS if f"train/{name}_loss" in model.logger.name_to_value}
    assert logged == set(TERMS) - {term}


def test_the_slope_penalty_is_in_the_experts_standard_deviations():
    policy = quick(ILCR).policy
    policy.inputs[0].std[:] = th.tensor([2.0, 0.5])
    penalty = slope_penalty(lambda obs: obs @ th.tensor([3.0, 4.0]), policy, th.rand(5, 2), th.rand(5, 2))
    assert close(penalty, 6**2 + 2**2)


def test_the_policy_loss_clips_only_what_would_gain():
    log_ratio = th.tensor([2.0, 2.0, 0.5]).log()
    assert close(losses.clipped_policy_loss(log_ratio, th.tensor([1.0, -1.0, -1.0]), 0.2), -(1.2 - 2 - 0.8) / 3)


def test_box_actions_are_shared_between_two_bins_and_recovered():
    classes = ActionClasses(spaces.Box(-2, 2, (1,)), n_bins=5)
    targets = classes.targets(th.tensor([[0.25], [2.0], [-3.0]]))
    assert targets.squeeze(1).tolist() == [[0, 0, 0.75, 0.25, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0]]
    assert close(FactoredCategorical(classes).proba_distribution(targets.log()).mode().flatten(), [0.25, 2, -2])


def test_the_greedy_box_action_does_not_average_distant_choices():
    distribution = FactoredCategorical(ActionClasses(spaces.Box(-1, 1, (1,)), n_bins=5))
    assert close(distribution.proba_distribution(th.tensor([[[0.45, 0, 0, 0, 0.55]]]).log()).mode().flatten(), [1])


def test_samples_follow_the_softmax_and_stay_in_each_dimensions_range():
    th.manual_seed(0)
    classes = ActionClasses(spaces.MultiDiscrete([2, 3]), n_bins=0)
    logits = classes.split(th.tensor([1.0, 3.0, 9.0, 1.0, 1.0, 2.0]).log().repeat(20_000, 1))
    samples = FactoredCategorical(classes).proba_distribution(logits).sample()
    assert (samples[:, 0].bincount() / 20_000).tolist() == pytest.approx([0.25, 0.75], abs=0.02)
    assert (samples[:, 1].bincount() / 20_000).tolist() == pytest.approx([0.25, 0.25, 0.5], abs=0.02)
