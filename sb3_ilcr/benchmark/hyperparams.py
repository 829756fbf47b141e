"""From the plain values of a grid file to a model, and from a model back to plain values."""

import inspect
import json
import re
from importlib import import_module
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.benchmark.grid import Run

_CLASS_HOMES = ("sb3_ilcr.networks", "stable_baselines3.common.torch_layers", "torch.nn", "torch.optim")
#: Constructor arguments that a run's other settings cover, or that do not change what is learned
_NOT_HYPERPARAMS = {
    *("self", "policy", "env", "expert_data", "n_demos", "subsample", "seed", "_init_setup_model"),
    *("device", "verbose", "tensorboard_log", "stats_window_size"),
    *("support_multi_env", "monitor_wrapper", "supported_action_spaces"),
}


def _find_class(name: str) -> type:
    module, _, attribute = name.rpartition(":")
    for home in [module] if module else _CLASS_HOMES:
        found = getattr(import_module(home), attribute.removeprefix("nn."), None)
        if isinstance(found, type) and issubclass(found, th.nn.Module | th.optim.Optimizer):
            return found
    raise ValueError(
        f"{name!r} is no network or optimiser class in {module or ', '.join(_CLASS_HOMES)}. "
        "Name one of your own as `module:Class`."
    )


def _parse(value: Any, key: str = "") -> Any:
    """Turn ``lin_0.1`` into a schedule and class names into classes, at any depth. Nothing is evaluated."""
    if isinstance(value, dict):
        return {name: _parse(item, name) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if key.endswith("_kwargs"):
        raise ValueError(f"{key} must be a YAML mapping, such as {{net_arch: [64, 64]}}, not {value!r}")
    if key.endswith("_class") or key == "activation_fn":
        return _find_class(value)
    return LinearSchedule(float(value.removeprefix("lin_")), 0.0, 1.0) if value.startswith("lin_") else value


def default_policy(space: spaces.Space) -> str:
    """The policy alias that suits an observation space."""
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(space) else "MlpPolicy"


def make_model(run: Run, env: VecEnv, **kwargs: Any) -> ImitationAlgorithm:
    """Construct the run's algorithm with its hyperparameters and ``kwargs``."""
    policy = run.policy or default_policy(env.observation_space)
    return ALGORITHMS[run.algo](policy, env, **_parse(run.hyperparams), **kwargs)


def _defaults(cls: type) -> dict[str, Any]:
    """A constructor's defaults, with those of the base classes that its ``**kwargs`` reach."""
    defaults: dict[str, Any] = {}
    for base in (base for base in cls.__mro__ if "__init__" in vars(base)):
        parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty} | defaults
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return {name: value for name, value in defaults.items() if name not in _NOT_HYPERPARAMS}


def _values(instance: object) -> dict[str, Any]:
    """What each of a constructor's arguments came to, which can differ from the default in its signature."""
    return {name: getattr(instance, name, default) for name, default in _defaults(type(instance)).items()}


def _text(value: Any) -> str:
    return value.__name__ if isinstance(value, type) else re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def resolve(run: Run, env: VecEnv) -> dict[str, Any]:
    """
    Every hyperparameter of a run as JSON values, with the defaults of its algorithm, policy and feature extractor.

    Defaults depend on the spaces, so they are read off a model. It is built on the CPU, whatever the run's device.
    """
    model = make_model(run, env, device="cpu")
    network = model.cloner
    policy = _values(network)
    policy["features_extractor_kwargs"] = (
        _defaults(network.features_extractor_class) | network.features_extractor_kwargs
    )
    policy |= run.hyperparams.get("policy_kwargs") or {}
    n_parameters = sum(parameter.numel() for parameter in model.policy.parameters())
    values = _values(model) | run.hyperparams | {"policy_kwargs": policy, "n_parameters": n_parameters}
    return json.loads(json.dumps(values, default=_text))
