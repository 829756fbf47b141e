"""Generative adversarial imitation learning."""

from functools import partial
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_ilcr import defaults, losses
from sb3_ilcr.algorithms.on_policy import OnPolicyImitation
from sb3_ilcr.buffers import ExpertSamples
from sb3_ilcr.common.batches import cat_obs
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.augmentation import Augmentation
from sb3_ilcr.rewards.smoothness import slope_penalty
from sb3_ilcr.rewards.wrappers import VecActionReward
from sb3_ilcr.updates import Loss


class Discriminator(nn.Module):
    """
    Gives the log-odds that a state and action are the expert's.

    :param encoder: A policy network of its own, for its input processing and features
    """

    def __init__(self, encoder: ILCRPolicy) -> None:
        super().__init__()
        self.encoder = encoder
        del encoder.optimizer, encoder.mlp_extractor, encoder.action_net, encoder.value_net
        classes = encoder.components or encoder.classes
        continuous = isinstance(encoder.action_space, spaces.Box)
        n_inputs = encoder.features_dim + (classes.n_dims if continuous else encoder.classes.n_logits)
        self.head = nn.Sequential(
            nn.Linear(n_inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1)
        )
        self.optimizer = th.optim.Adam(self.parameters(), eps=1e-5, fused=True)

    def forward(self, obs: PyTorchObs, actions: th.Tensor, augmentation: Augmentation | None = None) -> th.Tensor:
        classes = self.encoder.classes
        if self.encoder.components is not None:
            code = self.encoder.components.standardized(actions)
        elif classes.continuous:
            # The learner acts on the bins' values alone, which must not give the expert away.
            code = 2 * classes.classes(actions) / (classes.n_classes - 1) - 1
        else:
            code = classes.targets(actions).flatten(1)
        features = self.encoder.extract_features(obs, augmentation=augmentation)
        return self.head(th.cat([features, code], dim=1)).flatten()


class GAIL(OnPolicyImitation):
    """
    GAIL (Ho and Ermon, 2016) with PPO, cloned weights to start from, and ILCR's treatment of episode ends.

    The discriminator is regularised by augmentation, an entropy bonus and, on vectors, a gradient penalty.
    The reward is its squashed log-odds.

    :param bc_coef: The weight with which the policy goes on cloning, as ILCR's does. The published method has 0.
    :param discriminator_ent_coef: The weight of the bonus for an uncertain discriminator
    :param smoothness_coef: The weight of the penalty on its slope
    :param kwargs: The arguments of ``OnPolicyImitation``. ``pretrain_steps=0`` starts from scratch.
    """

    defaults: ClassVar = defaults.GAIL
    gap_metric: ClassVar = "discriminator_loss"

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        bc_coef: float = AUTO,
        discriminator_ent_coef: float = AUTO,
        smoothness_coef: float = AUTO,
        **kwargs: Any,
    ) -> None:
        self.bc_coef = bc_coef
        self.discriminator_ent_coef = discriminator_ent_coef
        self.smoothness_coef = smoothness_coef
        super().__init__(policy, env, expert_data, **kwargs)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.discriminator = Discriminator(self._make_network()).to(self.device).eval()

    def _networks_to_fit(self) -> list[ILCRPolicy]:
        return [self.policy, self.discriminator.encoder]

    def _pretrain(self, progress_bar: bool) -> None:
        super()._pretrain(progress_bar)
        # Features that explain the expert's actions are a better start than random ones.
        self.discriminator.encoder.features_extractor.load_state_dict(self.policy.features_extractor.state_dict())

    def _make_reward_env(self, env: VecEnv) -> VecActionReward:
        return VecActionReward(env, self.discriminator, self.device, smooth=True)

    def _prepare_reward(self, reward_env: VecActionReward) -> None:
        reward_env.last_obs = self._last_obs

    def imitation_loss(self, expert: ExpertSamples) -> Loss:
        """The discriminator's loss, and the policy's cloning loss. The two share no weight."""
        observations, actions = self.negatives(expert.observations)
        both = cat_obs(expert.observations, observations), th.cat([expert.actions, actions])
        logits = self.discriminator(*both, self.augmentation)
        of_expert, of_learner = logits.chunk(2)
        loss = losses.logistic_energy_loss(-of_expert, -of_learner)
        entropy = nn.functional.binary_cross_entropy_with_logits(logits, logits.sigmoid())
        accuracy = th.cat([of_expert > 0, of_learner < 0]).float().mean()
        metrics = {"discriminator_loss": loss, "discriminator_accuracy": accuracy}
        total = loss - self.discriminator_ent_coef * entropy
        if self.smoothness_coef:
            score = partial(self.discriminator, actions=actions)
            metrics["smoothness_loss"] = slope_penalty(
                score, self.discriminator.encoder, expert.observations, observations
            )
            total = total + self.smoothness_coef * metrics["smoothness_loss"]
        if self.bc_coef:
            cloning = self._clone_batch(self.policy, expert)
            total, metrics = total + self._faded(self.bc_coef) * cloning.total, metrics | cloning.metrics
        return Loss(total, metrics)

    def train(self) -> None:
        self.discriminator.train()
        super().train()
        self.discriminator.eval()

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer, self.discriminator.optimizer]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "discriminator", "discriminator.optimizer"], []
