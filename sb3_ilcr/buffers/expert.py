"""The expert's steps, ready to sample."""

import hashlib
import warnings
from functools import cached_property
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.utils import get_device, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.common.checks import check_count
from sb3_ilcr.demos import Columns, Demonstrations, EnvInfo, ExpertData
from sb3_ilcr.demos.conversion.checks.findings import spread
from sb3_ilcr.demos.conversion.checks.origin import check_origin
from sb3_ilcr.demos.conversion.to_env import convert_to_env
from sb3_ilcr.demos.episodes import Observations
from sb3_ilcr.demos.live_env import describe_env

BUNDLED_DEMOS = 3


class ExpertSamples(NamedTuple):
    observations: th.Tensor | dict[str, th.Tensor]
    actions: th.Tensor


class ExpertBuffer:
    """
    Demonstrations that have been checked against an env, served as that env would give them.

    Each raw frame is stored once. Stacking, transposing and normalising happen when a batch is drawn.

    :param expert_data: Anything that ``Demonstrations.load`` takes, or "bundled"
    :param env: The env with all its wrappers
    :param n_demos: Keep only the first so many demonstrations
    :param subsample: Keep every kth step of each episode, after frames are stacked
    :param device: Where ``sample`` puts its tensors
    :param verbose: From 1, print a line that says what was loaded and converted
    :param columns: The data's own column names or positions, as ``Demonstrations.load`` takes them
    """

    def __init__(
        self,
        expert_data: ExpertData,
        env: VecEnv | gym.Env,
        n_demos: int | None = None,
        subsample: int = 1,
        device: th.device | str = "cpu",
        verbose: int = 0,
        columns: Columns | None = None,
    ) -> None:
        check_count("subsample", subsample)
        info = describe_env(env)
        demos = _load(expert_data, info, n_demos, columns)
        self._converted = converted = convert_to_env(demos, env)
        for doubt in check_origin(demos, converted).doubts:
            warnings.warn(doubt, stacklevel=2)
        self.device = get_device(device)
        self.conversions = converted.conversions
        self.n_demos = demos.n_demos
        self.n_stack = converted.pipeline.n_frames
        self.is_atari = "frame_skip" in info.preprocessing

        lengths, n_obs, ends = map(np.array, zip(*converted.episodes, strict=True))
        episode = np.repeat(np.arange(len(lengths)), lengths)
        step = np.arange(len(episode)) - (lengths.cumsum() - lengths)[episode]
        kept = step % subsample == 0
        episode, step = episode[kept], step[kept]
        has_next = step + 1 < n_obs[episode]
        self._rows = (n_obs.cumsum() - n_obs)[episode] + step
        self._next_rows = self._rows + has_next

        #: For each kept step, its index in its episode, that episode's length, and whether it terminates the episode
        self.step_indices, self.episode_lengths = step, lengths[episode]
        self.terminated = (step + 1 == lengths[episode]) & (ends[episode] == "terminated")
        self.actions = converted.actions[kept]
        self.transition_indices = np.flatnonzero(has_next | self.terminated)
        self.n_steps = int(lengths.sum())
        self.n_terminations = int((ends == "terminated").sum())
        self.n_unknown_ends = int((ends == "unknown").sum())
        if verbose >= 1:
            print(
                f"Expert data: {demos.n_demos} demonstration(s), {demos.n_episodes} episode(s), {len(self)} of "
                f"{self.n_steps} steps. Converted: {'; '.join(self.conversions) or 'nothing'}."
            )

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def episode_digests(self) -> list[str]:
        """A hash of each episode's observations and actions, whatever its file, format, stacking or normalisation."""
        return self._converted.episode_digests()

    @cached_property
    def digest(self) -> str:
        """A hash of all the episodes in their order, with how they end. ``subsample`` does not change it."""
        ends = (end for _, _, end in self._converted.episodes)
        return hashlib.sha256(" ".join([*self.episode_digests, *ends]).encode()).hexdigest()

    def observations(self, indices: ArrayLike | slice) -> Observations:
        """
        A batch of observations, exactly as the env would give them now.

        :param indices: Which of the kept steps
        """
        return self._converted.observations(self._rows[indices])  # type: ignore[index]

    def transitions(self, indices: ArrayLike | slice) -> tuple[Observations, np.ndarray]:
        """
        The observations one env step later, and whether the episode terminated there.

        :param indices: Entries of ``transition_indices``. A termination whose final observation was not recorded
            repeats the step's own, which no value target reads.
        """
        return self._converted.observations(self._next_rows[indices]), self.terminated[indices]  # type: ignore[index]

    @property
    def end_rates(self) -> tuple[float, float]:
        """The least and the most terminations per step. An end with no flag may or may not have been one."""
        return self.n_terminations / self.n_steps, (self.n_terminations + self.n_unknown_ends) / self.n_steps

    def spread(self, limit: int) -> np.ndarray:
        """The indices of at most ``limit`` steps, spread evenly over all."""
        return spread(len(self), limit)

    def sample(self, batch_size: int, among: np.ndarray | None = None) -> ExpertSamples:
        """
        Draw steps uniformly, with replacement, from NumPy's global generator.

        :param batch_size: How many
        :param among: The indices to draw from, by default all
        """
        draws = np.random.randint(len(self if among is None else among), size=batch_size)
        return self.batch(draws if among is None else among[draws])

    def batch(self, indices: np.ndarray) -> ExpertSamples:
        """These steps as tensors on the device."""
        observations = obs_as_tensor(self.observations(indices), self.device)
        return ExpertSamples(observations, th.as_tensor(self.actions[indices], device=self.device))


def _load(expert_data: ExpertData, env: EnvInfo, n_demos: int | None, columns: Columns | None) -> Demonstrations:
    if not (isinstance(expert_data, str) and expert_data == "bundled"):
        return Demonstrations.load(expert_data, n_demos, columns, env=env)
    from sb3_ilcr.demos.bundled import load_bundled

    if env.env_id is None:
        raise ValueError(
            'expert_data="bundled" needs an env from gym.make, and this one has no id. Pass your own demonstrations '
            "as expert_data, or record some with `sb3-ilcr record`."
        )
    if n_demos is not None:
        check_count("n_demos", n_demos)
    return load_bundled(env.env_id, n_demos or BUNDLED_DEMOS)
