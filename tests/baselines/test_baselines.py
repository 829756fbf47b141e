import numpy as np
import pytest
import torch as th
from toy_envs import homing_demos, quick, weights

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import DRIL, GAIL
from sb3_ilcr.updates import Loss


def test_dril_scores_by_the_variance_of_raw_logits():
    """Both clones reject action 1, with probabilities that are almost equal."""
    model = quick(DRIL, policy_kwargs={"offset_logits": False})
    for member, rejection in zip(model.ensemble, (-20.0, -26.0), strict=True):
        member.action_net.weight.data.zero_()
        member.action_net.bias.data[:2] = th.tensor([3.0, rejection])
    assert model.score(th.zeros(2, 2), th.tensor([0, 1])).tolist() == [0, -18]


def test_dril_pays_the_experts_actions_and_not_the_others():
    model = quick(DRIL, expert_data=homing_demos(), n_members=5, ensemble_steps=200).learn(0)
    obs, actions = model.expert_buffer.batch(model.expert_buffer.spread(500))
    expert, other = (-model.score(obs, each) <= model.disagreement_threshold for each in (actions, (actions + 4) % 9))
    assert expert.float().mean() > 0.95
    assert other.float().mean() < 0.5


@pytest.mark.parametrize("bc_coef", [0, 1])
def test_gail_goes_on_cloning_with_bc_coef(bc_coef):
    """The policy gradient has not faded in, so only cloning can move the actor."""
    model = quick(GAIL, bc_coef=bc_coef, warmup_steps=10**12, pretrain_steps=0).learn(0)
    name, before = "policy.action_net.linear.weight", weights(model)
    assert th.allclose(weights(model.learn(32))[name], before[name], atol=1e-5) == (bc_coef == 0)


@pytest.mark.parametrize("action", ["discrete", "box"])
def test_the_anchor_is_the_clone_and_holds_the_policy_near_it(action, tmp_path):
    divergences = []
    for coef in (1e-9, 30):
        model = quick(ILCR, action=action, anchor_coef=coef, anchor_gap_coef=coef, bc_coef=0, learning_rate=3e-3).learn(
            0
        )
        clone = model.policy.action_net.linear.weight.clone()
        divergences.append(model.learn(512).logger.name_to_value["train/anchor_loss"])
        model.save(tmp_path / "model")
        assert ILCR.load(tmp_path / "model", device="cpu").anchor.action_net.linear.weight.equal(clone)
    assert divergences[1] < divergences[0] / 3


@pytest.mark.parametrize(("loss", "gap"), [(np.log(2), 0.45), (1.0, 0.45), (0.0, 0.55), (np.log(2) / 2, 0.5)])
def test_the_gap_follows_how_well_the_learner_is_told_from_the_expert(loss, gap):
    class Fixed(ILCR):
        def imitation_loss(self, expert):
            return Loss(th.zeros(()), {"energy_loss": th.tensor(loss)})

    assert quick(Fixed).learn(32)._gap == pytest.approx(gap)
