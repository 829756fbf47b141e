"""The on-policy loop that ILCR, GAIL and DRIL share: an imitation reward, a clipped policy step and a loss hook."""

from abc import abstractmethod
from collections.abc import Iterator
from math import log
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, Schedule
from stable_baselines3.common.utils import FloatSchedule, explained_variance
from stable_baselines3.common.vec_env import VecEnv
from torch.nn import functional as F

from sb3_ilcr import defaults, losses
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.buffers import ExpertSamples, LearnerBuffer
from sb3_ilcr.buffers.goals import GoalMatcher
from sb3_ilcr.common.batches import take
from sb3_ilcr.common.observations import map_obs
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.parallel import cores_left_to
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.target import frozen_copy
from sb3_ilcr.rewards.ends import VecEpisodeEnds
from sb3_ilcr.rewards.wrappers import VecImitationReward
from sb3_ilcr.updates import Loss, Updater

SelfOnPolicyImitation = TypeVar("SelfOnPolicyImitation", bound="OnPolicyImitation")


class Rollout(NamedTuple):
    """Steps of the last rollout, on the model's device."""

    observations: PyTorchObs
    actions: th.Tensor
    log_probs: th.Tensor
    advantages: th.Tensor
    returns: th.Tensor


class OnPolicyImitation(ImitationAlgorithm, OnPolicyAlgorithm):
    """
    Base class of the on-policy algorithms. A setting left at ``AUTO`` takes a default that suits the observations.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy or MultiInputPolicy)
    :param env: The environment to learn in. Its reward is only ever logged.
    :param expert_data: A path, a list of paths, ``Demonstrations``, a dict of arrays, a list of dicts or "bundled"
    :param learning_rate: The learning rate, or a function of the progress remaining (from 1 to 0)
    :param n_steps: The number of steps to run in each env per update
    :param batch_size: The rollout steps in each gradient step
    :param n_epochs: The number of passes over each rollout
    :param gamma: Discount factor
    :param gae_lambda: The trade-off of bias against variance in GAE
    :param clip_range: The limit on the policy's probability ratio, or a function of the progress remaining
    :param normalize_advantage: Whether to standardise each rollout's advantages
    :param ent_coef: The weight of the entropy bonus
    :param vf_coef: The weight of the value loss, which is relative to the variance of the returns
    :param max_grad_norm: The limit on the gradient's norm
    :param target_kl: Stop an update after the epoch whose KL divergence passes 1.5 times this
    :param anchor_coef: The weight of the KL divergence from the pre-trained clone in the learner's own states, while
        those look like the expert's
    :param anchor_gap_coef: The same weight while they are always told from the expert's. It moves between the two.
    :param bc_fade: The share of the cloning loss's weight that goes while the learner is always told from the expert
    :param warmup_steps: The env steps over which the policy gradient fades in, while reward and critic settle
    :param expert_batch_size: The expert's steps, and as many of the learner's, in each gradient step
    :param buffer_size: The number of the learner's latest steps that are kept as negatives
    :param match_goals: Whether each of the expert's states is compared with one of the learner's that has a like goal
    :param value_ends: Whether the demonstrations decide what a termination is worth. Otherwise it earns nothing.
    :param end_coef: How much terminating sooner or later than the expert changes that worth
    :param stats_window_size: The number of episodes that logged means cover
    :param tensorboard_log: The log location for TensorBoard (if None, no logging)
    :param policy_kwargs: Additional arguments for the policy
    :param verbose: 0 for no output, 1 for info messages, 2 for debug messages
    :param seed: Seed for the pseudo random generators
    :param device: The device (cpu, cuda, ...), by default a GPU if there is one
    :param _init_setup_model: Whether to build the network now
    :param kwargs: The arguments of ``ImitationAlgorithm``, for the demonstrations, pre-training and augmentation
    """

    defaults: ClassVar = defaults.ON_POLICY
    #: The metric, if any, that says how well the learner is told from the expert: log 2 by chance, and 0 at best
    gap_metric: ClassVar[str] = ""
    policy: ILCRPolicy

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        learning_rate: float | Schedule = AUTO,
        n_steps: int = AUTO,
        batch_size: int = AUTO,
        n_epochs: int = AUTO,
        gamma: float = AUTO,
        gae_lambda: float = AUTO,
        clip_range: float | Schedule = 0.2,
        normalize_advantage: bool = True,
        ent_coef: float = AUTO,
        vf_coef: float = AUTO,
        max_grad_norm: float = 0.5,
        target_kl: float | None = None,
        anchor_coef: float = AUTO,
        anchor_gap_coef: float = AUTO,
        bc_fade: float = AUTO,
        warmup_steps: int = AUTO,
        expert_batch_size: int = AUTO,
        buffer_size: int = AUTO,
        match_goals: bool = True,
        value_ends: bool = True,
        end_coef: float = AUTO,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            policy,
            env,
            expert_data,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=False,
            **kwargs,
        )
        self.batch_size = batch_size
        self.n_epochs = n_epochs
        self.anchor_coef = anchor_coef
        self.anchor_gap_coef = anchor_gap_coef
        self.bc_fade = bc_fade
        self.warmup_steps = warmup_steps
        self.expert_batch_size = expert_batch_size
        self.buffer_size = buffer_size
        self.end_coef = end_coef
        self.clip_range = clip_range
        self.normalize_advantage = normalize_advantage
        self.target_kl = target_kl
        self.match_goals = match_goals
        self.value_ends = value_ends
        #: Env steps in the model's whole life, which ``reset_num_timesteps`` leaves alone
        self._n_lifetime_steps = 0
        self._return_variance: float | None = None
        self._reward_spread = 1.0
        #: The Jensen-Shannon divergence of the learner from the expert in bits, as ``gap_metric`` estimates it
        self._gap = 0.5
        self._steps_per_end: float | None = None
        self._reward_envs: tuple[VecImitationReward, VecEpisodeEnds] | None = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.value_ends and self.gamma >= 1:
            raise ValueError("gamma must be below 1 for an episode's end to have a value. Or pass value_ends=False.")
        self.clip_range = FloatSchedule(self.clip_range)
        self.learner_buffer = LearnerBuffer(self.buffer_size, self.policy.n_stack or 1)
        self.goals = GoalMatcher(self.observation_space)
        anchored = self.pretrain_steps and (self.anchor_coef or self.anchor_gap_coef)
        #: The policy as pre-training left it
        self.anchor = frozen_copy(self.policy) if anchored else None

    def _pretrain(self, progress_bar: bool) -> None:
        super()._pretrain(progress_bar)
        if self.policy.components is not None and not self.pretrain_steps:
            self.policy.components.scatter()
        if self.policy.law is not None and not self.pretrain_steps:
            self.policy.law.clear()
        if self.anchor is not None:
            self.anchor.load_state_dict(self.policy.state_dict())

    @abstractmethod
    def _make_reward_env(self, env: VecEnv) -> VecImitationReward:
        """Wrap the env in the algorithm's reward."""

    def _prepare_reward(self, reward_env: Any) -> None:
        """Set up the reward, which then stays fixed for a rollout."""

    def imitation_loss(self, expert: ExpertSamples) -> Loss:
        """
        The hook for what each gradient step minimises beside the policy gradient's loss.

        :param expert: A fresh batch of the expert's steps. ``self.negatives`` gives the learner's.
        """
        return Loss(th.zeros((), device=self.device), {})

    def _faded(self, bc_coef: float) -> float:
        """The cloning loss's weight now. A learner that stays far from the expert is held back by its clone."""
        return bc_coef * (1 - self.bc_fade * self._gap)

    def negatives(self, expert: PyTorchObs) -> tuple[PyTorchObs, th.Tensor]:
        """One of the learner's recent observations, with its action, for each of these of the expert's."""
        return self.goals.sample(self.learner_buffer, expert)

    def _maybe_recommend_cpu(self, mlp_class_name: str = ILCRPolicy.__name__) -> None:
        super()._maybe_recommend_cpu(mlp_class_name)

    def _make_network(self) -> ILCRPolicy:
        """Another network like the policy's, with weights of its own."""
        network = type(self.policy)(self.observation_space, self.action_space, self.lr_schedule, **self.policy_kwargs)
        return network.to(self.device)

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [self.policy.optimizer]

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        # self.env stays unwrapped, so that callbacks find the wrappers that they expect.
        if self._reward_envs is None or self._reward_envs[0].venv is not env:
            reward_env = self._make_reward_env(env)
            reward_env.spread = self._reward_spread
            end_rates = self.expert_buffer.end_rates if self.value_ends else None
            ends = VecEpisodeEnds(reward_env, self.gamma, end_rates, self.end_coef, self._steps_per_end)
            self._reward_envs = reward_env, ends
        reward_env, ends = self._reward_envs
        self._prepare_reward(reward_env)
        try:
            with cores_left_to(env):
                if not super().collect_rollouts(ends, callback, rollout_buffer, n_rollout_steps):
                    return False
        finally:
            self.policy.forget()
        self.logger.record("rollout/positive_reward_share", reward_env.n_positive / reward_env.n_scored)
        self.logger.record("rollout/end_bonus", ends.end_bonus)
        reward_env.update_spread()
        self._reward_spread, self._steps_per_end = reward_env.spread, ends.steps_per_end
        return True

    def train(self) -> None:
        """Lines 5 to 7 of Algorithm 1: each gradient step sums the policy gradient's loss and the imitation loss."""
        self._update_learning_rate(self._optimizers())
        rollout = self._take_rollout()
        self._remember(rollout)
        self._n_lifetime_steps += len(rollout.actions)
        updater = Updater(self._optimizers(), self.max_grad_norm)
        self.policy.set_training_mode(True)
        for _ in range(self.n_epochs):
            divergences = []
            for batch, expert in self._minibatches(rollout):
                policy, imitation = self._policy_loss(batch), self.imitation_loss(expert)
                total = policy.total + imitation.total
                updater.step(Loss(total, policy.metrics | imitation.metrics | {"loss": total}))
                self._after_step()
                divergences.append(policy.metrics["approx_kl"])
            self._n_updates += 1
            if self.target_kl is not None and th.stack(divergences).mean() > 1.5 * self.target_kl:
                break
        self.policy.set_training_mode(False)
        metrics = updater.means()
        if self.gap_metric in metrics:
            self._gap += 0.1 * (max(0.0, 1 - metrics[self.gap_metric] / log(2)) - self._gap)
        self._log_metrics("train", metrics)
        values, returns = self.rollout_buffer.values.ravel(), self.rollout_buffer.returns.ravel()
        self.logger.record("train/explained_variance", explained_variance(values, returns))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _remember(self, rollout: Rollout) -> None:
        """Line 4 of Algorithm 1."""
        self.learner_buffer.add(rollout.observations, rollout.actions)
        if self.match_goals:
            starts = self.rollout_buffer.episode_starts > 0
            starts[0] = True
            self.goals.update(rollout.observations, self._flat(starts), self.expert_buffer)

    def _after_step(self) -> None:
        """Called after each gradient step."""

    def _take_rollout(self) -> Rollout:
        """Move the rollout to the device in one go."""
        buffer = self.rollout_buffer
        advantages = buffer.advantages
        if self.normalize_advantage and advantages.size > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        variance = float(buffer.returns.var()) + 1e-3
        self._return_variance = 0.9 * (self._return_variance or variance) + 0.1 * variance
        observations = map_obs(self._flat, buffer.observations, self.observation_space)
        actions = self._flat(buffer.actions, self.action_space)
        return Rollout(observations, actions, *map(self._flat, (buffer.log_probs, advantages, buffer.returns)))

    def _flat(self, array: np.ndarray, space: spaces.Space | None = None) -> th.Tensor:
        """Join the buffer's axes of time and env, with each env's steps in their order."""
        return th.as_tensor(array, device=self.device).transpose(0, 1).reshape(-1, *getattr(space, "shape", ()))

    def _minibatches(self, rollout: Rollout) -> Iterator[tuple[Rollout, ExpertSamples]]:
        """One epoch. Its expert batches are drawn together, which is one copy to a GPU."""
        batches = th.randperm(len(rollout.actions), device=self.device).split(self.batch_size)
        expert = self.expert_buffer.sample(len(batches) * self.expert_batch_size)
        for number, indices in enumerate(batches):
            part = slice(number * self.expert_batch_size, (number + 1) * self.expert_batch_size)
            yield (
                Rollout(*(take(each, indices) for each in rollout)),
                ExpertSamples(*(take(each, part) for each in expert)),
            )

    def _policy_loss(self, batch: Rollout) -> Loss:
        """PPO's loss and the anchor's, without augmentation, which would corrupt the probability ratio."""
        assert callable(self.clip_range) and self._return_variance is not None
        clip_range = self.clip_range(self._current_progress_remaining)
        outputs = self.policy.outputs(batch.observations)
        distribution = self.policy.distribution(outputs)
        log_ratio = distribution.log_prob(batch.actions) - batch.log_probs
        policy_loss = losses.clipped_policy_loss(log_ratio, batch.advantages, clip_range)
        entropy_loss = -distribution.entropy().mean()
        value_loss = F.mse_loss(outputs.values.flatten(), batch.returns) / self._return_variance
        warmth = min(1.0, self._n_lifetime_steps / max(self.warmup_steps, 1))
        total = warmth * (policy_loss + self.ent_coef * entropy_loss) + self.vf_coef * value_loss
        change = log_ratio.detach().expm1()
        metrics = {
            "policy_gradient_loss": policy_loss,
            "entropy_loss": entropy_loss,
            "value_loss": value_loss,
            "approx_kl": (change - log_ratio.detach()).mean(),
            "clip_fraction": (change.abs() > clip_range).float().mean(),
        }
        if self.anchor is not None:
            # Half the batch is enough, and halves the cost of the clone's pass.
            half = slice((len(batch.actions) + 1) // 2)
            of_clone = self.anchor.get_distribution(take(batch.observations, half))
            weight = (1 - self._gap) * self.anchor_coef + self._gap * self.anchor_gap_coef
            metrics["anchor_loss"] = self.policy.distribution(outputs.rows(half)).divergence_from(of_clone)
            total = total + weight * metrics["anchor_loss"]
        return Loss(total, metrics)

    def learn(  # type: ignore[override]
        self: SelfOnPolicyImitation,
        total_timesteps: int = AUTO,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfOnPolicyImitation:
        """
        Pre-train if that has not been done, then learn in the env. The other arguments are SB3's.

        :param total_timesteps: The number of env steps: by default 500,000 on images and 200,000 on vectors.
            0 only pre-trains.
        """
        steps = self.default_timesteps if total_timesteps is None else total_timesteps
        return super().learn(
            steps, callback, log_interval, tb_log_name or type(self).__name__, reset_num_timesteps, progress_bar
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "learner_buffer", "goals", "_reward_envs", "anchor"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", *(["anchor"] if self.anchor is not None else [])], []
