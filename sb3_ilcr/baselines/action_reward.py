"""A reward that depends on the state and the action taken in it, as GAIL's and DRIL's do."""

from abc import abstractmethod

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor

from sb3_ilcr.algorithms.on_policy import OnPolicyImitation
from sb3_ilcr.common.batches import chunks
from sb3_ilcr.rewards.ends import VecEpisodeEnds
from sb3_ilcr.rewards.wrappers import VecImitationReward


class ActionRewardImitation(OnPolicyImitation):
    """Scores each rollout once it is complete, in large batches, which is quicker than a pass for every step."""

    @abstractmethod
    def score(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """How much each step looks like the expert's. More is better."""

    @th.no_grad()
    def _scores(self, obs: PyTorchObs, actions: th.Tensor) -> np.ndarray:
        return th.cat(list(map(self.score, chunks(obs), chunks(actions)))).cpu().numpy()

    @th.no_grad()
    def _finish_rollout(self, reward_env: VecImitationReward, ends: VecEpisodeEnds) -> None:
        buffer = self.rollout_buffer
        rewards = reward_env.rewards(self._scores(*self._rollout_steps())).reshape(buffer.rewards.shape)
        # Adding keeps what is there already: the time-limit bootstrap, and the pull on terminations.
        buffer.rewards += np.stack(ends.gains) * rewards
        assert self._last_obs is not None and self._last_episode_starts is not None
        last_values = self.policy.predict_values(obs_as_tensor(self._last_obs, self.device))
        buffer.compute_returns_and_advantage(last_values, self._last_episode_starts)
