"""Giving a model the defaults that suit its observations, and checking the settings that the user gave."""

from math import inf
from typing import Any

from gymnasium import spaces

from sb3_ilcr.algorithms.layout import has_images
from sb3_ilcr.common.checks import check_number
from sb3_ilcr.defaults import Defaults, under_mixture

#: Defaults that are shared among the envs, so that an update is the same size with 1 env or 8, and their floors
_PER_ENV = {"n_steps": 16, "train_freq": 1}
_POSITIVE = {"n_steps", "batch_size", "n_epochs", "expert_batch_size", "buffer_size", "pretrain_batch_size"}
_SHARES = {"cutout", "cell_swap", "bc_fade", "motion_dropout", "reward_quantile", "gamma", "gae_lambda"}


def per_env(name: str, total: int, n_envs: int) -> int:
    """Each env's share of a default."""
    return max(_PER_ENV[name], total // n_envs)


def fill_defaults(model: Any, defaults: Defaults) -> int:
    """
    Set each of the model's settings that is None to its default, and check the others.

    ``model._shared`` keeps the total and each env's share of the shared defaults, which then follow the number of envs.

    :return: The default number of env steps
    """
    if model.policy_kwargs.get("n_components") and isinstance(model.action_space, spaces.Box):
        defaults = under_mixture(defaults)
    images = has_images(model.observation_space, model.policy_kwargs)
    values = {name: pair.images if images else pair.vectors for name, pair in defaults.items()}
    total_timesteps = values.pop("total_timesteps")
    for name in _PER_ENV.keys() & values.keys():
        value = getattr(model, name)
        total, share = model._shared.pop(name, (values[name], None))
        if value is None or getattr(value, "frequency", value) == share:
            setattr(model, name, per_env(name, total, model.n_envs))
            model._shared[name] = [total, getattr(model, name)]
    for name, default in values.items():
        value = getattr(model, name)
        if value is None:
            setattr(model, name, default)
        elif isinstance(value, int | float | str):
            low, high = int(name in _POSITIVE), 1 if name in _SHARES else inf
            setattr(model, name, check_number(name, value, low, high, whole=isinstance(default, int)))
    return total_timesteps
