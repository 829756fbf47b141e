"""What the end of an episode is worth."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

#: Brings returns to a size that a critic learns quickly
REWARD_SCALE = 0.1
#: The number of steps over which the learner's rate of terminations is averaged
_MEMORY = 10_000
#: The pull for each factor of e between the two rates
_GAIN = 4
#: Short of 1, so that an end like the expert's, such as a landing, still earns more than another, such as a crash
_MAX_PULL = 0.75


class VecEpisodeEnds(VecEnvWrapper):
    """
    Pays for terminations, and scales rewards for the critic.

    With nothing after an episode's end, positive rewards teach survival and negative ones teach giving up, whatever
    the expert did. Here a termination is worth its last reward for ever, which favours neither. That reward is then
    pulled down while the learner terminates more often than the expert, and up while it does less often.

    :param venv: An env with rewards in [-1, 1]
    :param gamma: The discount factor
    :param expert_end_rates: The least and the most terminations per step that the demonstrations allow for,
        or None to pay nothing after an end
    :param least_pull: The limit of the pull downward
    """

    def __init__(
        self, venv: VecEnv, gamma: float, expert_end_rates: tuple[float, float] | None, least_pull: float
    ) -> None:
        super().__init__(venv)
        self.gamma = gamma
        self.expert_end_rates = expert_end_rates
        self.least_pull = least_pull
        self.n_ends = self.n_steps = 0.0
        #: What each step's rewards were multiplied by, for rewards that are added later
        self.gains: list[np.ndarray] = []

    @property
    def end_pull(self) -> float:
        """What is paid for ever after a termination. It replaces as large a share of the last reward, up to all."""
        if self.expert_end_rates is None:
            return 0.0
        rate = self.n_ends / max(self.n_steps, 1) + 1e-12
        wanted = np.clip(rate, *self.expert_end_rates) + 1e-12
        return float(np.clip(_GAIN * np.log(wanted / rate), self.least_pull, _MAX_PULL))

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        ended = [index for index in dones.nonzero()[0] if not infos[index].get("TimeLimit.truncated", False)]
        decay = (1 - 1 / _MEMORY) ** self.num_envs
        self.n_ends, self.n_steps = self.n_ends * decay + len(ended), self.n_steps * decay + self.num_envs
        gains, offsets = np.full_like(rewards, REWARD_SCALE), np.zeros_like(rewards)
        if ended and self.expert_end_rates is not None:
            pull, for_ever = self.end_pull, REWARD_SCALE * self.gamma / (1 - self.gamma)
            gains[ended] += for_ever * max(0, 1 - abs(pull))
            offsets[ended] = for_ever * pull
        self.gains.append(gains)
        return obs, gains * rewards + offsets, dones, infos
