"""Plain regression on the demonstrations: what a user would write without this package."""

from typing import Any

import gymnasium as gym
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import make_proba_distribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs
from torch.nn import functional as F

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.checks import check_count
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import ExpertData

_STATISTICS_SAMPLES = 4096
_WIDTH = 256


class Standardiser(th.nn.Module):
    """Shifts and scales each column to a mean of 0 and a deviation of 1. One that hardly varies is only shifted."""

    mean: th.Tensor
    std: th.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", th.zeros(size))
        self.register_buffer("std", th.ones(size))

    def fit(self, values: th.Tensor) -> None:
        std, self.mean = th.std_mean(values, dim=0, correction=0)
        self.std = th.where(std > 1e-6, std, 1.0)

    def forward(self, values: th.Tensor) -> th.Tensor:
        return (values - self.mean) / self.std


class PlainPolicy(BasePolicy):
    """Two hidden layers of ReLUs on the flattened and standardised observation."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        super().__init__(observation_space, action_space)
        n_inputs = sum(map(get_flattened_obs_dim, parts(observation_space).values()))
        n_outputs = spaces.flatdim(action_space)
        self.inputs, self.targets = Standardiser(n_inputs), Standardiser(n_outputs)
        self.network = th.nn.Sequential(*create_mlp(n_inputs, n_outputs, [_WIDTH, _WIDTH]))
        self.distribution: Any = None if isinstance(action_space, spaces.Box) else make_proba_distribution(action_space)

    def flatten(self, obs: PyTorchObs) -> th.Tensor:
        """A batch of observations as rows of numbers."""
        entries = parts(preprocess_obs(obs, self.observation_space, normalize_images=False))
        return th.cat([entries[key].reshape(len(entries[key]), -1) for key in sorted(entries)], dim=1)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.network(self.inputs(self.flatten(obs)))

    def loss(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """The squared error of standardised continuous actions, or the cross-entropy of discrete ones."""
        if self.distribution is None:
            return F.mse_loss(self(obs), self.targets(actions.flatten(1).float()))
        return -self.distribution.proba_distribution(self(obs)).log_prob(actions.float()).mean()

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        outputs = self(observation)
        if not outputs.isfinite().all():
            raise ValueError("The network's output is not finite. Is the observation NaN or infinite?")
        if self.distribution is None:
            return outputs * self.targets.std + self.targets.mean
        return self.distribution.actions_from_params(outputs, deterministic)


class MSE(BaseAlgorithm):
    """
    Trains a :class:`PlainPolicy` with Adam, with no augmentation, schedule or regularisation. It takes no env steps.

    :param policy: Unused, since one network serves every kind of observation
    :param env: The env that the demonstrations are converted for
    :param learning_rate: Adam's learning rate
    :param batch_size: The expert's steps in each gradient step
    :param n_updates: The number of gradient steps

    The other arguments are those of ``BC``.
    """

    policy: PlainPolicy

    def __init__(
        self,
        policy: Any,
        env: GymEnv,
        expert_data: "ExpertData | None" = None,
        *,
        n_demos: int | None = None,
        subsample: int = 1,
        learning_rate: float = 1e-3,
        batch_size: int = 64,
        n_updates: int = 2_000,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ) -> None:
        super().__init__(PlainPolicy, env, learning_rate, seed=seed, device=device, support_multi_env=True)
        self.batch_size = check_count("batch_size", batch_size)
        self.n_updates = check_count("n_updates", n_updates)
        self.expert_buffer = None
        if expert_data is not None and self.env is not None:
            self.expert_buffer = ExpertBuffer(expert_data, self.env, n_demos, subsample, self.device)
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = PlainPolicy(self.observation_space, self.action_space).to(self.device)

    def learn(self, total_timesteps: int = 0) -> "MSE":  # type: ignore[override]
        """Take ``n_updates`` gradient steps, whatever ``total_timesteps`` is."""
        if (buffer := self.expert_buffer) is None:
            raise ValueError("MSE needs an env and expert_data to learn.")
        observations, actions = buffer.batch(buffer.spread(_STATISTICS_SAMPLES))
        self.policy.inputs.fit(self.policy.flatten(observations))
        if self.policy.distribution is None:
            self.policy.targets.fit(actions.flatten(1).float())
        optimizer = th.optim.Adam(self.policy.parameters(), self.lr_schedule(1.0))
        for _ in range(self.n_updates):
            optimizer.zero_grad()
            self.policy.loss(*buffer.sample(self.batch_size)).backward()
            optimizer.step()
        return self

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "expert_buffer"]
