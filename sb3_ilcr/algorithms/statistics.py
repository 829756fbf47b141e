"""Giving the demonstrations' statistics to whatever normalises observations."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import parts
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.policies.linear import MAX_STEPS

_SAMPLE_BYTES = 2**27
#: The demonstrations weigh as much as this many env steps in a fresh ``VecNormalize``
_PRIOR_STEPS = 100_000
_FRESH_STEPS = 1_000


def _sample_steps(buffer: ExpertBuffer, most: float = np.inf) -> np.ndarray:
    step_bytes = sum(part.nbytes for part in parts(buffer.observations([0])).values())
    return buffer.spread(int(min(most, max(2, _SAMPLE_BYTES // step_bytes))))


def sample_observations(buffer: ExpertBuffer) -> np.ndarray | dict[str, np.ndarray]:
    """As many of the expert's observations as a bounded amount of memory holds."""
    return buffer.observations(_sample_steps(buffer))


def fit_inputs(policy: ILCRPolicy, buffer: ExpertBuffer) -> None:
    """Fit a policy's input processing, and the units of its actions, to the expert's steps."""
    observations = obs_as_tensor(sample_observations(buffer), policy.device)
    policy.fit(observations, buffer.n_stack, buffer.is_atari)
    if policy.components is not None:
        policy.components.fit(th.as_tensor(buffer.actions), th.as_tensor(buffer.step_indices > 0))
        if policy.law is not None:
            steps, space = buffer.batch(_sample_steps(buffer, MAX_STEPS)), policy.action_space
            assert isinstance(space, spaces.Box)
            bounds = policy.components.standardized(th.as_tensor(np.stack([space.low, space.high])).to(policy.device))
            policy.law.fit(policy.vectors(steps.observations), policy.components.standardized(steps.actions), *bounds)


def seed_vec_normalize(normalizer: VecNormalize | None, buffer: ExpertBuffer) -> None:
    """
    Start a fresh ``VecNormalize`` from the expert's statistics.

    Left alone, they would jump in the first rollout, and change every input of the policy that was just cloned.
    """
    if normalizer is None or not (normalizer.norm_obs and normalizer.training):
        return
    normalizer.norm_obs = False
    try:
        raw = sample_observations(buffer)
    finally:
        normalizer.norm_obs = True
    for key, running in parts(normalizer.obs_rms).items():
        values = parts(raw)[key]
        if running.count < _FRESH_STEPS:
            # If frames are stacked after they are normalised, the newest is what the statistics describe.
            values = values[(slice(None), *(slice(-size, None) for size in running.mean.shape))]
            if values.shape[1:] == running.mean.shape:
                variance = values.var(0, dtype=np.float64)
                running.mean, running.var = values.mean(0, dtype=np.float64), np.where(variance > 1e-12, variance, 1)
                running.count = _PRIOR_STEPS
