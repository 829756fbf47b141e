from math import e, log

import pytest
import torch as th
from toy_envs import quick

from sb3_ilcr import ILCR, losses
from sb3_ilcr.baselines import BC
from sb3_ilcr.buffers import ExpertSamples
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
    """The network is set by hand: its latent is the observation, and its logits are x log 2 and eight zeros."""
    model = quick(
        ILCR, bc_coef=2.0, energy_coef=3.0, contrastive_coef=5.0, energy_loss="ratio", contrastive_loss="ratio",
        bc_fade=0, prior_coef=0, sparsity_coef=0, smoothness_coef=0, noise_std=0,
        policy_kwargs={"offset_logits": False, "net_arch": [], "fit_inputs": False},
    )  # fmt: skip
    head = model.policy.action_net
    head.weight.data.zero_()[0, 0] = log(2)
    model.contrastive.w_c.data = th.tensor([[0.0, 0.0], [0.0, log(3)]])
    model.learner_buffer.add(th.zeros(1, 2), th.zeros(1))
    loss = model.imitation_loss(ExpertSamples(th.tensor([[1.0, 0.0], [2.0, 1.0]]), th.tensor([0, 4])))
    # The expert's densities are 2 + 8 and 4 + 8, and the learner's 9 twice. The products are the logs of 1, 3, 1 and 1.
    cloning, energy, contrastive = -(log(2 / 10) + log(1 / 12)) / 2, -log(22 / 40), -log(1 / 6) - log(3 / 6)
    assert close(loss.total, 2 * cloning + 3 * energy + 5 * contrastive)


def test_the_consistency_loss_clones_the_sharpened_target():
    logits, target = th.tensor([[[1.0, 3.0]]]).log(), th.tensor([[[2.0, 1.0]]]).log()
    assert close(losses.consistency_loss(logits, target, temperature=0.5), 0.8 * log(4) + 0.2 * log(4 / 3))


def test_the_prior_is_shared_among_the_experts_steps_and_spares_the_critic():
    """Logits that are all equal cost log(9). There are 36 expert steps."""
    model = quick(BC, prior_coef=3.0, sparsity_coef=0, policy_kwargs={"net_arch": [4]})
    for parameter in model.policy.parameters():
        parameter.data.zero_()
    model.policy.mlp_extractor.policy_net[0].bias.data[:2] = th.tensor([3.0, -4.0])
    model.policy.mlp_extractor.value_net[0].bias.data[:] = 100
    loss = model._clone_batch(model.policy, model.expert_buffer.sample(4))
    assert close(loss.total, log(9) + 3 * 25 / (2 * 36))


TERMS = ("energy", "contrastive", "consistency")


@pytest.mark.parametrize("term", TERMS)
def test_a_weight_of_zero_switches_its_loss_off(term):
    model = quick(ILCR, "image", **{f"{name}_coef": float(name != term) for name in TERMS}).learn(32)
    logged = {name for name in TERMS if f"train/{name}_loss" in model.logger.name_to_value}
    assert logged == set(TERMS) - {term}


@pytest.mark.parametrize(("gap", "weight"), [(0.0, 2.0), (0.5, 1.1), (1.0, 0.2)])
def test_cloning_fades_with_the_gap(gap, weight):
    alone = {"energy_coef": 0, "contrastive_coef": 0, "prior_coef": 0, "sparsity_coef": 0}
    model = quick(ILCR, bc_coef=2, bc_fade=0.9, **alone).learn(0)
    model._gap = gap
    loss = model.imitation_loss(model.expert_buffer.sample(8))
    assert close(loss.total, weight * loss.metrics["bc_loss"].item())


def test_the_slope_penalty_is_in_the_experts_standard_deviations():
    policy = quick(ILCR).policy
    policy.inputs[0].std[:] = th.tensor([2.0, 0.5])
    penalty = slope_penalty(lambda obs: obs @ th.tensor([3.0, 4.0]), policy, th.rand(5, 2), th.rand(5, 2))
    assert close(penalty, 6**2 + 2**2)
    sparse = slope_penalty(lambda obs: obs @ th.tensor([3.0, 4.0]), policy, th.rand(5, 2), th.rand(5, 2), power=1)
    assert close(sparse, (6 + 2) ** 2)


def test_the_sparsity_loss_sums_the_length_of_each_inputs_weights():
    assert close(losses.sparsity_loss(th.tensor([[3.0, 0.0, 1.0], [4.0, 0.0, 0.0]]), 2), (5 + 0 + 1) / 2)


def test_the_policy_loss_clips_only_what_would_gain():
    log_ratio = th.tensor([2.0, 2.0, 0.5]).log()
    assert close(losses.clipped_policy_loss(log_ratio, th.tensor([1.0, -1.0, -1.0]), 0.2), -(1.2 - 2 - 0.8) / 3)
