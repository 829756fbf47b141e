"""
Optuna search spaces for the zoo's ``-optimize``.

They leave ``policy_kwargs`` and the data arguments alone, so the YAML's network and demonstrations stay in use.
"""

from collections.abc import Callable
from typing import Any

from optuna import Trial

# A list holds choices, and a tuple is a range that is sampled on a log scale.
SearchSpace = dict[str, list[Any] | tuple[float, float]]

_LEARNING_RATE: SearchSpace = {"learning_rate": (3e-5, 3e-3)}
_ON_POLICY: SearchSpace = {
    **_LEARNING_RATE,
    "n_steps": [32, 64, 128, 256],
    "batch_size": [64, 128, 256],
    "n_epochs": [1, 2, 4, 8],
    "one_minus_gamma": (0.003, 0.1),
    "one_minus_gae_lambda": (0.02, 0.2),
    "clip_range": [0.1, 0.2, 0.3],
    "ent_coef": (1e-5, 0.03),
}

SEARCH_SPACES: dict[str, SearchSpace] = {
    "ilcr": {
        **_ON_POLICY,
        "bc_coef": (0.03, 3.0),
        "energy_coef": (0.1, 10.0),
        "contrastive_coef": (0.005, 1.0),
        "anchor_gap_coef": (0.01, 3.0),
        "reward_quantile": (0.02, 0.4),
    },
    "bc": {**_LEARNING_RATE, "batch_size": [32, 64, 128, 256]},
    "gail": {**_ON_POLICY, "bc_coef": (0.03, 3.0), "discriminator_ent_coef": (0.003, 0.3)},
    "dril": {**_ON_POLICY, "bc_coef": (0.03, 3.0)},
    "sqil": {**_LEARNING_RATE, "batch_size": [32, 64, 128, 256], "one_minus_gamma": (0.01, 0.3)},
}


def convert(params: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into constructor arguments: ``one_minus_gamma=0.01`` becomes ``gamma=0.99``."""
    return {
        name.removeprefix("one_minus_"): 1 - value if name.startswith("one_minus_") else value
        for name, value in params.items()
    }


def sampler(space: SearchSpace) -> Callable[..., dict[str, Any]]:
    """Make the function that the zoo calls to draw one trial's constructor arguments from ``space``."""

    def suggest(trial: Trial, name: str) -> Any:
        values = space[name]
        if isinstance(values, list):
            return trial.suggest_categorical(name, values)
        return trial.suggest_float(name, *values, log=True)

    return lambda trial, *_: convert({name: suggest(trial, name) for name in space})
