"""The default hyperparameters, which depend on the kind of observation. The zoo's YAML files add none."""

from typing import Any, NamedTuple

from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

#: Stands for the default that suits the observations, as None does
AUTO: Any = None


class Pair(NamedTuple):
    """One setting's defaults. Dict observations count as images if they hold one."""

    images: Any
    vectors: Any


Defaults = dict[str, Pair]


def decaying(start: float) -> LinearSchedule:
    """A linear decay. It stops short of zero, at which SB3 would waste a run's last update."""
    return LinearSchedule(start, start / 20, 1.0)


#: The policy's arguments for Box actions
MIXTURE = {"n_components": 5, "component_width": 0.1}
#: The same without images. Actions that jump with the state need a network that bends more sharply than ELU's.
MIXTURE_NETWORK = {"net_arch": [128, 128, 128], "activation_fn": nn.GELU}
#: The same for a grid of codes, whose cells matter only in combination
GRID_NETWORK = {"activation_fn": nn.GELU}
#: A Discrete observation with more values is spelled in digits
MAX_ONE_HOT = 1024

CLONING: Defaults = {
    "total_timesteps": Pair(500_000, 200_000),
    "pretrain_steps": Pair(5_000, 2_000),
    "pretrain_batch_size": Pair(64, 64),
    "pretrain_learning_rate": Pair(1e-3, 5e-3),
    "prior_coef": Pair(0.0, 0.1),
    "sparsity_coef": Pair(0.0, 0.3),
    "crop_padding": Pair(1, 0),
    "cutout": Pair(0.38, 0.0),
    "motion_dropout": Pair(0.25, 0.0),
    "noise_std": Pair(0.1, 0.05),
    "cell_swap": Pair(0.2, 0.2),
}

ON_POLICY: Defaults = CLONING | {
    "learning_rate": Pair(decaying(5e-4), decaying(1.5e-3)),
    "n_steps": Pair(512, 1024),
    "batch_size": Pair(128, 512),
    "n_epochs": Pair(1, 4),
    "gamma": Pair(0.98, 0.98),
    "gae_lambda": Pair(0.9, 0.9),
    "ent_coef": Pair(0.01, 0.005),
    "vf_coef": Pair(0.25, 0.25),
    "expert_batch_size": Pair(32, 128),
    "buffer_size": Pair(8_192, 8_192),
    # Images are told from the expert's by scenery that says nothing of skill. Vectors by how far they have strayed.
    "anchor_coef": Pair(0.0, 0.04),
    "anchor_gap_coef": Pair(0.8, 0.0),
    "bc_fade": Pair(0.0, 0.9),
    "warmup_steps": Pair(10_000, 4_000),
    # A harsh end teaches survival sooner from images, whose energy says little. On vectors it drowns the energy.
    "end_coef": Pair(4.0, 1.0),
}

ILCR: Defaults = ON_POLICY | {
    "bc_coef": Pair(0.2, 0.4),
    "energy_coef": Pair(0.4, 1.0),
    "goal_coef": Pair(0.0, 0.25),
    "smoothness_coef": Pair(0.0, 0.015),
    "contrastive_coef": Pair(0.03, 0.03),
    "consistency_coef": Pair(0.0, 0.0),
    "reward_quantile": Pair(0.15, 0.15),
}

#: What replaces those under a mixture, whose cloning loss is a squared error, and far smaller than a cross-entropy
UNDER_MIXTURE: Defaults = {
    "pretrain_learning_rate": Pair(1e-3, 1e-2),
    "prior_coef": Pair(0.0, 0.001),
    "sparsity_coef": Pair(0.0, 0.4),
    "noise_std": Pair(0.0, 0.0),
    "bc_coef": Pair(1.0, 2.0),
    "bc_fade": Pair(0.0, 0.0),
    "goal_coef": Pair(0.0, 0.5),
}

#: The default weights of Eq. 6 and 7 as the paper gives them, whose gradients are far larger than the cloning loss's
RATIO_ENERGY_COEF, RATIO_CONTRASTIVE_COEF = 0.02, 2e-6

#: Constructor arguments for the method as the paper gives it
PAPER_FORM: dict[str, Any] = {
    "energy_loss": "ratio",
    "contrastive_loss": "ratio",
    "bc_coef": 0.5,
    "bc_fade": 0,
    "learning_rate": decaying(2e-4),
    "smoothness_coef": 0,
    "smooth_reward": False,
    "reward_quantile": 0.02,
    "value_ends": False,
    "anchor_coef": 0,
    "anchor_gap_coef": 0,
    "goal_coef": 0,
    "consistency_coef": 0,
    "match_goals": False,
    "policy_kwargs": {"features_extractor_class": NatureCNN, "offset_logits": False},
}

BC: Defaults = {name: pair for name, pair in CLONING.items() if not name.startswith("pretrain_")} | {
    "learning_rate": CLONING["pretrain_learning_rate"],
    "batch_size": CLONING["pretrain_batch_size"],
    # More than ILCR's pre-training and later cloning together, since images go on gaining from it.
    "pretrain_steps": Pair(10_000, 2_000),
}

GAIL: Defaults = ON_POLICY | {
    "bc_coef": ILCR["bc_coef"],
    "discriminator_ent_coef": Pair(0.03, 0.03),
    "smoothness_coef": Pair(0.0, 0.3),
}

DRIL: Defaults = ON_POLICY | {
    # Its reward of ±1 is noisy, and on vectors it does better with more and smaller steps.
    "learning_rate": Pair(decaying(5e-4), decaying(1e-3)),
    "batch_size": Pair(128, 256),
    "n_epochs": Pair(1, 5),
    "n_members": Pair(5, 5),
    "ensemble_steps": Pair(2_000, 1_000),
    "bc_coef": ILCR["bc_coef"],
    "reward_quantile": Pair(0.02, 0.02),
    # It has nothing that measures the gap, so nothing depends on it.
    "bc_fade": Pair(0.0, 0.0),
    "anchor_coef": Pair(0.05, 0.1),
    "anchor_gap_coef": Pair(0.05, 0.1),
    # Its reward needs no negatives.
    "buffer_size": Pair(1, 1),
}

SQIL: Defaults = CLONING | {
    "expert_reward": Pair(5.0, 1.0),
    "learning_rate": Pair(decaying(1e-4), decaying(1e-3)),
    "buffer_size": Pair(16_000, 100_000),
    "batch_size": Pair(64, 128),
    "gamma": Pair(0.9, 0.98),
    "train_freq": Pair(32, 32),
    "target_update_interval": Pair(2_000, 1_000),
}


def under_mixture(defaults: Defaults) -> Defaults:
    """An algorithm's defaults when it acts through a mixture."""
    # BC is pre-training alone, so its learning rate is the pre-training's.
    names = {} if "pretrain_learning_rate" in defaults else {"learning_rate": "pretrain_learning_rate"}
    return {name: UNDER_MIXTURE.get(names.get(name, name), pair) for name, pair in defaults.items()}
