"""Measures of a policy that need no reward."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from torch.nn import functional as F

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.batches import CHUNK
from sb3_ilcr.common.observations import batch_length, map_obs, parts
from sb3_ilcr.policies.inputs import image_shape

#: The most steps that a measure looks at
SAMPLES = 2_000
#: Images are compared at this size
_THUMBNAIL = 21


def _chunks(buffer: ExpertBuffer, limit: int) -> list[np.ndarray]:
    indices = buffer.spread(limit)
    return np.split(indices, range(CHUNK, len(indices), CHUNK))


def _error(chosen: np.ndarray, wanted: np.ndarray, space: spaces.Space) -> float:
    return float(np.mean(np.abs(chosen - wanted) if isinstance(space, spaces.Box) else chosen != wanted))


def action_error(model: BaseAlgorithm, buffer: ExpertBuffer, limit: int = SAMPLES) -> float:
    """
    How far the greedy action is from the demonstrated one, per step and per dimension: the mean absolute difference in
    the action's own units for a Box, and otherwise the share of choices that differ.
    """
    chunks = _chunks(buffer, limit)
    chosen = np.concatenate([model.predict(buffer.observations(each), deterministic=True)[0] for each in chunks])
    return _error(chosen, buffer.actions[np.concatenate(chunks)].reshape(chosen.shape), model.action_space)


def constant_error(buffer: ExpertBuffer, space: spaces.Space) -> float:
    """The :func:`action_error` of the best policy that ignores its observations, which gives the error a scale."""
    actions = buffer.actions[buffer.spread(SAMPLES)].reshape(-1, int(np.prod(space.shape or 1)))
    if isinstance(space, spaces.Box):
        return _error(np.median(actions, 0), actions, space)
    return _error(np.array([np.bincount(column).argmax() for column in actions.T.astype(int)]), actions, space)


class States:
    """
    An even sample of the states that someone visited. Call it with each batch of observations.

    :param model: A model that takes those observations
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        self._model = model
        self._rows: list[list[th.Tensor]] = []
        self._share = 1.0
        self._draws: list[float] = []
        self._generator = np.random.default_rng(0)

    @classmethod
    def of(cls, model: BaseAlgorithm, buffer: ExpertBuffer) -> "States":
        """The states of some demonstrations."""
        states = cls(model)
        for indices in _chunks(buffer, SAMPLES):
            states(buffer.observations(indices))
        return states

    def __call__(self, obs: Any) -> None:
        draws = self._generator.random(batch_length(obs))
        if not (kept := draws < self._share).any():
            return
        batch = parts(self._model.policy.obs_to_tensor(map_obs(lambda part: part[kept], obs))[0])
        entries = [_flat(batch[key].cpu(), space) for key, space in parts(self._model.observation_space).items()]
        self._rows += map(list, zip(*entries, strict=True))
        self._draws += list(draws[kept])
        if len(self._rows) > 2 * SAMPLES:  # Every state so far, and from now on, has half its chance to be kept
            self._share /= 2
            self._rows = [row for row, draw in zip(self._rows, self._draws, strict=True) if draw < self._share]
            self._draws = [draw for draw in self._draws if draw < self._share]

    def distance(self, demonstrated: "States") -> float:
        """
        The mean distance from a demonstrated state to the nearest of these.

        It is 0 if every demonstrated state was visited, and 1 if only their average was. The distance the other way
        round is no use, since a policy that never leaves its start strays from nothing.
        """
        own, other = self._features(demonstrated), demonstrated._features(demonstrated)
        spread = (other - other.mean(0)).norm(dim=1).mean().clamp_min(1e-6)
        return float(th.cdist(other, own).amin(1).mean() / spread)

    def _features(self, demonstrated: "States") -> th.Tensor:
        """Each entry of the observations, in units of the demonstrations' spread, and all entries weighing alike."""
        features = []
        for number, space in enumerate(parts(self._model.observation_space).values()):
            values, reference = self._entry(number), demonstrated._entry(number)
            variance = reference.var(0, correction=0)
            if _is_image(space) or not isinstance(space, spaces.Box):
                variance = variance.mean()
            scaled = (values - reference.mean(0)) / variance.sqrt().where(variance > 1e-12, 1.0)
            features.append(scaled.asinh() / values.shape[1] ** 0.5)
        return th.cat(features, 1)

    def _entry(self, number: int) -> th.Tensor:
        # More states would lie nearer to any other, so samples are cut to one size.
        return th.stack([self._rows[index][number] for index in np.argsort(self._draws)[:SAMPLES]])


def _is_image(space: spaces.Space) -> bool:
    return bool(space.shape and image_shape(space, True, n_stack=space.shape[0]))


def _flat(values: th.Tensor, space: spaces.Space) -> th.Tensor:
    if _is_image(space):
        values = values.movedim(-1, 1).flatten(1, 2) if values.dim() == 5 else values  # Gymnasium's stack
        height, width = (min(_THUMBNAIL, size) for size in values.shape[2:])
        return F.adaptive_avg_pool2d(values.float(), (height, width)).flatten(1)
    values = values.reshape(len(values), -1).float()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        # Classes have no order, and their number may be huge, so each gets an arbitrary point of its own.
        return (values.double()[..., None] * th.arange(1, 17).double().sqrt() * 1e3).sin().flatten(1).float()
    return values
