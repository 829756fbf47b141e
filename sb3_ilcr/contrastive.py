"""What the contrastive loss needs beside the policy."""

from copy import deepcopy

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_ilcr.augmentation import Augmentation
from sb3_ilcr.policies import ILCRPolicy


class ContrastiveHead(nn.Module):
    """
    The target encoder that gives the keys of Eq. 7, and the bilinear ``W_c`` with its optimiser.

    :param policy: The policy that gives the queries
    """

    def __init__(self, policy: ILCRPolicy) -> None:
        super().__init__()
        self.target = deepcopy(policy).requires_grad_(False).eval()
        del self.target.optimizer
        self.w_c = nn.Parameter(th.eye(policy.mlp_extractor.latent_dim_pi, device=policy.device))
        self.optimizer = th.optim.Adam([self.w_c], eps=1e-5, fused=True)

    @th.no_grad()
    def keys(self, observations: PyTorchObs, augmentation: Augmentation) -> th.Tensor:
        """``z(s)``: the target's latents of freshly augmented observations."""
        return self.target.outputs(observations, augmentation, critic=False).latent

    @th.no_grad()
    def follow(self, policy: ILCRPolicy, tau: float) -> None:
        """Move the target a share ``tau`` of the way to the policy, and copy its running statistics."""
        th._foreach_lerp_(list(self.target.parameters()), list(policy.parameters()), tau)
        th._foreach_copy_(list(self.target.buffers()), list(policy.buffers()))
