"""What every algorithm here shares: its demonstrations, cloning, guarded gradient steps and safe checkpoints."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.patch_gym import _patch_env
from tqdm.auto import trange

from sb3_ilcr import losses
from sb3_ilcr.algorithms.layout import choose_layout
from sb3_ilcr.algorithms.normalization import normalization_to_save
from sb3_ilcr.algorithms.settings import fill_defaults
from sb3_ilcr.algorithms.spaces import check_spaces
from sb3_ilcr.algorithms.statistics import fit_inputs, seed_vec_normalize
from sb3_ilcr.buffers import ExpertBuffer, ExpertSamples
from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.defaults import AUTO, Defaults
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.policies import CnnPolicy, ILCRPolicy, MlpPolicy, MultiInputPolicy
from sb3_ilcr.policies.augmentation import Augmentation
from sb3_ilcr.updates import Loss, Updater

_HELD_OUT_SAMPLES = 256
_CLONING_LOG_INTERVAL = 250
#: The policy's arguments that decide what its weights mean
_LAYOUT = ("features_extractor_class", "net_arch", "activation_fn", "n_bins", "offset_logits", "fit_inputs")


class ImitationAlgorithm(BaseAlgorithm):
    """
    A mixin for SB3 algorithms that learn from demonstrations. List it before the SB3 class.

    A setting left at ``AUTO`` or None takes the value in ``defaults`` that suits the observations.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy or MultiInputPolicy)
    :param env: The environment to learn in. Its reward is only ever logged.
    :param expert_data: A path, a list of paths, ``Demonstrations``, a dict of arrays, a list of dicts or "bundled"
    :param n_demos: Keep only the first so many demonstrations
    :param subsample: Keep every kth step of each episode
    :param held_out_data: Other demonstrations, on which agreement is logged and nothing is learned
    :param pretrain_steps: The gradient steps of behavioural cloning before the first rollout
    :param pretrain_batch_size: The expert's steps in each of them
    :param pretrain_learning_rate: Their peak learning rate
    :param prior_coef: The strength of a penalty on the size of the weights after the features extractor. It is part of
        the cloning loss, and is divided by the number of the expert's steps.
    :param crop_padding: The largest random shift of an image, in pixels
    :param cutout: The side of a randomly blanked square, as a share of the image's
    :param motion_dropout: The share of frame stacks that are shown without their motion
    :param noise_std: The noise added to vectors, in standard deviations of the expert's
    :param kwargs: The arguments of the SB3 class
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    defaults: ClassVar[Defaults]
    max_grad_norm: float

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str,
        expert_data: "ExpertData | None" = None,
        *,
        n_demos: int | None = None,
        subsample: int = 1,
        held_out_data: "ExpertData | None" = None,
        pretrain_steps: int = AUTO,
        pretrain_batch_size: int = AUTO,
        pretrain_learning_rate: float = AUTO,
        prior_coef: float = AUTO,
        crop_padding: int = AUTO,
        cutout: float = AUTO,
        motion_dropout: float = AUTO,
        noise_std: float = AUTO,
        **kwargs: Any,
    ) -> None:
        super().__init__(policy, env, **kwargs)
        self.pretrain_steps = pretrain_steps
        self.pretrain_batch_size = pretrain_batch_size
        self.pretrain_learning_rate = pretrain_learning_rate
        self.prior_coef = prior_coef
        self.crop_padding = crop_padding
        self.cutout = cutout
        self.motion_dropout = motion_dropout
        self.noise_std = noise_std
        self.expert_data = expert_data
        self.n_demos = n_demos
        self.subsample = subsample
        self.held_out_data = held_out_data
        self.pretrained = False
        self._expert_buffer: ExpertBuffer | None = None
        self._held_out_buffer: ExpertBuffer | None = None
        #: Whether the model came from a checkpoint, which holds no demonstrations
        self._restored = False
        #: The defaults that a checkpoint's network was built with, so that it is rebuilt alike after they change
        self._layout: dict[str, Any] = {}
        self._normalization: dict[str, Any] = {}

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # SB3 calls this before its own checks, whose messages do not say how to convert a space.
        env = env if isinstance(env, VecEnv) else _patch_env(env)
        check_spaces(env.observation_space, env.action_space)
        return BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        self.expert_data, self.held_out_data = _absolute(self.expert_data), _absolute(self.held_out_data)
        self.policy_kwargs = self._layout | self.policy_kwargs
        if not self._restored:
            # Bad data is refused at once, yet a checkpoint opens without any.
            buffer = None if self.env is None or self.expert_data is None else self.expert_buffer
            self.policy_kwargs = choose_layout(self.observation_space, self.action_space, self.policy_kwargs, buffer)
        self.default_timesteps = fill_defaults(self, self.defaults)
        super()._setup_model()  # type: ignore[safe-super]

    @classmethod
    def load(cls, path: str | Path | io.BufferedIOBase, *args: Any, **kwargs: Any) -> Any:
        """Load a checkpoint, as in SB3. Its demonstrations are opened when training needs them."""
        return super().load(path, *args, _restored=True, **kwargs)

    @property
    def cloner(self) -> ILCRPolicy:
        """The network that clones the expert."""
        assert isinstance(self.policy, ILCRPolicy), "A custom policy must subclass sb3_ilcr.policies.ILCRPolicy"
        return self.policy

    @property
    def augmentation(self) -> Augmentation:
        """The random changes to observations in every loss but the policy gradient's."""
        return Augmentation(self.crop_padding, self.cutout, self.motion_dropout, self.noise_std)

    @property
    def expert_buffer(self) -> ExpertBuffer:
        """The demonstrations, converted for the env on first use."""
        if self._expert_buffer is None:
            self._expert_buffer = self._open("expert_data", self.n_demos, self.subsample)
        return self._expert_buffer

    def _open(self, argument: str, n_demos: int | None = None, subsample: int = 1) -> ExpertBuffer:
        name, source = type(self).__name__, getattr(self, argument)
        advice = f"Pass them again with {name}.load(path, env=env, {argument}=...)."
        if self.env is None:
            raise ValueError(f"Training needs an env. Pass one with {name}.load(path, env=env) or set_env(env).")
        if source is None and self._restored:
            raise ValueError(f"A checkpoint holds no demonstrations, and this model's were not files. {advice}")
        if source is None:
            raise ValueError(
                f'{name} needs expert_data: a file, a dict of arrays or "bundled". `sb3-ilcr record` makes some.'
            )
        try:
            return ExpertBuffer(source, self.env, n_demos, subsample, self.device, self.verbose)
        except FileNotFoundError as error:
            if not self._restored:
                raise
            raise FileNotFoundError(f"The checkpoint's demonstrations have moved. {advice} ({error})") from error

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._expert_buffer = self._held_out_buffer = None

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        buffer = self.expert_buffer
        if self.held_out_data is not None and self._held_out_buffer is None:
            self._held_out_buffer = self._open("held_out_data")
        if not self.pretrained:
            seed_vec_normalize(self._vec_normalize_env, buffer)
            for network in self._networks_to_fit():
                fit_inputs(network, buffer)
        steps_bar = progress_bar and total_timesteps > 0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, steps_bar)
        if not self.pretrained:
            self._pretrain(progress_bar or self.verbose >= 1)
            self.pretrained = True
            self.start_time = time.time_ns()
        return result

    def _networks_to_fit(self) -> list[ILCRPolicy]:
        """The networks whose input processing is fitted before training."""
        return [self.cloner]

    def _pretrain(self, progress_bar: bool) -> None:
        """Line 2 of Algorithm 1. It runs once in a model's life."""
        self._clone(self.cloner, self.policy.optimizer, self.pretrain_steps, progress_bar)

    def _clone(
        self,
        network: ILCRPolicy,
        optimizer: th.optim.Optimizer,
        n_steps: int,
        progress_bar: bool,
        among: np.ndarray | None = None,
        on_step: Callable[[], bool] = lambda: True,
    ) -> None:
        """
        Train a network by behavioural cloning.

        :param among: The indices of the expert's steps to learn from, by default all
        :param on_step: Called after each gradient step. Returning False stops the cloning.
        """
        updater = Updater([optimizer], self.max_grad_norm)
        for step in trange(n_steps, desc="Cloning", disable=not (progress_bar and n_steps), file=sys.stdout):
            network.set_training_mode(True)
            update_learning_rate(optimizer, self._cloning_rate(step, n_steps))
            updater.step(self._clone_batch(network, self.expert_buffer.sample(self.pretrain_batch_size, among)))
            if (step + 1) % _CLONING_LOG_INTERVAL == 0 or step + 1 == n_steps:
                self._log_cloning(updater.means(), step + 1, n_steps)
            if not on_step():
                break
        network.set_training_mode(False)

    def _cloning_rate(self, step: int, n_steps: int) -> float:
        """A short warm-up, then a linear decay."""
        return self.pretrain_learning_rate * min(1, 40 * (step + 1) / n_steps) * (1 - step / n_steps)

    def _log_cloning(self, metrics: dict[str, float], n_done: int, n_steps: int) -> None:
        if n_done == n_steps:
            self._log_metrics("pretrain", metrics)
            self.logger.dump(self.num_timesteps)

    def _cloning_loss(self, network: ILCRPolicy, logits: th.Tensor, actions: th.Tensor) -> Loss:
        """Eq. 2 with the prior, and how often the likeliest class is the expert's."""
        total = loss = losses.bc_loss(logits, network.classes.targets(actions))
        agreement = (logits.argmax(-1) == network.classes.classes(actions)).float().mean()
        if self.prior_coef:
            weights = chain(network.mlp_extractor.policy_net.parameters(), network.action_net.parameters())
            total = loss + self.prior_coef * losses.prior_loss(weights, len(self.expert_buffer))
        return Loss(total, {"bc_loss": loss, "expert_agreement": agreement})

    def _clone_batch(self, network: ILCRPolicy, expert: ExpertSamples) -> Loss:
        logits = network.outputs(expert.observations, self.augmentation, critic=False).logits
        return self._cloning_loss(network, logits, expert.actions)

    @th.no_grad()
    def _log_metrics(self, section: str, metrics: dict[str, float]) -> None:
        """Record the metrics, and the agreement on held-out steps if there are any."""
        for name, value in metrics.items():
            self.logger.record(f"{section}/{name}", value)
        if (buffer := self._held_out_buffer) is not None:
            self.cloner.set_training_mode(False)
            observations, actions = buffer.batch(buffer.spread(_HELD_OUT_SAMPLES))
            loss = self._cloning_loss(self.cloner, self.cloner.outputs(observations, critic=False).logits, actions)
            self.logger.record(f"{section}/held_out_agreement", loss.metrics["expert_agreement"].item())

    def _excluded_save_params(self) -> list[str]:
        in_memory = [name for name in ("expert_data", "held_out_data") if not _is_reference(getattr(self, name))]
        return [*super()._excluded_save_params(), "_expert_buffer", "_held_out_buffer", "_restored", *in_memory]

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save a standard SB3 zip without the demonstrations. An earlier file is replaced only by a whole one."""
        self._normalization = normalization_to_save(self)
        # A user's own policy class may fix these arguments itself.
        if self.policy_class in self.policy_aliases.values():
            self._layout = {name: getattr(self.cloner, name) for name in _LAYOUT if name not in self.policy_kwargs}
        if not isinstance(path, str | os.PathLike):
            return super().save(path, exclude, include)
        with atomic_write(path if Path(path).suffix else f"{path}.zip") as file:
            super().save(file, exclude, include)  # type: ignore[arg-type]


def _is_reference(source: Any) -> bool:
    """Whether the source names demonstrations, rather than holds them."""
    return all(
        isinstance(each, str | os.PathLike) for each in (source if isinstance(source, list | tuple) else [source])
    )


def _absolute(source: Any) -> Any:
    """Spell paths so that a checkpoint finds them from any folder. Ids such as "bundled" stay as they are."""
    if isinstance(source, list | tuple):
        return [_absolute(each) for each in source]
    if isinstance(source, str | os.PathLike) and source != "bundled" and (path := Path(source).expanduser()).exists():
        return str(path.absolute())
    return source
