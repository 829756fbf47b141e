"""The control that shows how much of ILCR's gain is only survival."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.ilcr import ILCR
from sb3_ilcr.rewards.wrappers import VecImitationReward


class _VecConstantReward(VecImitationReward):
    def scores(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        return np.ones(self.num_envs)


class ConstantReward(ILCR):
    """ILCR with all its losses and arguments, but +1 for every step and nothing after an episode's end."""

    def __init__(self, *args: Any, value_ends: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, value_ends=value_ends, **kwargs)

    def _make_reward_env(self, env: VecEnv) -> VecImitationReward:
        return _VecConstantReward(env)

    def _prepare_reward(self, reward_env: Any) -> None:
        """There is no threshold to set."""
