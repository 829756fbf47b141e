"""What the end of an episode is worth."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

#: Brings returns to a size that a critic learns quickly
REWARD_SCALE = 0.1
#: The weight of each step in the running mean of an episode's rewards
_RECENT = 0.25
#: The weight of each termination in the running mean of the steps between them
_LATEST = 1 / 16


class VecEpisodeEnds(VecEnvWrapper):
    """
    Pays for terminations, and scales rewards for the critic.

    With nothing after an episode's end, positive rewards teach survival and negative ones teach giving up, whatever
    the expert did. Here a termination leads to an absorbing state, whose reward for ever after is::

        recent reward + end_coef * min(1, learner's steps per termination / expert's - 1)

    The first term favours neither ending nor going on, and tells a landing from a crash. The second is linear in the
    lengths of *earlier* episodes, so its mean is zero for a learner whose episodes last as long as the expert's.

    :param venv: An env with rewards in [-1, 1]
    :param gamma: The discount factor
    :param expert_end_rates: The least and the most terminations per step that the demonstrations allow for,
        or None to pay nothing after an end
    :param end_coef: The weight of the second term
    :param steps_per_end: The learner's steps per termination so far, if it has ever terminated
    """

    def __init__(
        self,
        venv: VecEnv,
        gamma: float,
        expert_end_rates: tuple[float, float] | None,
        end_coef: float,
        steps_per_end: float | None = None,
    ) -> None:
        super().__init__(venv)
        self.gamma = gamma
        self.expert_end_rates = expert_end_rates
        self.end_coef = end_coef
        self.steps_per_end = steps_per_end
        self._steps_since_end = np.zeros(self.num_envs)
        # Their ratio is the running mean of the current episode's rewards.
        self._reward_sums, self._weight_sums = np.zeros((2, self.num_envs))

    @property
    def end_bonus(self) -> float:
        """The second term: negative while the learner terminates sooner than the expert, and positive while later."""
        if self.expert_end_rates is None:
            return 0.0
        least, most = self.expert_end_rates
        if self.steps_per_end is None:
            return 0.0 if most else -self.end_coef
        # Of the rates that the demonstrations allow for, take the nearest to the learner's.
        ratio = np.clip(1, self.steps_per_end * least, self.steps_per_end * most)
        return self.end_coef * min(1.0, float(ratio) - 1)

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        self._steps_since_end += 1
        self._reward_sums = (1 - _RECENT) * self._reward_sums + rewards
        self._weight_sums = (1 - _RECENT) * self._weight_sums + 1
        for index in dones.nonzero()[0].tolist():
            if self.expert_end_rates is not None and not infos[index].get("TimeLimit.truncated", False):
                recent = self._reward_sums[index] / self._weight_sums[index]
                rewards[index] += self.gamma / (1 - self.gamma) * (recent + self.end_bonus)
                self._count_end(index)
            self._reward_sums[index] = self._weight_sums[index] = 0
        return obs, REWARD_SCALE * rewards, dones, infos

    def _count_end(self, index: int) -> None:
        assert self.expert_end_rates is not None
        steps, self._steps_since_end[index] = float(self._steps_since_end[index]), 0
        if self.steps_per_end is None:
            # The first episode to end is the shortest of several, so the mean starts from the expert's.
            most = self.expert_end_rates[1]
            self.steps_per_end = 1 / most if most else steps
        self.steps_per_end += _LATEST * (steps - self.steps_per_end)
