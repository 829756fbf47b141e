"""The default hyperparameters, which depend on the kind of observation. The zoo's YAML files add none."""

from typing import Any, NamedTuple

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import LinearSchedule


class Pair(NamedTuple):
    """One setting's defaults. Dict observations count as images if they hold one."""

    images: Any
    vectors: Any


Defaults = dict[str, Pair]


def decaying(start: float) -> LinearSchedule:
    """A linear decay. It stops short of zero, at which SB3 would waste a run's last update."""
    return LinearSchedule(start, start / 20, 1.0)


CLONING: Defaults = {
    "total_timesteps": Pair(500_000, 200_000),
    "pretrain_steps": Pair(5_000, 2_000),
    "pretrain_batch_size": Pair(64, 64),
    "pretrain_learning_rate": Pair(1e-3, 5e-3),
    "prior_coef": Pair(0.0, 0.3),
    "crop_padding": Pair(1, 0),
    "cutout": Pair(0.38, 0.0),
    "motion_dropout": Pair(0.25, 0.0),
    "noise_std": Pair(0.1, 0.05),
}

ON_POLICY: Defaults = CLONING | {
    "learning_rate": Pair(decaying(5e-4), decaying(1e-3)),
    "n_steps": Pair(512, 1024),
    "batch_size": Pair(128, 256),
    "n_epochs": Pair(1, 5),
    "gamma": Pair(0.98, 0.98),
    "gae_lambda": Pair(0.9, 0.9),
    "ent_coef": Pair(0.01, 0.005),
    "vf_coef": Pair(0.25, 0.25),
    "expert_batch_size": Pair(32, 128),
    "buffer_size": Pair(8_192, 8_192),
    "warmup_steps": Pair(10_000, 4_000),
}

ILCR: Defaults = ON_POLICY | {
    "bc_coef": Pair(0.2, 0.4),
    "energy_coef": Pair(0.4, 1.0),
    "smoothness_coef": Pair(0.0, 0.3),
    "contrastive_coef": Pair(0.03, 0.03),
    "consistency_coef": Pair(0.2, 0.0),
    "reward_quantile": Pair(0.15, 0.15),
}

BC: Defaults = {name: pair for name, pair in CLONING.items() if not name.startswith("pretrain_")} | {
    "learning_rate": CLONING["pretrain_learning_rate"],
    "batch_size": CLONING["pretrain_batch_size"],
    # More than ILCR's pre-training and later cloning together, since images go on gaining from it.
    "pretrain_steps": Pair(10_000, 2_000),
}

GAIL: Defaults = ON_POLICY | {"discriminator_ent_coef": Pair(0.03, 0.03), "smoothness_coef": ILCR["smoothness_coef"]}

DRIL: Defaults = ON_POLICY | {
    "n_members": Pair(5, 5),
    "ensemble_steps": Pair(2_000, 1_000),
    "bc_coef": ILCR["bc_coef"],
    "reward_quantile": Pair(0.02, 0.02),
    # Its reward needs no negatives.
    "buffer_size": Pair(1, 1),
}

SQIL: Defaults = CLONING | {
    "expert_reward": Pair(5.0, 20.0),
    "learning_rate": Pair(decaying(1e-4), decaying(1e-3)),
    "buffer_size": Pair(16_000, 100_000),
    "batch_size": Pair(64, 128),
    "gamma": Pair(0.9, 0.9),
    "train_freq": Pair(32, 32),
    "target_update_interval": Pair(2_000, 1_000),
}

#: The worst that a termination can be worth, as a reward for ever. A harsher end teaches survival sooner from images,
#: whose energy says little. On vectors it drowns the energy's guidance.
LEAST_PULL = Pair(-3.0, -1.0)

#: Defaults that are shared among the envs, so that an update is the same size with 1 env or 8, and their floors
_PER_ENV = {"n_steps": 16, "train_freq": 1}
_POSITIVE = {"n_steps", "batch_size", "n_epochs", "expert_batch_size", "buffer_size", "pretrain_batch_size"}
_SHARES = {"cutout", "motion_dropout", "reward_quantile", "gamma", "gae_lambda"}


def fill_defaults(model: BaseAlgorithm, defaults: Defaults) -> int:
    """
    Set each of the model's settings that is None to its default, and check the others.

    :return: The default number of env steps
    """
    space = model.observation_space
    entries = space.values() if isinstance(space, spaces.Dict) else [space]
    floats = not model.policy_kwargs.get("normalize_images", True)
    images = any(is_image_space(each, normalized_image=floats) for each in entries)
    values = {name: pair.images if images else pair.vectors for name, pair in defaults.items()}
    total_timesteps = values.pop("total_timesteps")
    for name in _PER_ENV.keys() & values.keys():
        values[name] = max(_PER_ENV[name], values[name] // model.n_envs)
    for name, default in values.items():
        value = getattr(model, name)
        if value is None:
            setattr(model, name, default)
        elif isinstance(value, int | float | str):
            setattr(model, name, _checked(name, value, whole=isinstance(default, int)))
    return total_timesteps


def _checked(name: str, value: Any, whole: bool) -> float:
    low, high = int(name in _POSITIVE), 1 if name in _SHARES else float("inf")
    if isinstance(value, str) or not low <= value <= high or (whole and value % 1 != 0):
        limits = f"from {low} to {high}" if name in _SHARES else f"of at least {low}"
        raise ValueError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}")
    return int(value) if whole else value
