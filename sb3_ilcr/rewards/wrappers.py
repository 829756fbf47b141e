"""Wrappers that replace an env's reward with one that comes from the demonstrations."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import map_obs
from sb3_ilcr.policies import ILCRPolicy

#: The most expert steps behind a threshold that is set once
THRESHOLD_SAMPLES = 8192


class VecImitationReward(VecEnvWrapper):
    """
    Turns a score for each step into a reward in [-1, 1] that is positive from a threshold up.

    Monitors under this wrapper still see the env's own rewards.

    :param venv: The env
    :param smooth: Whether the reward is a tanh of the distance from the threshold, rather than its sign
    """

    def __init__(self, venv: VecEnv, smooth: bool = False) -> None:
        super().__init__(venv)
        self.smooth = smooth
        self.score_threshold = 0.0
        #: The root mean square of recent distances from the threshold, which keeps a smooth reward from saturating
        self.spread = 1.0
        self.n_scored, self.n_positive, self._sum_of_squares = 0, 0, 0.0

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, _, dones, infos = self.venv.step_wait()
        return obs, self.step_rewards(obs, infos), dones, infos

    def step_rewards(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        """Each env's reward for its last step. It is zero here, for algorithms that score whole rollouts later."""
        return np.zeros(self.num_envs, dtype=np.float32)

    def rewards(self, scores: np.ndarray) -> np.ndarray:
        """:param scores: How much each step looks like the expert's. More is better."""
        if not np.isfinite(scores).all():
            raise FloatingPointError(
                "The energy or reward of an env step is not finite, so training stopped. Check the env's observations "
                "for NaN or infinity, for instance with VecCheckNan."
            )
        margins = scores - self.score_threshold
        self.n_scored += margins.size
        self.n_positive += int(np.count_nonzero(margins >= 0))
        self._sum_of_squares += float(np.square(margins).sum())
        rewards = np.tanh(margins / self.spread) if self.smooth else np.where(margins >= 0, 1, -1)
        return rewards.astype(np.float32)

    def update_spread(self) -> None:
        """Measure the spread on the steps since the last call, and start counting again."""
        if self.n_scored:
            self.spread = (self._sum_of_squares / self.n_scored) ** 0.5 + 1e-8
        self.n_scored, self.n_positive, self._sum_of_squares = 0, 0, 0.0


class VecEnergyReward(VecImitationReward):
    """
    Rewards any SB3 algorithm for staying near the expert's states: +1 where the next state's energy is at most a
    threshold, and -1 elsewhere. The env's own reward is dropped.

    :param venv: The env. Its observations must be what the policy was trained on, in either channel order.
    :param policy: An ILCR model or its policy
    :param expert_data: Demonstrations to set the threshold by. By default a model's own threshold is used.
    :param quantile: The share of the expert's states that earn -1
    :param threshold: A fixed threshold, in place of ``expert_data``
    :param smooth: Whether the reward is a tanh of the distance from the threshold, rather than its sign
    """

    def __init__(
        self,
        venv: VecEnv,
        policy: Any,
        expert_data: Any = None,
        quantile: float = 0.05,
        threshold: float | None = None,
        smooth: bool = False,
    ) -> None:
        super().__init__(venv, smooth)
        self.policy: ILCRPolicy = getattr(policy, "policy", policy)
        if threshold is None and expert_data is None:
            threshold = getattr(policy, "energy_threshold", None)
        if threshold is not None:
            self.threshold = threshold
        elif expert_data is None:
            raise ValueError("VecEnergyReward needs a trained ILCR model, expert_data or a threshold.")
        else:
            buffer = expert_data if isinstance(expert_data, ExpertBuffer) else ExpertBuffer(expert_data, venv)
            energies = energies_of(self.policy, buffer.observations(buffer.spread(THRESHOLD_SAMPLES)))
            self.threshold = energy_threshold(energies, quantile)

    @property
    def threshold(self) -> float:
        """The highest energy that earns a positive reward."""
        return -self.score_threshold

    @threshold.setter
    def threshold(self, energy: float) -> None:
        self.score_threshold = -energy

    def step_rewards(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        # After an episode's end, the env's observation already belongs to the next one.
        finals = {
            index: info["terminal_observation"] for index, info in enumerate(infos) if "terminal_observation" in info
        }
        if not finals:
            return self.rewards(-energies_of(self.policy, next_obs))
        final_energies = energies_of(self.policy, map_obs(lambda *each: np.stack(each), *finals.values()))
        energies = energies_of(self.policy, next_obs)
        energies[list(finals)] = final_energies
        return self.rewards(-energies)


def energy_threshold(expert_energies: np.ndarray, quantile: float) -> float:
    """The energy that all but a share ``quantile`` of the expert's states stay under."""
    if not 0 <= quantile <= 1:
        raise ValueError(f"The reward's quantile must lie between 0 and 1, not {quantile}")
    return float(np.quantile(expert_energies, 1 - quantile))


@th.no_grad()
def energies_of(policy: ILCRPolicy, observations: Any) -> np.ndarray:
    """Eq. 5 for a NumPy batch, with dropout and batch statistics frozen."""
    policy.set_training_mode(False)
    shapes_match = not isinstance(observations, dict) and observations.shape[1:] == policy.observation_space.shape
    batch = obs_as_tensor(observations, policy.device) if shapes_match else policy.obs_to_tensor(observations)[0]
    return policy.energy(batch).cpu().numpy()
