"""Soft Q imitation learning."""

from math import prod
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn
from torch.nn import functional as F

from sb3_ilcr import defaults, policies
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.common.batches import cat_obs
from sb3_ilcr.common.observations import check_finite, map_obs, parts
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.augmentation import Augmentation
from sb3_ilcr.updates import Loss, Updater

#: Of large images, the replay buffer holds by default only as many as fit in this
_MAX_BUFFER_BYTES = 2**30


class SoftQNetwork(nn.Module):
    """
    ILCR's network read as a soft Q-function, ``Q(s, a) = V(s) + log pi(a | s)``, so that cloning can initialise it.

    :param network: The network
    :param horizon: The scale of its value output, which would take too long to grow that large
    """

    def __init__(self, network: ILCRPolicy, horizon: float = 10.0) -> None:
        super().__init__()
        self.network = network
        self.horizon = horizon
        del network.optimizer

    def forward(self, obs: PyTorchObs, augmentation: Augmentation | None = None) -> th.Tensor:
        outputs = self.network.outputs(obs, augmentation)
        return self.horizon * outputs.values + outputs.logits.squeeze(1).log_softmax(1)

    def _predict(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self.network._predict(obs, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        self.network.set_training_mode(mode)


class SQILPolicy(DQNPolicy):
    """
    A ``DQNPolicy`` that explores by sampling from the softmax of its Q-values.

    :param kwargs: The arguments of :class:`~sb3_ilcr.policies.ILCRPolicy`
    """

    network_class: ClassVar[type[ILCRPolicy]] = policies.MlpPolicy

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Discrete, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        self.network_kwargs = kwargs
        template = self.network_class(observation_space, action_space, lr_schedule, **kwargs)
        shared = ("features_extractor_class", "features_extractor_kwargs", "optimizer_class", "optimizer_kwargs")
        super().__init__(
            observation_space, action_space, lr_schedule, **{name: getattr(template, name) for name in shared}
        )

    def make_q_net(self) -> Any:
        network = self.network_class(
            self.observation_space, self.action_space, self._dummy_schedule, **self.network_kwargs
        )
        return SoftQNetwork(network)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        check_finite(observation)
        return super().obs_to_tensor(observation)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        arguments = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {**arguments, "lr_schedule": self._dummy_schedule, **self.network_kwargs}


class SQILCnnPolicy(SQILPolicy):
    """``SQILPolicy`` for images."""

    network_class = policies.CnnPolicy


class SQILMultiInputPolicy(SQILPolicy):
    """``SQILPolicy`` for Dict observations."""

    network_class = policies.MultiInputPolicy


class SQIL(ImitationAlgorithm, DQN):
    """
    SQIL (Reddy et al., 2020): soft Q-learning on batches that are half the expert's steps, with a fixed reward, and
    half the learner's, with none. It takes Discrete actions only.

    :param expert_reward: The reward of the expert's steps. The softmax's temperature is 1.
    :param kwargs: The arguments of ``ImitationAlgorithm`` and of SB3's ``DQN``, which also describes the named ones
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": SQILPolicy,
        "CnnPolicy": SQILCnnPolicy,
        "MultiInputPolicy": SQILMultiInputPolicy,
    }
    defaults: ClassVar = defaults.SQIL

    def __init__(
        self,
        policy: str | type[DQNPolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        expert_reward: float = AUTO,
        learning_rate: float | Schedule = AUTO,
        buffer_size: int = AUTO,
        batch_size: int = AUTO,
        gamma: float = AUTO,
        train_freq: int | tuple[int, str] = AUTO,
        target_update_interval: int = AUTO,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        if not isinstance(space := getattr(env, "action_space", spaces.Discrete(1)), spaces.Discrete):
            raise ValueError(
                f"SQIL takes Discrete actions only, not {space}. Use ILCR, BC or GAIL, or convert them with "
                "gymnasium.wrappers.DiscretizeAction or TransformAction."
            )
        kwargs = {"exploration_initial_eps": 0.0, "exploration_final_eps": 0.0, **kwargs}
        super().__init__(
            policy,
            env,
            expert_data,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            batch_size=batch_size,
            gamma=gamma,
            train_freq=train_freq,
            target_update_interval=target_update_interval,
            _init_setup_model=False,
            **kwargs,
        )
        self.expert_reward = expert_reward
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.buffer_size is AUTO and hasattr(self, "observation_space"):
            step_bytes = 2 * sum(
                prod(each.shape) * each.dtype.itemsize for each in parts(self.observation_space).values()
            )
            if (most := _MAX_BUFFER_BYTES // step_bytes) < min(self.defaults["buffer_size"]):
                self.buffer_size = max(most, self.n_envs)
        super()._setup_model()

    @property
    def cloner(self) -> ILCRPolicy:
        return self.policy.q_net.network  # type: ignore[return-value]

    def _pretrain(self, progress_bar: bool) -> None:
        if len(self.expert_buffer.transition_indices) == 0:
            raise ValueError("SQIL needs steps whose next observation is known, and the demonstrations have none.")
        super()._pretrain(progress_bar)
        self.q_net_target.load_state_dict(self.q_net.state_dict())

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Minimise the soft Bellman error. The env's rewards in the replay buffer are never read."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        updater = Updater([self.policy.optimizer], self.max_grad_norm)
        for _ in range(gradient_steps):
            updater.step(self._bellman_loss(max(1, batch_size // 2)))
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", updater.means()["loss"])

    def _bellman_loss(self, half: int) -> Loss:
        assert self.replay_buffer is not None
        buffer = self.expert_buffer
        learner = self.replay_buffer.sample(half, env=self._vec_normalize_env)
        indices = np.random.choice(buffer.transition_indices, half)
        expert, (following, terminated) = buffer.batch(indices), buffer.transitions(indices)

        def joined(of_expert: PyTorchObs, of_learner: PyTorchObs) -> PyTorchObs:
            return cat_obs(map_obs(th.Tensor.reshape_as, of_expert, of_learner), of_learner)

        with th.no_grad():
            next_obs = joined(obs_as_tensor(following, self.device), learner.next_observations)
            dones = th.cat([th.as_tensor(terminated, device=self.device).float(), learner.dones.flatten()])
            targets = self.gamma * (1 - dones) * self.q_net_target(next_obs).logsumexp(1)
            targets[:half] += self.expert_reward
        q_values = self.q_net(joined(expert.observations, learner.observations), self.augmentation)
        actions = th.cat([expert.actions[:, None], learner.actions]).long()
        loss = F.mse_loss(q_values.gather(1, actions).flatten(), targets)
        return Loss(loss, {"loss": loss})

    def dump_logs(self) -> None:
        self._log_metrics("train", {})
        super().dump_logs()

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int = AUTO,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "SQIL",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> "SQIL":
        """Pre-train if that has not been done, then take ``total_timesteps`` env steps, by default as many as ILCR."""
        steps = self.default_timesteps if total_timesteps is None else total_timesteps
        return super().learn(steps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar)
