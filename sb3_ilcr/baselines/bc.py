"""Behavioural cloning."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from sb3_ilcr import defaults
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import ExpertData


class BC(ImitationAlgorithm):
    """
    ILCR's pre-training on its own, by default twice as long on images. It takes no env steps, and callbacks are
    called after each gradient step.

    :param learning_rate: The peak of a warm-up and linear decay, or a function of the progress remaining
    :param batch_size: The expert's steps in each gradient step
    :param pretrain_steps: The gradient steps that each call of ``learn`` takes
    :param kwargs: The arguments of ``ImitationAlgorithm``, and SB3's ``policy_kwargs``, ``seed``, ``device`` and so on
    """

    defaults: ClassVar = defaults.BC

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        learning_rate: float | Schedule = AUTO,
        batch_size: int = AUTO,
        pretrain_steps: int = AUTO,
        max_grad_norm: float = 0.5,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            policy,
            env,
            expert_data,
            learning_rate=learning_rate,
            pretrain_steps=pretrain_steps,
            support_multi_env=True,
            **kwargs,
        )
        self.batch_size = batch_size
        self.max_grad_norm = max_grad_norm
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        super()._setup_model()
        self.pretrain_batch_size = self.batch_size
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        arguments: Any = (self.observation_space, self.action_space, self.lr_schedule)
        self.policy = self.policy_class(*arguments, **self.policy_kwargs).to(self.device)

    def _pretrain(self, progress_bar: bool) -> None:
        """Cloning happens in ``learn``, where callbacks can see it."""

    def _cloning_rate(self, step: int, n_steps: int) -> float:
        # The zoo wraps a plain number in a constant schedule, which means a peak as the number does.
        if self.lr_schedule(0.0) != self.lr_schedule(1.0):
            return self.lr_schedule(1 - step / n_steps)
        self.pretrain_learning_rate = self.lr_schedule(1.0)
        return super()._cloning_rate(step, n_steps)

    def _log_cloning(self, metrics: dict[str, float], n_done: int, n_steps: int) -> None:
        self._log_metrics("train", metrics)
        self.logger.record("train/n_updates", self._n_updates + 1)
        self.logger.dump(self._n_updates + 1)

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int = AUTO,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "BC",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> "BC":
        """Take ``pretrain_steps`` gradient steps, whatever ``total_timesteps`` is. The other arguments are SB3's."""
        _, callbacks = self._setup_learn(0, callback, reset_num_timesteps, tb_log_name)
        no_steps = {"infos": [{} for _ in range(self.n_envs)], "dones": np.zeros(self.n_envs, dtype=bool)}
        callbacks.on_training_start({"total_timesteps": self.pretrain_steps * self.n_envs, **no_steps}, globals())

        def on_step() -> bool:
            self._n_updates += 1
            return callbacks.on_step()

        optimizer: th.optim.Optimizer = self.policy.optimizer
        self._clone(self.cloner, optimizer, self.pretrain_steps, progress_bar or self.verbose >= 1, on_step=on_step)
        callbacks.on_training_end()
        return self

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
