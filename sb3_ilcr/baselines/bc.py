"""Behavioural cloning."""

import time
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.utils import configure_logger

from sb3_ilcr import defaults
from sb3_ilcr.algorithms.data import is_bundled
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.algorithms.offline import is_atari_data, offline_arguments, offline_env
from sb3_ilcr.defaults import AUTO
from sb3_ilcr.demos import Demonstrations, ExpertData
from sb3_ilcr.demos.env_info import EnvInfo


class BC(ImitationAlgorithm):
    """
    ILCR's pre-training on its own, by default twice as long on images. It takes no env steps, so it needs no simulator.
    Callbacks are called after each gradient step, and see those counted as ``num_timesteps``.

    :param env: The env, of which only the spaces and wrappers are used, or None to take the spaces from the data
    :param observation_space: With no env, the space of single observations. By default it is the one that the
        data's file records, or else is inferred.
    :param action_space: Likewise
    :param n_stack: With no env, the number of frames to stack: by default 4 for recordings of Atari, and otherwise 1
    :param learning_rate: The peak of a warm-up and linear decay, or a function of the progress remaining
    :param batch_size: The expert's steps in each gradient step
    :param pretrain_steps: The gradient steps that each call of ``learn`` takes
    :param kwargs: The arguments of ``ImitationAlgorithm``, and SB3's ``policy_kwargs``, ``seed``, ``device`` and so on
    """

    defaults: ClassVar = defaults.BC

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        expert_data: "ExpertData | None" = None,
        *,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        n_stack: int | None = None,
        learning_rate: float | Schedule = AUTO,
        batch_size: int = AUTO,
        pretrain_steps: int = AUTO,
        max_grad_norm: float = 0.5,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        #: With no simulator, the arguments of the env that stands in for one
        self._offline: dict[str, Any] | None = None
        #: Whether the action space is only what the demonstrations showed of it
        self.inferred_actions = False
        demos = None
        if env is not None and (observation_space, action_space, n_stack) != (None, None, None):
            raise ValueError("observation_space, action_space and n_stack are for cloning with env=None.")
        if env is None and _init_setup_model:
            if expert_data is None or is_bundled(expert_data):
                raise ValueError("With no env, BC takes the spaces from expert_data. Pass a file or a dict of arrays.")
            given = EnvInfo(None, observation_space, action_space)
            demos = Demonstrations.load(expert_data, kwargs.get("n_demos"), kwargs.get("columns"), env=given)
            games = demos.games
            if (held_out := kwargs.get("held_out_data")) is not None:  # The spaces must hold these too
                games = games + Demonstrations.load(held_out, columns=kwargs.get("columns"), env=given).games
            self._offline, self.inferred_actions = offline_arguments(Demonstrations(games), given, n_stack)
            env = offline_env(**self._offline)
            if is_atari_data(demos):
                kwargs["policy_kwargs"] = {"hide_slow_pixels": True, **(kwargs.get("policy_kwargs") or {})}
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
        self._already_read = demos
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        if self.env is None and self._offline is not None:
            self.env = self._wrap_env(offline_env(**self._offline))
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
        """
        Take ``pretrain_steps`` gradient steps, whatever ``total_timesteps`` is. The other arguments are SB3's.

        With ``reset_num_timesteps=False``, a call that was interrupted is finished instead.
        """
        # SB3's own set-up would reset the env, which may have nothing but spaces.
        self._fit_statistics()
        self.pretrained, self._given = True, []
        if reset_num_timesteps:
            self._n_cloned = {}
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps)
        self.start_time, self.num_timesteps = time.time_ns(), self._n_updates
        self._total_timesteps = self._n_updates + self.pretrain_steps
        callbacks = self._init_callback(callback)
        no_steps = {"infos": [{} for _ in range(self.n_envs)], "dones": np.zeros(self.n_envs, dtype=bool)}
        total = self.num_timesteps + self.pretrain_steps * self.n_envs
        callbacks.on_training_start({"total_timesteps": total, **no_steps}, globals())

        def on_step() -> bool:
            self.num_timesteps = self._n_updates = self._n_updates + 1
            return callbacks.on_step()

        optimizer: th.optim.Optimizer = self.policy.optimizer
        self._clone(self.cloner, optimizer, self.pretrain_steps, progress_bar or self.verbose >= 1, on_step=on_step)
        self._n_cloned = {key: n_done for key, n_done in self._n_cloned.items() if n_done < self.pretrain_steps}
        callbacks.on_training_end()
        self.num_timesteps = 0  # Outside callbacks it counts env steps, as in every other algorithm
        return self

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []
