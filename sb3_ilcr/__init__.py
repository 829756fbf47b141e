"""Imitation Learning via Contrastive Regularization (ILCR) for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_ilcr.buffers import ExpertBuffer
    from sb3_ilcr.defaults import PAPER_FORM
    from sb3_ilcr.demos import Demonstrations
    from sb3_ilcr.ilcr import ILCR
    from sb3_ilcr.rewards import VecEnergyReward

__version__ = "0.1.0"
__all__ = ["ILCR", "PAPER_FORM", "Demonstrations", "ExpertBuffer", "VecEnergyReward"]

# Imported on first use, so that the command line does not wait for PyTorch to print its help.
_MODULES = {
    "ILCR": "ilcr",
    "PAPER_FORM": "defaults",
    "Demonstrations": "demos",
    "ExpertBuffer": "buffers",
    "VecEnergyReward": "rewards",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
