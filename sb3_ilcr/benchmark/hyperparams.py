"""From the plain values of a grid file to a model, and from a model back to plain values."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr import ILCR, PAPER_FORM
from sb3_ilcr.baselines import ALGORITHMS, BC
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.mse import MSE
from sb3_ilcr.benchmark.rows import plain
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.inputs import image_shape

_CLASS_HOMES = ("sb3_ilcr.networks", "stable_baselines3.common.torch_layers", "torch.nn", "torch.optim")
#: Constructor arguments that a run's other settings cover, or that do not change what is learned
_NOT_HYPERPARAMS = {
    *("self", "policy", "env", "expert_data", "n_demos", "subsample", "columns", "seed", "_init_setup_model"),
    *("device", "verbose", "tensorboard_log", "stats_window_size"),
    *("support_multi_env", "monitor_wrapper", "supported_action_spaces"),
}


def find_algorithm(name: str) -> tuple[type[BaseAlgorithm], dict[str, Any]]:
    """The class that a built-in name stands for, and the constructor's arguments that the name implies."""
    known: dict[str, Any] = {name: (cls, {}) for name, cls in ALGORITHMS.items()}
    known |= {"paper-form": (ILCR, PAPER_FORM), "mse": (MSE, {})}
    if name not in known:
        raise ValueError(
            f"Unknown algorithm {name!r}. Choose from {', '.join(known)}, "
            "or define a variant whose `algo` is one of these."
        )
    return known[name]


def is_offline(name: str) -> bool:
    """Whether an algorithm takes no env steps."""
    return issubclass(find_algorithm(name)[0], BC | MSE)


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


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A deep copy of the nested dict ``base``, with ``changes`` made at their depth."""
    merged = base | changes
    for key, value in base.items():
        if isinstance(value, dict) and isinstance(merged[key], dict):
            merged[key] = _merged(value, changes.get(key, {}))
    return merged


def _arguments(run: Run, policy: str) -> dict[str, Any]:
    implied = _merged(find_algorithm(run.algo)[1], {})
    if policy != "CnnPolicy":
        implied.get("policy_kwargs", {}).pop("features_extractor_class", None)  # The paper's is for one image
    return _merged(implied, _parse(run.hyperparams))


def _classes(value: Any) -> Iterator[type]:
    if isinstance(value, type):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from _classes(item)


def class_modules(run: Run) -> list[str]:
    """The modules of the classes that a run's hyperparameters name."""
    return [cls.__module__ for cls in _classes(_parse(run.hyperparams))]


def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    """A constructor's optional parameters, with those of the base classes that its ``**kwargs`` reach."""
    found: dict[str, inspect.Parameter] = {}
    for base in (base for base in cls.__mro__[:-1] if "__init__" in vars(base)):
        parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        found = {each.name: each for each in parameters if each.default is not each.empty} | found
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return found


def _check_switches(cls: type, arguments: dict[str, Any] | None) -> None:
    """Refuse text for an argument that is true or false, since any text would count as true."""
    for name, parameter in _parameters(cls).items():
        hints = set(re.findall(r"\w+", str(parameter.annotation)))
        is_switch = isinstance(parameter.default, bool) or "bool" in hints
        if is_switch and not hints & {"str", "Literal"} and isinstance(value := (arguments or {}).get(name), str):
            raise ValueError(f"{name} must be true or false, without quotes, not {value!r}")


def default_policy(space: spaces.Space) -> str:
    """The policy alias that suits an observation space."""
    if isinstance(space, spaces.Dict):
        return "MultiInputPolicy"
    n_stack = space.shape[0] if space.shape else None  # If it is one of Gymnasium's frame stacks
    return "CnnPolicy" if image_shape(space, True, n_stack) else "MlpPolicy"


def _network(model: BaseAlgorithm) -> ILCRPolicy | None:
    return getattr(model, "cloner", None)


def make_model(run: Run, env: VecEnv, **kwargs: Any) -> BaseAlgorithm:
    """Construct the run's algorithm with its hyperparameters and ``kwargs``."""
    policy = run.policy or default_policy(env.observation_space)
    cls, arguments = find_algorithm(run.algo)[0], _arguments(run, policy)
    _check_switches(type(env.get_attr("unwrapped", 0)[0]), run.env_kwargs)
    _check_switches(cls, arguments)
    model = cls(policy, env, **arguments, **kwargs)
    if (network := _network(model)) is not None:
        _check_switches(type(network), arguments.get("policy_kwargs"))
        _check_switches(network.features_extractor_class, network.features_extractor_kwargs)
        _check_switches(network.optimizer_class, network.optimizer_kwargs)
    return model


def _defaults(cls: type) -> dict[str, Any]:
    return {name: each.default for name, each in _parameters(cls).items() if name not in _NOT_HYPERPARAMS}


def _values(instance: object) -> dict[str, Any]:
    """What each of a constructor's arguments came to, which can differ from the default in its signature."""
    return {name: getattr(instance, name, default) for name, default in _defaults(type(instance)).items()}


def hyperparameters(run: Run, model: BaseAlgorithm) -> dict[str, Any]:
    """Every hyperparameter of a run's new model as JSON values, with those of its policy and feature extractor."""
    values = _values(model) | run.hyperparams
    if (network := _network(model)) is not None:
        extractor = _defaults(network.features_extractor_class) | network.features_extractor_kwargs
        policy = _values(network) | {"features_extractor_kwargs": extractor}
        values["policy_kwargs"] = policy | (run.hyperparams.get("policy_kwargs") or {})
    return plain(values | {"n_parameters": sum(parameter.numel() for parameter in model.policy.parameters())})
