"""What every algorithm here shares: its demonstrations, cloning, and the order in which training starts."""

import sys
import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import update_learning_rate
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage, is_vecenv_wrapped
from stable_baselines3.common.vec_env.patch_gym import _patch_env
from tqdm.auto import trange

from sb3_ilcr import losses
from sb3_ilcr.algorithms.data import Demonstrated
from sb3_ilcr.algorithms.layout import choose_layout
from sb3_ilcr.algorithms.settings import fill_defaults
from sb3_ilcr.algorithms.spaces import check_spaces
from sb3_ilcr.algorithms.statistics import fit_inputs, seed_vec_normalize
from sb3_ilcr.buffers import ExpertSamples
from sb3_ilcr.checkpoints.references import absolute
from sb3_ilcr.defaults import AUTO, Defaults
from sb3_ilcr.demos import ExpertData
from sb3_ilcr.demos.live_env import Pipeline
from sb3_ilcr.demos.readers.columns import Columns
from sb3_ilcr.policies import CnnPolicy, ILCRPolicy, MlpPolicy, MultiInputPolicy, Outputs
from sb3_ilcr.policies.augmentation import Augmentation
from sb3_ilcr.updates import Loss, Updater

_HELD_OUT_SAMPLES = 256
_CLONING_LOG_INTERVAL = 250


class ImitationAlgorithm(Demonstrated):
    """
    A mixin for SB3 algorithms that learn from demonstrations. List it before the SB3 class.

    A setting left at ``AUTO`` or None takes the value in ``defaults`` that suits the observations.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy or MultiInputPolicy)
    :param env: The environment to learn in. Its reward is only ever logged.
    :param expert_data: A path, a list of paths, ``Demonstrations``, a dict of arrays, a list of dicts or "bundled"
    :param n_demos: Keep only the first so many demonstrations
    :param subsample: Keep every kth step of each episode
    :param columns: The data's own column names or positions, as ``Demonstrations.load`` takes them
    :param held_out_data: Other demonstrations, on which agreement is logged and nothing is learned.
        "bundled" means bundled games that training does not use.
    :param pretrain_steps: The gradient steps of behavioural cloning before the first rollout
    :param pretrain_batch_size: The expert's steps in each of them
    :param pretrain_learning_rate: Their peak learning rate
    :param prior_coef: The strength of a penalty on the size of the weights after the features extractor. It is part of
        the cloning loss, and is divided by the number of the expert's steps.
    :param sparsity_coef: The strength of a like penalty on each feature's weights together, under which the policy
        ignores the features that it can do without
    :param crop_padding: The largest random shift of an image, in pixels
    :param cutout: The side of a randomly blanked square, as a share of the image's
    :param motion_dropout: The share of frame stacks that are shown without their motion
    :param noise_std: The noise added to vectors, in standard deviations of the expert's
    :param cell_swap: The mean share of the cells in a grid of codes that are replaced by another state's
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
        env: GymEnv | str | None,
        expert_data: "ExpertData | None" = None,
        *,
        n_demos: int | None = None,
        subsample: int = 1,
        columns: Columns | None = None,
        held_out_data: "ExpertData | None" = None,
        pretrain_steps: int = AUTO,
        pretrain_batch_size: int = AUTO,
        pretrain_learning_rate: float = AUTO,
        prior_coef: float = AUTO,
        sparsity_coef: float = AUTO,
        crop_padding: int = AUTO,
        cutout: float = AUTO,
        motion_dropout: float = AUTO,
        noise_std: float = AUTO,
        cell_swap: float = AUTO,
        **kwargs: Any,
    ) -> None:
        venv: Any = maybe_make_env(env, kwargs.get("verbose", 0)) if env is not None else None
        if isinstance(space := getattr(venv, "action_space", None), spaces.Box) and not space.is_bounded():
            # SB3's constructor refuses such actions, though nothing here needs bounds.
            super().__init__(policy, None, **kwargs)
            venv = self._wrap_env(venv, self.verbose)
            self.observation_space, self.action_space, self.n_envs = venv.observation_space, space, venv.num_envs
            BaseAlgorithm.set_env(self, venv)
        else:
            super().__init__(policy, venv, **kwargs)
        self.pretrain_steps = pretrain_steps
        self.pretrain_batch_size = pretrain_batch_size
        self.pretrain_learning_rate = pretrain_learning_rate
        self.prior_coef = prior_coef
        self.sparsity_coef = sparsity_coef
        self.crop_padding = crop_padding
        self.cutout = cutout
        self.motion_dropout = motion_dropout
        self.noise_std = noise_std
        self.cell_swap = cell_swap
        self.expert_data = expert_data
        self.n_demos = n_demos
        self.subsample = subsample
        self.held_out_data = held_out_data
        self.columns = columns
        #: Called after each gradient step of cloning, which ``learn``'s callbacks see only in BC
        self.on_cloning_step: Callable[[], None] | None = None
        #: The frames in an observation, and whether the env puts the channels of images last. None is unknown.
        self.n_stack: int | None = None
        self.channels_last: bool | None = None
        #: Whether a Gymnasium wrapper stacks those frames, rather than ``VecFrameStack``
        self.stacked_by_env = False
        self._shared: dict[str, list[int]] = {}

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        # SB3 calls this before its own checks, whose messages do not say how to convert a space.
        env = env if isinstance(env, VecEnv) else _patch_env(env)
        check_spaces(env.observation_space, env.action_space)
        return BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        if not hasattr(self, "observation_space"):
            raise ValueError(f"{type(self).__name__} learns in an env, so pass one. BC can clone without.")
        self.expert_data, self.held_out_data = absolute(self.expert_data), absolute(self.held_out_data)
        if self.env is not None:
            self.n_stack = Pipeline(self.env).n_frames
            self.stacked_by_env = self.n_stack > 1 and not is_vecenv_wrapped(self.env, VecFrameStack)
            self.channels_last = is_vecenv_wrapped(self.env, VecTransposeImage)
        if not self._restored:
            if isinstance(self.observation_space, spaces.Dict):
                # Weights are matched to entries by position, so every model takes them in the same order.
                self.observation_space = spaces.Dict(sorted(self.observation_space.items()))
            # Bad data is refused at once, yet a checkpoint opens without any.
            buffer = None if self.env is None or self.expert_data is None else self._open_all()
            own_class = self.policy_class not in self.policy_aliases.values()
            chosen = choose_layout(self.observation_space, self.action_space, self.policy_kwargs, buffer, own_class)
            self._layout = {name: value for name, value in chosen.items() if name not in self.policy_kwargs}
            self.policy_kwargs = chosen
        self.default_timesteps = fill_defaults(self, self.defaults)
        super()._setup_model()  # type: ignore[safe-super]

    @property
    def cloner(self) -> ILCRPolicy:
        """The network that clones the expert."""
        assert isinstance(self.policy, ILCRPolicy), "A custom policy must subclass sb3_ilcr.policies.ILCRPolicy"
        return self.policy

    @property
    def augmentation(self) -> Augmentation:
        """The random changes to observations in every loss but the policy gradient's."""
        return Augmentation(self.crop_padding, self.cutout, self.motion_dropout, self.noise_std, self.cell_swap)

    @property
    def n_cloned(self) -> int:
        """The gradient steps that the policy has taken in a cloning that is under way."""
        return self._n_cloned.get("0", 0)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._fit_statistics()
        steps_bar = progress_bar and total_timesteps > 0
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, steps_bar)
        if not self.pretrained:
            self._pretrain_once(progress_bar or self.verbose >= 1)
            self.start_time = time.time_ns()
        return result

    def _fit_statistics(self) -> None:
        """Open the demonstrations and, the first time, give their statistics to whatever normalises observations."""
        buffer = self._open_all()
        if not self.pretrained and not self._n_cloned:
            seed_vec_normalize(self._vec_normalize_env, buffer)
            for network in self._networks_to_fit():
                if not self._is_given(network):
                    fit_inputs(network, buffer)

    def _pretrain_once(self, progress_bar: bool) -> None:
        given = deepcopy({name: state for name, state in self.get_parameters().items() if name in self._given})
        self._pretrain(progress_bar)
        for name, state in given.items():
            getattr(self, name).load_state_dict(state)
        self.pretrained, self._n_cloned, self._given = True, {}, []

    def _set_weights(self, params: dict[str, Any], exact_match: bool, device: th.device | str) -> None:
        super()._set_weights(params, exact_match, device)
        if self._expert_buffer is not None and all(map(self._is_given, self._networks_to_fit())):
            # Nothing is left to clone, so this only finds the thresholds that go with the weights.
            self._fit_statistics()
            self._pretrain_once(progress_bar=False)

    def _is_given(self, network: ILCRPolicy) -> bool:
        return any(network is module for name in self._given for module in getattr(self, name).modules())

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
        if self._is_given(network):
            return
        updater = Updater([optimizer], self.max_grad_norm)
        # A checkpoint from the middle of cloning goes on from there.
        key = next((str(number) for number, each in enumerate(self._networks_to_fit()) if each is network), "")
        first = self._n_cloned.get(key, 0) if key else 0
        shown = progress_bar and first < n_steps
        steps = trange(first, n_steps, initial=first, total=n_steps, desc="Cloning", disable=not shown, file=sys.stdout)
        for step in steps:
            network.set_training_mode(True)
            update_learning_rate(optimizer, self._cloning_rate(step, n_steps))
            updater.step(self._clone_batch(network, self.expert_buffer.sample(self.pretrain_batch_size, among)))
            self._n_cloned[key] = step + 1
            if (step + 1) % _CLONING_LOG_INTERVAL == 0 or step + 1 == n_steps:
                self._log_cloning(updater.means(), step + 1, n_steps)
            if not on_step():
                break
            if self.on_cloning_step is not None:
                self.on_cloning_step()
        network.set_training_mode(False)

    def _cloning_rate(self, step: int, n_steps: int) -> float:
        """A short warm-up, then a linear decay."""
        return self.pretrain_learning_rate * min(1, 40 * (step + 1) / n_steps) * (1 - step / n_steps)

    def _log_cloning(self, metrics: dict[str, float], n_done: int, n_steps: int) -> None:
        if n_done == n_steps:
            self._log_metrics("pretrain", metrics)
            self.logger.dump(self.num_timesteps)

    def _cloning_loss(self, network: ILCRPolicy, outputs: Outputs, actions: th.Tensor) -> Loss:
        """Eq. 2 with the priors, and how often the greedy action is the expert's."""
        distribution = network.distribution(outputs)
        total = loss = distribution.cloning_loss(actions)
        if self.prior_coef:
            total = total + self.prior_coef * losses.prior_loss(network.actor_parameters(), len(self.expert_buffer))
        if self.sparsity_coef:
            first_weight = network.actor_parameters()[0]
            total = total + self.sparsity_coef * losses.sparsity_loss(first_weight, len(self.expert_buffer))
        return Loss(total, {"bc_loss": loss, "expert_agreement": distribution.agreement(actions)})

    def _clone_batch(self, network: ILCRPolicy, expert: ExpertSamples) -> Loss:
        outputs = network.outputs(expert.observations, self.augmentation, critic=False)
        return self._cloning_loss(network, outputs, expert.actions)

    @th.no_grad()
    def _log_metrics(self, section: str, metrics: dict[str, float]) -> None:
        """Record the metrics, and the agreement on held-out steps if there are any."""
        for name, value in metrics.items():
            self.logger.record(f"{section}/{name}", value)
        if (buffer := self._held_out_buffer) is not None:
            self.cloner.set_training_mode(False)
            observations, actions = buffer.batch(buffer.spread(_HELD_OUT_SAMPLES))
            loss = self._cloning_loss(self.cloner, self.cloner.outputs(observations, critic=False), actions)
            self.logger.record(f"{section}/held_out_agreement", loss.metrics["expert_agreement"].item())

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "on_cloning_step"]
