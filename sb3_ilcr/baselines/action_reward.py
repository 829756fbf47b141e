"""A reward that depends on the state and the action taken in it, as GAIL's and DRIL's do."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.rewards import VecImitationReward


class VecActionReward(VecImitationReward):
    """
    :param venv: The env
    :param model: The algorithm that steps it, and so knows the current observations
    :param scorer: Gives a score for each pair of an observation and an action
    :param smooth: Whether the reward is a tanh of the distance from the threshold, rather than its sign
    """

    def __init__(
        self, venv: VecEnv, model: OnPolicyAlgorithm, scorer: Callable[[PyTorchObs, th.Tensor], th.Tensor], smooth: bool
    ) -> None:
        super().__init__(venv, smooth)
        self._model = model
        self._scorer = scorer

    @th.no_grad()
    def step_async(self, actions: np.ndarray) -> None:
        super().step_async(actions)
        device = self._model.device
        observations = obs_as_tensor(self._model._last_obs, device)  # type: ignore[arg-type]
        self._pending = self._scorer(observations, th.as_tensor(actions, device=device)).cpu().numpy()

    def score(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        return self._pending
