"""Wrappers that replace an env's reward with one that comes from the demonstrations."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.checks import NotFiniteError
from sb3_ilcr.common.observations import check_finite, map_obs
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
        check_finite(obs)
        return obs, self._rewards(self.scores(obs, infos)), dones, infos

    @abstractmethod
    def scores(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        """How much each env's last step looks like the expert's. More is better."""

    def _rewards(self, scores: np.ndarray) -> np.ndarray:
        if not np.isfinite(scores).all():
            raise NotFiniteError(
                "The reward of an env step is not finite, so training stopped. Check the observations for NaN or "
                "infinity, or lower learning_rate."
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


class VecActionReward(VecImitationReward):
    """
    A reward that depends on a state and the action taken in it, as GAIL's and DRIL's do.

    :param venv: The env
    :param score: Scores a batch of observations and actions
    :param device: Where ``score`` wants them
    :param smooth: Whether the reward is a tanh of the distance from the threshold, rather than its sign
    """

    #: The observations in which the next actions are taken. Set it when wrapping an env that is already running.
    last_obs: Any

    def __init__(
        self, venv: VecEnv, score: Callable[[PyTorchObs, th.Tensor], th.Tensor], device: th.device, smooth: bool = False
    ) -> None:
        super().__init__(venv, smooth)
        self.score = score
        self.device = device

    def reset(self) -> VecEnvObs:
        self.last_obs = self.venv.reset()
        return self.last_obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    @th.no_grad()
    def scores(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        obs, self.last_obs = obs_as_tensor(self.last_obs, self.device), next_obs
        return self.score(obs, th.as_tensor(self._actions, device=self.device)).cpu().numpy()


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
            energies = self.policy.predict_energy(buffer.observations(buffer.spread(THRESHOLD_SAMPLES)))
            self.threshold = energy_threshold(energies, quantile)

    @property
    def threshold(self) -> float:
        """The highest energy that earns a positive reward."""
        return -self.score_threshold

    @threshold.setter
    def threshold(self, energy: float) -> None:
        self.score_threshold = -energy

    def scores(self, next_obs: Any, infos: list[dict[str, Any]]) -> np.ndarray:
        scores = -self._energies(next_obs)
        # After an episode's end, the env's observation already belongs to the next one.
        finals = {
            index: info["terminal_observation"] for index, info in enumerate(infos) if "terminal_observation" in info
        }
        if finals:
            scores[list(finals)] = -self.policy.predict_energy(map_obs(lambda *each: np.stack(each), *finals.values()))
        return scores

    def _energies(self, obs: Any) -> np.ndarray:
        return self.policy.predict_energy(obs)


class VecOwnEnergyReward(VecEnergyReward):
    """``VecEnergyReward`` while the same policy acts, so that the pass that scores a state also picks its action."""

    def _energies(self, obs: Any) -> np.ndarray:
        return self.policy.look_ahead(obs_as_tensor(obs, self.policy.device)).energy.cpu().numpy()


def energy_threshold(expert_energies: np.ndarray, quantile: float) -> float:
    """The energy that all but a share ``quantile`` of the expert's states stay under."""
    if not 0 <= quantile <= 1:
        raise ValueError(f"The reward's quantile must lie between 0 and 1, not {quantile}")
    return float(np.quantile(expert_energies, 1 - quantile))
