"""Loading a trained model, and giving it an env like the one that it was trained in."""

import os
import pickle
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_ilcr.checkpoints.normalization import Normalization, knows_normalization
from sb3_ilcr.envs import check_vectorizable, make_env, making_env, stack_for, wrap_for
from sb3_ilcr.loading import load_model
from sb3_ilcr.zoo.experts import download_run, find_run

EnvSource = str | gym.Env | VecEnv | None
NormalizerSource = str | os.PathLike | Literal[False] | None


class SavedModel(NamedTuple):
    path: Path
    model: BaseAlgorithm
    env: VecEnv


def as_vec_env(env: EnvSource, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
    """Make one copy of the env that an id names, or take an env as it is."""
    if env is None:
        raise ValueError("This expert does not know its env. Name one with --env, or pass env=.")
    if isinstance(env, str):
        with making_env():
            return make_env(env, 1, env_kwargs=env_kwargs)
    return env if isinstance(env, VecEnv) else DummyVecEnv([lambda: check_vectorizable(env)])


def load_with_env(
    source: str | os.PathLike,
    env: EnvSource = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_normalize: NormalizerSource = None,
    trust_remote_code: bool = False,
    default_env: str | None = None,
) -> SavedModel:
    """
    Load a model of any algorithm, and build its env. The other arguments are those of ``record``.

    :param default_env: The id to use if neither ``env`` nor a zoo run gives one
    """
    env_id = env if isinstance(env, str) else None
    path = _locate(source, trust_remote_code)
    run = find_run(path, env_id)
    path = path if run is None else run.model
    model = load_model(path)
    if run is not None:
        if env is None or env_id:
            with making_env():
                env = run.make_env(env_id, env_kwargs)
        # The run's file has the statistics of its end, and a checkpoint of this package those of its own moment.
        if vec_normalize is None and not knows_normalization(model):
            vec_normalize = run.normalizer or False
    return SavedModel(path, model, env_for(model, env or default_env, env_kwargs, vec_normalize))


def env_for(
    model: BaseAlgorithm, env: EnvSource, env_kwargs: dict[str, Any] | None, vec_normalize: NormalizerSource
) -> VecEnv:
    """Make an env with the model's frame stack and normalisation. The other arguments are those of ``record``."""
    venv = stack_for(model, as_vec_env(env, env_kwargs))
    if vec_normalize and (statistics := read_statistics(vec_normalize)):
        venv = statistics.apply(venv)
    elif vec_normalize is not None and unwrap_vec_normalize(venv) is None:
        venv = VecNormalize(venv, norm_obs=False, norm_reward=False)  # Says that the observations were raw
    return wrap_for(model, venv)


def read_statistics(path: str | os.PathLike) -> Normalization | None:
    """What any version of ``VecNormalize.save`` wrote, or None if it left observations raw."""
    try:
        with Path(path).expanduser().open("rb") as file:
            normalizer = _WithoutGym(file).load()
    except (pickle.UnpicklingError, EOFError):
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{path} holds no statistics. Name a file that VecNormalize.save() wrote.")
    return Normalization.of(normalizer)


class _Skipped:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _WithoutGym(pickle.Unpickler):
    """Before SB3 2.0 the file held spaces of the old ``gym`` package, which the statistics do not need."""

    def find_class(self, module: str, name: str) -> Any:
        return _Skipped if module.partition(".")[0] == "gym" else super().find_class(module, name)


def _locate(source: str | os.PathLike, trust_remote_code: bool) -> Path:
    path = Path(source).expanduser()
    for candidate in (path, Path(f"{path}.zip")):
        if candidate.exists():
            return candidate
    if not (isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.zip)", source)):
        raise FileNotFoundError(f"There is no model or RL Zoo folder at {source}.")
    if not trust_remote_code:
        raise FileNotFoundError(
            f"There is no model or RL Zoo folder at {source}. If that is a Hugging Face Hub id, add "
            "--trust-remote-code (trust_remote_code=True in Python): loading a model runs its author's code."
        )
    return download_run(source)
