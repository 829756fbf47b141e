"""Opening a saved model without knowing its algorithm."""

from typing import Any

import sb3_contrib
import stable_baselines3
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.checkpoints.archive import Archive, ZipSource

# Where two algorithms share a policy, as PPO, A2C and TRPO do, the first acts for all.
_STOCK = (
    *(stable_baselines3.PPO, stable_baselines3.DQN, stable_baselines3.SAC, stable_baselines3.TD3),
    *(sb3_contrib.QRDQN, sb3_contrib.TQC, sb3_contrib.CrossQ, sb3_contrib.ARS),
    *(sb3_contrib.RecurrentPPO, sb3_contrib.MaskablePPO),
)
# Schedules are pickled functions, which may not load in another version of Python, and acting needs no buffer.
_FOR_ACTING: dict[str, Any] = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "clip_range": 0.2,
    "clip_range_vf": None,
    "exploration_schedule": None,
    "n_steps": 1,
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "seed": None,
}


def load_model(path: ZipSource, device: th.device | str = "cpu") -> BaseAlgorithm:
    """
    Load a model of this package, of SB3 or of SB3-Contrib, to act with. To train on, use its own class's ``load``.

    :param path: The zip
    :param device: Where the model computes
    """
    archive = Archive(path)
    ours = {each.__name__: each for each in ALGORITHMS.values()}
    algorithm = ours.get(archive.algorithm or "") or _stock_algorithm(archive)
    return algorithm.load(archive.path or archive.for_sb3(), device=device, custom_objects=_FOR_ACTING)


def _stock_algorithm(archive: Archive) -> Any:
    policy = archive.attributes(["policy_class", "observation_space"]).get("policy_class")
    for base in getattr(policy, "__mro__", ()):
        for algorithm in _STOCK:
            if base in algorithm.policy_aliases.values():
                return algorithm
    raise ValueError(f"{archive.name} holds a policy ({policy}) that no algorithm of SB3 or of this package loads.")
