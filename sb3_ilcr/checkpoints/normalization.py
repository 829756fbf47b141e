"""The ``VecNormalize`` statistics that a model was trained under, which its checkpoint carries."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.policies.inputs import VectorInput


class Normalization(NamedTuple):
    """
    What a ``VecNormalize`` does to observations, apart from any env.

    :param moments: The statistics of each normalised entry of a Dict, or of the whole observation under the key ``""``
    :param clip_obs: The limit on a normalised value
    :param epsilon: What is added to the variance
    :param training: Whether the statistics follow new observations
    """

    moments: dict[str, RunningMeanStd]
    clip_obs: float
    epsilon: float
    training: bool

    @classmethod
    def of(cls, env: VecEnv | None) -> "Normalization | None":
        """A copy of an env's statistics, or None if it leaves observations raw."""
        wrapper = None if env is None else unwrap_vec_normalize(env)
        if wrapper is None or not wrapper.norm_obs:
            return None
        return cls(deepcopy(parts(wrapper.obs_rms)), wrapper.clip_obs, wrapper.epsilon, wrapper.training)

    @property
    def n_seen(self) -> float:
        """The number of observations behind the statistics."""
        return max(each.count for each in self.moments.values())

    def describes(self, space: spaces.Space) -> bool:
        """Whether the statistics have the shapes of these observations."""
        shapes = {key: part.shape for key, part in parts(space).items()}
        return all(shapes.get(key) == each.mean.shape for key, each in self.moments.items())

    def apply(self, env: VecEnv) -> VecEnv:
        """
        Make an env normalise with these statistics.

        A raw env gets a ``VecNormalize``, under its frame stack if that is where it was. One that the env already has
        is given the statistics, unless it has seen more observations, as the same one has later in the run.
        """
        if (own := Normalization.of(env)) is None:
            return self._wrap(env)
        wrapper = unwrap_vec_normalize(env)
        assert wrapper is not None
        if own.moments.keys() != self.moments.keys() or not self.describes(wrapper.observation_space):
            raise self._mismatch(wrapper)
        if own.n_seen <= self.n_seen:
            self._copy_to(wrapper)
        return env

    def _wrap(self, env: VecEnv) -> VecEnv:
        if self.describes(env.observation_space):
            keys = None if "" in self.moments else list(self.moments)
            wrapper = VecNormalize(env, self.training, norm_reward=False, norm_obs_keys=keys)
            self._copy_to(wrapper)
            return wrapper
        if isinstance(env, VecFrameStack):
            return VecFrameStack(self._wrap(env.venv), env.stacked_obs.n_stack)
        if isinstance(env, VecTransposeImage):
            return VecTransposeImage(self._wrap(env.venv), env.skip)
        raise self._mismatch(env)

    def _copy_to(self, wrapper: VecNormalize) -> None:
        wrapper.obs_rms, wrapper.clip_obs, wrapper.epsilon = whole(deepcopy(self.moments)), self.clip_obs, self.epsilon

    def _mismatch(self, env: VecEnv) -> ValueError:
        shapes = whole({key: each.mean.shape for key, each in self.moments.items()})
        return ValueError(
            f"The model was trained under a VecNormalize of observations of shape {shapes}, but the env has "
            f"{env.observation_space}. Give it the env and wrappers that it was trained with, in the same order."
        )


def normalization_record(model: Any, normalization: Normalization | None) -> dict[str, Any]:
    """The ``_normalization`` attribute of a checkpoint. Its count of updates shows if stock SB3 trains on from it."""
    return {"n_updates": model._n_updates, "statistics": normalization and normalization._asdict()}


def saved_normalization(model: Any) -> Normalization | None:
    """
    The statistics that a loaded model's checkpoint carries, or None if it was trained on raw observations.

    :raises ValueError: If it was trained under ``VecNormalize`` and does not carry them, as stock SB3's zips do not
    """
    if knows_normalization(model):
        statistics = model._normalization["statistics"]
        return statistics and Normalization(**statistics)
    if _seems_normalized(model):
        raise ValueError(
            "The model was trained under VecNormalize, and its checkpoint does not hold the statistics. Give it an env "
            "wrapped by VecNormalize.load(file, env), or on the command line pass --vec-normalize FILE. If only "
            "rewards were normalised, use VecNormalize(env, norm_obs=False) or --vec-normalize none."
        )
    return None


def trained_normalization(model: Any) -> Normalization | None:
    """The statistics of a model's own env or, if it has none, :func:`saved_normalization`."""
    env = getattr(model, "env", None)
    return Normalization.of(env) if isinstance(env, VecEnv) else saved_normalization(model)


def knows_normalization(model: Any) -> bool:
    """Whether a loaded model's checkpoint says how its observations were normalised, if at all."""
    saved = getattr(model, "_normalization", None)
    return bool(saved) and model._normalization["n_updates"] == model._n_updates


def restore_normalization(model: Any, env: VecEnv, saved: bool = False) -> VecEnv:
    """
    Make an env normalise observations as the model's did in training.

    :param model: Anything with ``predict``
    :param env: The env, with or without a ``VecNormalize``
    :param saved: Whether to go by the model's checkpoint even though it has an env
    """
    live = not saved and isinstance(getattr(model, "env", None), VecEnv)
    own = Normalization.of(env)
    if not (live or knows_normalization(model)) and unwrap_vec_normalize(env) and (own is None or own.n_seen >= 1):
        return env  # The user has brought the statistics that the checkpoint lacks
    normalization = Normalization.of(model.env) if live else saved_normalization(model)
    if normalization is not None:
        return normalization.apply(env)
    if own is not None and (live or knows_normalization(model)):
        raise ValueError(
            "The model was trained on raw observations, and this env normalises them. Remove its VecNormalize, or "
            "give that norm_obs=False."
        )
    return env


def _seems_normalized(model: Any) -> bool:
    """SB3 keeps an original observation under ``VecNormalize``, and in off-policy algorithms also without one."""
    if getattr(model, "_last_original_obs", None) is None or is_image_space(model.observation_space):
        return False
    if not hasattr(model, "learning_starts"):
        return True
    last, original = (parts(each) for each in (getattr(model, "_last_obs", None), model._last_original_obs))
    for key, space in parts(model.observation_space).items():
        if isinstance(space, spaces.Box) and getattr(last.get(key), "shape", None) == original[key].shape:
            outside = [((each[key] < space.low) | (each[key] > space.high)).any() for each in (last, original)]
            if (
                last[key].dtype != original[key].dtype
                or outside == [True, False]
                or _angle_lost(last[key], original[key])
            ):
                return True
    # Inputs that were fitted to normalised demonstrations found them standardised already.
    inputs = [each for each in model.policy.modules() if isinstance(each, VectorInput)]
    return any(0 < each.mean.abs().max() < 0.05 and (each.std - 1).abs().max() < 0.05 for each in inputs)


def _angle_lost(last: np.ndarray, original: np.ndarray) -> bool:
    """Whether two entries that are an angle's cosine and sine in the original observation are so no longer."""
    before, after = (np.hypot(each[..., :-1], each[..., 1:]) for each in (original, last))
    is_angle = (abs(before - 1) < 2e-7) & (abs(original[..., :-1] * original[..., 1:]) > 0.01)
    return original.ndim == 2 and bool((is_angle & (abs(after - 1) > 1e-3)).all(axis=0).any())
