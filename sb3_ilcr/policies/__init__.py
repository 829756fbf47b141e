"""The network that clones, acts and gives the energy, with its inputs and its action distributions."""

from sb3_ilcr.policies.actor_critic import (
    CnnPolicy,
    ILCRCnnPolicy,
    ILCRMultiInputPolicy,
    ILCRPolicy,
    MlpPolicy,
    MultiInputPolicy,
    Outputs,
)

__all__ = [
    "CnnPolicy",
    "ILCRCnnPolicy",
    "ILCRMultiInputPolicy",
    "ILCRPolicy",
    "MlpPolicy",
    "MultiInputPolicy",
    "Outputs",
]
