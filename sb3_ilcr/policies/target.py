"""Copies of the policy that give its losses their targets."""

from copy import deepcopy

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_ilcr.policies.actor_critic import ILCRPolicy, Outputs
from sb3_ilcr.policies.augmentation import Augmentation


def frozen_copy(policy: ILCRPolicy) -> ILCRPolicy:
    """A copy that no gradient reaches."""
    copy = deepcopy(policy).requires_grad_(False).eval()
    del copy.optimizer
    return copy


class ContrastiveHead(nn.Module):
    """
    The target encoder that gives the keys of Eq. 7, and the bilinear ``W_c`` with its optimiser.

    :param policy: The policy that gives the queries
    """

    def __init__(self, policy: ILCRPolicy) -> None:
        super().__init__()
        self.target = frozen_copy(policy)
        self.w_c = nn.Parameter(th.eye(policy.mlp_extractor.latent_dim_pi, device=policy.device))
        self.optimizer = th.optim.Adam([self.w_c], eps=1e-5, fused=True)

    @th.no_grad()
    def targets(self, observations: PyTorchObs, augmentation: Augmentation) -> Outputs:
        """The target's outputs, whose latents are the keys ``z(s)``. It gets its own crop, and has nothing blanked."""
        gentle = augmentation._replace(cutout=0, motion_dropout=0, cell_swap=0)
        return self.target.outputs(observations, gentle, critic=False)

    @th.no_grad()
    def follow(self, policy: ILCRPolicy, tau: float) -> None:
        """Move the target a share ``tau`` of the way to the policy, and copy its running statistics."""
        for own, new in zip(self.target.parameters(), policy.parameters(), strict=True):
            own.lerp_(new, tau)
        for own_buffer, new_buffer in zip(self.target.buffers(), policy.buffers(), strict=True):
            own_buffer.copy_(new_buffer)
