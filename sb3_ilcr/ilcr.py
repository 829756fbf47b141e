"""Algorithm 1."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from numpy.lib.stride_tricks import sliding_window_view
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr import defaults, losses
from sb3_ilcr.algorithms.on_policy import OnPolicyImitation, Rollout
from sb3_ilcr.buffers import ExpertSamples, LearnerBuffer
from sb3_ilcr.common.batches import CHUNK, cat_obs, take
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.policies.target import ContrastiveHead
from sb3_ilcr.rewards.smoothness import slope_penalty
from sb3_ilcr.rewards.wrappers import VecEnergyReward, VecImitationReward, VecOwnEnergyReward, energy_threshold
from sb3_ilcr.updates import Loss

#: The least and the most expert states behind a threshold, and how many of them should lie beyond it
_THRESHOLD_SAMPLES, _THRESHOLD_TAIL = (96, 1024), 10
#: The steps that count as the end of an episode, how many of the learner's are kept, and how many a loss takes
_LAST_STEPS, _LAST_STEPS_KEPT, _LAST_STEPS_BATCH = 4, 256, 32


class ILCR(OnPolicyImitation):
    """
    Imitation Learning via Contrastive Regularization. One network clones the expert, its logits give an energy that
    rewards staying near the expert's states, and a contrastive loss shapes its features.

    Paper: https://openreview.net/forum?id=QZbL8M5WItR

    A setting left at ``AUTO`` takes a default that suits the observations. A weight of 0 switches its loss off.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy or MultiInputPolicy)
    :param env: The environment to learn in. Its reward is only ever logged.
    :param expert_data: A path, a list of paths, ``Demonstrations``, a dict of arrays, a list of dicts or "bundled"
    :param bc_coef: The weight of the cloning loss (Eq. 2)
    :param energy_coef: The weight of the energy loss: alpha in Eq. 8
    :param goal_coef: The weight, within the energy loss, of the same loss on the last few steps of episodes alone.
        It teaches the energy where the expert's episodes end, which tells a goal from a crash.
    :param contrastive_coef: The weight of the contrastive loss: beta in Eq. 8
    :param consistency_coef: The weight of a loss that has the policy act on the learner's augmented states as the
        target encoder does on the whole ones
    :param smoothness_coef: The weight, within the energy loss, of a penalty on the energy's slope over vectors
    :param smoothness_power: The norm that this penalty takes of the slopes. With 1, the energy rests on few features.
    :param energy_loss: "logistic", or "ratio" for the paper's Eq. 6
    :param contrastive_loss: "matching", or "ratio" for the paper's Eq. 7
    :param reward_quantile: The share of the expert's states that earn a negative reward
    :param smooth_reward: Whether the reward runs smoothly from -1 to +1. The paper's is its sign.
    :param tau: How far the target encoder moves toward the policy in each gradient step
    :param kwargs: The arguments of ``OnPolicyImitation``: ``n_demos``, ``subsample``,
        ``pretrain_steps``, the augmentation's, and those that PPO has, such as ``learning_rate`` and ``seed``
    """

    defaults: ClassVar = defaults.ILCR
    gap_metric: ClassVar = "energy_loss"

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        bc_coef: float = AUTO,
        energy_coef: float = AUTO,
        goal_coef: float = AUTO,
        contrastive_coef: float = AUTO,
        consistency_coef: float = AUTO,
        smoothness_coef: float = AUTO,
        smoothness_power: float = 1,
        energy_loss: str = "logistic",
        contrastive_loss: str = "matching",
        reward_quantile: float = AUTO,
        smooth_reward: bool = True,
        tau: float = 0.01,
        **kwargs: Any,
    ) -> None:
        self.bc_coef = bc_coef
        self.energy_coef = energy_coef
        self.goal_coef = goal_coef
        self.contrastive_coef = contrastive_coef
        self.consistency_coef = consistency_coef
        self.smoothness_coef = smoothness_coef
        self.reward_quantile = reward_quantile
        self.smoothness_power = smoothness_power
        self.energy_loss = energy_loss
        self.contrastive_loss = contrastive_loss
        self.smooth_reward = smooth_reward
        self.tau = tau
        #: The highest energy that earns a positive reward, known once the model is pre-trained
        self.energy_threshold: float | None = None
        super().__init__(policy, env, expert_data, **kwargs)

    def _setup_model(self) -> None:
        choices = {"energy_loss": list(losses.ENERGY_LOSSES), "contrastive_loss": list(losses.CONTRASTIVE_LOSSES)}
        for name, forms in choices.items():
            if getattr(self, name) not in forms:
                raise ValueError(f"{name} must be one of {forms}, not {getattr(self, name)!r}")
        if self.energy_coef is AUTO and self.energy_loss == "ratio":
            self.energy_coef = defaults.RATIO_ENERGY_COEF
        if self.contrastive_coef is AUTO and self.contrastive_loss == "ratio":
            self.contrastive_coef = defaults.RATIO_CONTRASTIVE_COEF
        super()._setup_model()
        self.contrastive = ContrastiveHead(self.policy)
        self.last_steps_buffer = LearnerBuffer(_LAST_STEPS_KEPT)

    def _pretrain(self, progress_bar: bool) -> None:
        super()._pretrain(progress_bar)
        self.contrastive.follow(self.policy, tau=1.0)
        self._update_threshold()

    def _make_reward_env(self, env: VecEnv) -> VecImitationReward:
        return VecOwnEnergyReward(env, self, smooth=self.smooth_reward)

    def _prepare_reward(self, reward_env: VecEnergyReward) -> None:
        assert self.energy_threshold is not None
        reward_env.threshold = self.energy_threshold

    def imitation_loss(self, expert: ExpertSamples) -> Loss:
        """Eq. 8, from one pass over the expert's states P and the learner's states N."""
        n_expert, observations = len(expert.actions), expert.observations
        if self.energy_coef or self.contrastive_coef or self.consistency_coef:
            negatives, _ = self.negatives(observations)
            observations = cat_obs(observations, negatives)
        outputs = self.policy.outputs(observations, self.augmentation, critic=False)
        of_expert = outputs.rows(slice(n_expert))
        cloning = self._cloning_loss(self.policy, of_expert, expert.actions)
        total, metrics = self._faded(self.bc_coef) * cloning.total, cloning.metrics

        energies = outputs.energy
        metrics["expert_energy"] = energies[:n_expert].mean()
        if len(energies) > n_expert:
            metrics["learner_energy"] = energies[n_expert:].mean()
        if self.energy_coef:
            metrics["energy_loss"] = losses.ENERGY_LOSSES[self.energy_loss](*energies.split(n_expert))
            total = total + self.energy_coef * metrics["energy_loss"]
        if self.energy_coef and self.goal_coef and len(self.last_steps_buffer):
            metrics["goal_loss"] = self._goal_loss()
            total = total + self.energy_coef * self.goal_coef * metrics["goal_loss"]
        if self.energy_coef and self.smoothness_coef:
            metrics["smoothness_loss"] = slope_penalty(
                self.policy.energy, self.policy, expert.observations, negatives, self.smoothness_power
            )
            total = total + self.energy_coef * self.smoothness_coef * metrics["smoothness_loss"]
        if self.contrastive_coef or self.consistency_coef:
            targets = self.contrastive.targets(observations, self.augmentation)
        if self.consistency_coef:
            metrics["consistency_loss"] = losses.consistency_loss(outputs.logits[n_expert:], targets.logits[n_expert:])
            total = total + self.consistency_coef * metrics["consistency_loss"]
        if self.contrastive_coef:
            queries, keys = outputs.latent @ self.contrastive.w_c, targets.latent
            classes = self.policy.distribution(of_expert).classes_of(expert.actions)
            metrics["contrastive_loss"] = losses.CONTRASTIVE_LOSSES[self.contrastive_loss](queries, keys, classes)
            total = total + self.contrastive_coef * metrics["contrastive_loss"]
        return Loss(total, metrics)

    def _goal_loss(self) -> th.Tensor:
        expert = self.expert_buffer.sample(_LAST_STEPS_BATCH, self._expert_last_steps).observations
        observations = cat_obs(expert, self.goals.sample(self.last_steps_buffer, expert)[0])
        energies = self.policy.outputs(observations, self.augmentation, critic=False).energy
        return losses.ENERGY_LOSSES[self.energy_loss](*energies.chunk(2))

    def _remember(self, rollout: Rollout) -> None:
        super()._remember(rollout)
        if self.goal_coef:
            steps_left = self.expert_buffer.episode_lengths - self.expert_buffer.step_indices
            self._expert_last_steps = np.flatnonzero(steps_left <= max(_LAST_STEPS, self.subsample))
            dones = np.vstack([self.rollout_buffer.episode_starts[1:], np.asarray(self._last_episode_starts)]).T
            ahead = sliding_window_view(np.pad(dones, [(0, 0), (0, _LAST_STEPS - 1)]), _LAST_STEPS, axis=1)
            if len(steps := th.as_tensor(np.flatnonzero(ahead.any(-1)), device=self.device)):
                self.last_steps_buffer.add(take(rollout.observations, steps), rollout.actions[steps])

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer, self.contrastive.optimizer]

    def _after_step(self) -> None:
        self.contrastive.follow(self.policy, self.tau)

    def train(self) -> None:
        super().train()
        self._update_threshold()
        self.logger.record("train/energy_threshold", self.energy_threshold)

    def _update_threshold(self) -> None:
        """Nothing fixes the energy's offset, so the threshold follows it, on a fresh sample after each update."""
        n_samples = int(np.clip(_THRESHOLD_TAIL / max(self.reward_quantile, 1e-6), *_THRESHOLD_SAMPLES))
        indices = np.random.randint(len(self.expert_buffer), size=n_samples)
        parts = np.array_split(indices, -(-n_samples // CHUNK))
        energies = np.concatenate([self.energy(self.expert_buffer.observations(each)) for each in parts])
        self.energy_threshold = energy_threshold(energies, self.reward_quantile)

    def energy(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """
        Eq. 5: low in states like the expert's. Compare it with ``energy_threshold``.

        :param observation: One observation or a batch, as ``predict`` takes it
        :return: An energy for each observation, with no batch axis for a single one
        """
        return self.policy.predict_energy(observation)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "last_steps_buffer", "_expert_last_steps"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "contrastive", "contrastive.optimizer"], []
