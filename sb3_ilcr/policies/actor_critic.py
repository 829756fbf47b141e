"""Actor-critic policies in which one pass gives the latent, the raw logits, the energy and the value."""

from contextlib import nullcontext
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_ilcr import losses
from sb3_ilcr.common.batches import CHUNK, in_chunks
from sb3_ilcr.common.checks import NotFiniteError
from sb3_ilcr.common.observations import batch_length, check_finite, parts, whole
from sb3_ilcr.networks import PooledCNN, PooledCombinedExtractor
from sb3_ilcr.policies.augmentation import Augmentation
from sb3_ilcr.policies.codes import DigitInput, GridInput, n_values
from sb3_ilcr.policies.distributions import ActionClasses, ActionDistribution, FactoredCategorical
from sb3_ilcr.policies.inputs import ImageInput, Input, VectorInput, image_shape
from sb3_ilcr.policies.linear import MAX_FEATURES, LinearLaw
from sb3_ilcr.policies.mixture import Components, GaussianMixture


class Outputs(NamedTuple):
    """
    :param latent: The paper's ``g(s)``
    :param logits: The paper's ``f(s)``, as (batch, dimension, class)
    :param values: The critic's values as (batch, 1), unless they were not asked for
    :param means: For a mixture, its components' means as (batch, component, dimension)
    """

    latent: th.Tensor
    logits: th.Tensor
    values: th.Tensor
    means: th.Tensor

    @property
    def energy(self) -> th.Tensor:
        """Eq. 5"""
        return losses.energy(self.logits)

    def rows(self, part: slice) -> "Outputs":
        """The outputs for part of the batch."""
        return Outputs(*(each[part] for each in self))


class OffsetLogits(nn.Module):
    """
    Logits whose logsumexp is an output of its own. With a plain linear layer, a confident action lowers the energy.

    :param latent_dim: The size of ``g(s)``
    :param classes: The action space's classes
    """

    def __init__(self, latent_dim: int, classes: ActionClasses) -> None:
        super().__init__()
        self.classes = classes
        self.linear = nn.Linear(latent_dim, classes.n_logits + 1)

    def forward(self, latent: th.Tensor) -> th.Tensor:
        preferences, offset = self.linear(latent).split(self.classes.n_logits, dim=1)
        return self.classes.split(preferences).log_softmax(-1).flatten(1) + offset / self.classes.n_dims


@cache
def has_bfloat16(device: th.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return th.cuda.is_bf16_supported(including_emulation=False)
    # Older releases of PyTorch cannot tell, and compute in float32.
    capabilities: dict[str, Any] = getattr(th.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and capabilities.get("avx512_bf16", False)


class ILCRPolicy(ActorCriticPolicy):
    """
    The policy of ILCR and its baselines. It also works with SB3's PPO and A2C.

    Checkpoints rely on these defaults. The algorithms choose a new model's network in ``algorithms/layout.py``.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param n_bins: The number of values that each dimension of a Box action chooses among
    :param n_components: If given, Box actions come from a mixture of so many Gaussians instead of from bins
    :param component_width: The standard deviation of each in cloning, in those of the expert's actions
    :param linear_law: Whether the components add to a linear function of the vectors, where one fits the expert
    :param codes: For each image that is a grid of codes, the codes of each channel. The key is "" without a Dict.
    :param n_stack: The number of frames in an image. By default it is guessed from the number of channels.
    :param max_one_hot: If given, a Discrete observation with more values is spelled in several one-hot digits
    :param relative_goal: Whether a Dict's "desired_goal" is seen relative to its "achieved_goal"
    :param offset_logits: Whether the energy is independent of the action's confidence. The paper's is not.
    :param fit_inputs: Whether inputs are standardised by the demonstrations' statistics. By default they are,
        unless the features extractor is your own.
    :param hide_slow_pixels: Whether scenery that seldom changes, such as a score, is seen only while it changes.
        By default it is on Atari alone, since elsewhere a goal that stands still could be hidden.
    :param use_bfloat16: Whether images are processed in bfloat16. By default they are where the hardware has it.
    :param kwargs: The arguments of SB3's ``ActorCriticPolicy``
    """

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        n_bins: int = 11,
        offset_logits: bool = True,
        fit_inputs: bool | None = None,
        hide_slow_pixels: bool | None = None,
        use_bfloat16: bool | None = None,
        n_components: int | None = None,
        component_width: float = 0.1,
        codes: dict[str, list[list[int]]] | None = None,
        n_stack: int | None = None,
        max_one_hot: int | None = None,
        relative_goal: bool = False,
        linear_law: bool = False,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("use_sde"):
            raise ValueError("use_sde needs a Gaussian policy, and this one chooses among bins or components.")
        self.n_bins = n_bins
        self.n_components = n_components
        self.component_width = component_width
        self.n_stack = n_stack
        self.max_one_hot = max_one_hot
        self.relative_goal = relative_goal
        self.linear_law = linear_law
        self.codes = codes or {}
        self.offset_logits = offset_logits
        self.hide_slow_pixels = hide_slow_pixels
        self.use_bfloat16 = use_bfloat16
        extractor = kwargs.setdefault("features_extractor_class", self.default_extractor)
        known = extractor in (FlattenExtractor, NatureCNN, PooledCNN, PooledCombinedExtractor)
        self.fit_inputs = known if fit_inputs is None else fit_inputs
        floats = not kwargs.get("normalize_images", True)
        if extractor is PooledCNN and not image_shape(observation_space, not floats, n_stack):
            raise ValueError(
                f"CnnPolicy needs uint8 images, not {observation_space}. Use MlpPolicy for vectors. For channel-first "
                'float images, pass policy_kwargs={"normalize_images": False}.'
            )
        # With small weights ELU is almost linear, so a clone of a few vectors extrapolates sensibly. Unlike tanh, it
        # lets the energy go on rising away from the data.
        kwargs.setdefault("activation_fn", nn.ReLU if extractor in (NatureCNN, PooledCNN) else nn.ELU)
        if kwargs.get("net_arch") is None and extractor is not NatureCNN:
            kwargs["net_arch"] = [256] if extractor is PooledCNN else [128, 128]
        if extractor is PooledCombinedExtractor and floats:
            kwargs["features_extractor_kwargs"] = {
                **(kwargs.get("features_extractor_kwargs") or {}),
                "normalized_image": True,
            }
        if kwargs.get("optimizer_class", th.optim.Adam) is th.optim.Adam:
            kwargs["optimizer_kwargs"] = {"eps": 1e-5, "fused": True, **(kwargs.get("optimizer_kwargs") or {})}
        self._kept_pass: tuple[PyTorchObs, Outputs] | None = None
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        shown = {key: self._make_input(key).output_space for key in parts(self.observation_space)}
        space = spaces.Dict(list(shown.items())) if isinstance(self.observation_space, spaces.Dict) else shown[""]
        return self.features_extractor_class(space, **self.features_extractor_kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.inputs = nn.ModuleList(map(self._make_input, parts(self.observation_space)))
        self.has_images = any(isinstance(each, ImageInput) for each in self.inputs)
        self._build_mlp_extractor()
        latent_dim = self.mlp_extractor.latent_dim_pi
        self.components: Components | None = None
        if self.n_components and isinstance(self.action_space, spaces.Box):
            self.components = Components(latent_dim, self.action_space, self.n_components, self.component_width)
        self.law: LinearLaw | None = None
        n_numbers = sum(layer.mean.numel() for layer in self.inputs if isinstance(layer, VectorInput))
        if self.linear_law and self.components is not None and 0 < n_numbers <= MAX_FEATURES:
            self.law = LinearLaw(n_numbers, self.components.n_dims)
        choices = self.action_space if self.components is None else spaces.Discrete(self.components.n_components)
        self.classes = ActionClasses(choices, self.n_bins)
        self.action_net = (
            OffsetLogits(latent_dim, self.classes)
            if self.offset_logits
            else nn.Linear(latent_dim, self.classes.n_logits)
        )
        self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, 1)
        if self.ortho_init:
            heads = {
                *self.action_net.modules(),
                self.value_net,
                *(self.components.modules() if self.components else ()),
            }
            for module in self.modules():
                self.init_weights(module, gain=0.01 if module in heads else np.sqrt(2))
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _make_input(self, key: str) -> Input:
        space = parts(self.observation_space)[key]
        if key in self.codes:
            return GridInput(space, self.codes[key])
        if self.max_one_hot and any(size > self.max_one_hot for size in n_values(space)):
            return DigitInput(space, self.max_one_hot)
        if not isinstance(space, spaces.Box):
            return Input(space)
        if image_shape(space, self.normalize_images, self.n_stack):
            return ImageInput(space, self.normalize_images, self.n_stack)
        return VectorInput(space, standardize=self.fit_inputs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "n_bins": self.n_bins,
            "n_components": self.n_components,
            "component_width": self.component_width,
            "codes": self.codes,
            "relative_goal": self.relative_goal,
            "linear_law": self.linear_law,
            "max_one_hot": self.max_one_hot,
            "n_stack": self.n_stack,
            "offset_logits": self.offset_logits,
            "fit_inputs": self.fit_inputs,
            "hide_slow_pixels": self.hide_slow_pixels,
            "use_bfloat16": self.use_bfloat16,
            "share_features_extractor": self.share_features_extractor,
        }

    def actor_parameters(self) -> list[nn.Parameter]:
        """The weights between the features and the action."""
        layers = [self.mlp_extractor.policy_net, self.action_net, *([self.components] if self.components else [])]
        return [each for layer in layers for each in layer.parameters()]

    def entries(self, obs: PyTorchObs) -> list[th.Tensor]:
        """The parts of a batch as ``self.inputs`` take them."""
        named = parts(obs)
        if self.relative_goal:
            named["desired_goal"] = named["desired_goal"].float() - named["achieved_goal"].float()
        return [named[key] for key in parts(self.observation_space)]

    def from_entries(self, entries: list[th.Tensor]) -> PyTorchObs:
        """Undo :meth:`entries`."""
        named = self._named(entries)
        if self.relative_goal:
            named["desired_goal"] = named["desired_goal"] + named["achieved_goal"]
        return whole(named)

    def vectors(self, obs: PyTorchObs) -> th.Tensor:
        """The standardised numbers of a batch's vectors, as (batch, feature)."""
        pairs = zip(self.inputs, self.entries(obs), strict=True)
        found = [layer.standardized(entry) for layer, entry in pairs if isinstance(layer, VectorInput)]
        return th.cat([each.reshape(each.shape[0], -1) for each in found], dim=1)

    def _named(self, entries: list[th.Tensor]) -> dict[str, th.Tensor]:
        return dict(zip(parts(self.observation_space), entries, strict=True))

    @th.no_grad()
    def fit(self, observations: PyTorchObs, n_stack: int = 1, atari: bool = False) -> None:
        """
        Fit the input processing to a sample of the expert's observations.

        :param observations: The sample
        :param n_stack: The number of frames that the env stacks
        :param atari: Whether the env is an Atari game
        """
        hide = atari if self.hide_slow_pixels is None else self.hide_slow_pixels
        for layer, entry in zip(self.inputs, self.entries(observations), strict=True):
            if isinstance(layer, VectorInput):
                layer.fit(entry)
            elif isinstance(layer, ImageInput) and self.fit_inputs:
                layer.fit(entry, n_stack, hide)

    def extract_features(  # type: ignore[override]
        self,
        obs: PyTorchObs,
        features_extractor: BaseFeaturesExtractor | None = None,
        augmentation: Augmentation | None = None,
    ) -> th.Tensor:
        """The features of the policy's extractor or of the given one, in float32."""
        entries = self.entries(obs)
        device = entries[0].device
        low = self.has_images and (has_bfloat16(device) if self.use_bfloat16 is None else self.use_bfloat16)
        dtype = th.bfloat16 if low else th.float32
        inputs = [layer(entry, augmentation, dtype) for layer, entry in zip(self.inputs, entries, strict=True)]
        extractor = self.pi_features_extractor if features_extractor is None else features_extractor
        with th.autocast(device.type, th.bfloat16) if low else nullcontext():
            return extractor(whole(self._named(inputs))).float()

    def outputs(self, obs: PyTorchObs, augmentation: Augmentation | None = None, critic: bool = True) -> Outputs:
        """
        Run the network once.

        :param obs: A batch of observations
        :param augmentation: Random changes to them
        :param critic: Whether the values are needed
        """
        if (
            self.has_images
            and not th.is_grad_enabled()
            and not th.compiler.is_compiling()
            and batch_length(obs) > CHUNK
        ):
            return Outputs(*in_chunks(lambda chunk: self.outputs(chunk, augmentation, critic), obs))
        features = self.extract_features(obs, augmentation=augmentation)
        latent = self.mlp_extractor.forward_actor(features)
        values = latent.new_empty(0)
        if critic:
            if not self.share_features_extractor:
                features = self.extract_features(obs, self.vf_features_extractor, augmentation)
            values = self.value_net(self.mlp_extractor.forward_critic(features))
        means = latent.new_empty(0) if self.components is None else self.components(latent)
        if self.law is not None:
            means = means + self.law(self.vectors(obs))[:, None]
        return Outputs(latent, self.classes.split(self.action_net(latent)), values, means)

    def energy(self, obs: PyTorchObs) -> th.Tensor:
        """Eq. 5 for a batch of observations."""
        return self.outputs(obs, critic=False).energy

    @th.no_grad()
    def predict_energy(self, observation: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """:meth:`energy` for one observation or a batch as ``predict`` takes it, with no batch axis for one."""
        self.set_training_mode(False)
        batch, vectorized = self.obs_to_tensor(observation)
        energies = self.energy(batch).cpu().numpy()
        return energies if vectorized else energies.squeeze(0)

    @th.no_grad()
    def look_ahead(self, obs: PyTorchObs) -> Outputs:
        """
        :meth:`outputs` for the states in which the policy acts next, so that one pass serves a reward and an action.

        ``forward`` and ``predict_values`` take the result for the same observations, until :meth:`forget` is called.
        """
        self._kept_pass = obs, self.outputs(obs)
        return self._kept_pass[1]

    def forget(self) -> None:
        """Drop the pass that :meth:`look_ahead` kept. Call it before the weights change."""
        self._kept_pass = None

    def _kept_or_new_outputs(self, obs: PyTorchObs) -> Outputs:
        if self._kept_pass is not None:
            pairs = zip(self.entries(self._kept_pass[0]), self.entries(obs), strict=True)
            if all(old.is_set_to(new) or old.equal(new) for old, new in pairs):
                return self._kept_pass[1]
        return self.outputs(obs)

    def distribution(self, outputs: Outputs) -> ActionDistribution:
        """Eq. 3 for the result of :meth:`outputs`."""
        if self.components is None:
            return FactoredCategorical(self.classes, outputs.logits)
        return GaussianMixture(self.components, outputs.logits, outputs.means)

    def forward(self, obs: th.Tensor, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        outputs = self._kept_or_new_outputs(obs)
        distribution = self.distribution(outputs)
        actions = distribution.get_actions(deterministic)
        return actions, outputs.values, distribution.log_prob(actions)

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        outputs = self.outputs(obs)
        distribution = self.distribution(outputs)
        return outputs.values, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: PyTorchObs) -> ActionDistribution:  # type: ignore[override]
        return self.distribution(self.outputs(obs, critic=False))

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        return self._kept_or_new_outputs(obs).values

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        check_finite(observation)
        return super().obs_to_tensor(observation)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        outputs = self.outputs(observation, critic=False)
        if not th.compiler.is_compiling() and not outputs.logits.isfinite().all():
            raise NotFiniteError("The policy's output is not finite. Check the observations for NaN or huge values.")
        return self.distribution(outputs).get_actions(deterministic)

    def set_training_mode(self, mode: bool) -> None:
        # predict() asks for this at every step, and walking the modules would take longer than a small network.
        if mode != self.training:
            self.train(mode)


class ILCRCnnPolicy(ILCRPolicy):
    """``ILCRPolicy`` for images."""

    default_extractor = PooledCNN


class ILCRMultiInputPolicy(ILCRPolicy):
    """``ILCRPolicy`` for Dict observations."""

    default_extractor = PooledCombinedExtractor


MlpPolicy = ILCRPolicy
CnnPolicy = ILCRCnnPolicy
MultiInputPolicy = ILCRMultiInputPolicy
