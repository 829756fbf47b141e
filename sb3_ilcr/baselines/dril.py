"""Disagreement-regularised imitation learning."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_ilcr import defaults
from sb3_ilcr.algorithms.on_policy import OnPolicyImitation
from sb3_ilcr.buffers import ExpertSamples
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.rewards.wrappers import THRESHOLD_SAMPLES, VecActionReward, energy_threshold
from sb3_ilcr.updates import Loss


class DRIL(OnPolicyImitation):
    """
    DRIL (Brantley et al., 2020): +1 where an ensemble of clones agrees about the chosen action and -1 elsewhere,
    while the policy goes on cloning.

    :param n_members: The number of clones, each trained on a bootstrap sample
    :param ensemble_steps: The gradient steps of each clone
    :param bc_coef: The weight of the policy's cloning loss, as in ILCR
    :param reward_quantile: The share of the expert's steps that earn -1
    :param kwargs: The arguments of ``OnPolicyImitation``
    """

    defaults: ClassVar = defaults.DRIL

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        n_members: int = AUTO,
        ensemble_steps: int = AUTO,
        bc_coef: float = AUTO,
        reward_quantile: float = AUTO,
        **kwargs: Any,
    ) -> None:
        self.n_members = n_members
        self.ensemble_steps = ensemble_steps
        self.bc_coef = bc_coef
        self.reward_quantile = reward_quantile
        self.disagreement_threshold = 0.0
        super().__init__(policy, env, expert_data, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.n_members < 2:
            raise ValueError(f"n_members must be at least 2 for clones to disagree, not {self.n_members}")
        self.ensemble: Any = nn.ModuleList(self._make_network() for _ in range(self.n_members)).eval()

    def _networks_to_fit(self) -> list[ILCRPolicy]:
        return [self.policy, *self.ensemble]

    def _pretrain(self, progress_bar: bool) -> None:
        buffer = self.expert_buffer
        for member in self.ensemble:
            bootstrap = np.random.randint(len(buffer), size=len(buffer))
            self._clone(member, member.optimizer, self.ensemble_steps, progress_bar, bootstrap)
        super()._pretrain(progress_bar)
        with th.no_grad():
            variances = -self.score(*buffer.batch(buffer.spread(THRESHOLD_SAMPLES))).cpu().numpy()
        self.disagreement_threshold = energy_threshold(variances, self.reward_quantile)

    def score(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """
        Minus the ensemble's variance in each action's raw logit, or for a mixture in its greedy action.

        Probabilities would not do: they agree on being near zero for an action that every clone rejects.
        """
        votes = [member.get_distribution(obs).votes(actions) for member in self.ensemble]
        return -th.stack(votes).var(0).mean(1)

    def _make_reward_env(self, env: VecEnv) -> VecActionReward:
        return VecActionReward(env, self.score, self.device)

    def _prepare_reward(self, reward_env: VecActionReward) -> None:
        reward_env.last_obs = self._last_obs
        reward_env.score_threshold = -self.disagreement_threshold

    def imitation_loss(self, expert: ExpertSamples) -> Loss:
        """The cloning loss."""
        loss = self._clone_batch(self.policy, expert)
        return Loss(self._faded(self.bc_coef) * loss.total, loss.metrics)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "ensemble"], []
