"""Loading a trained model, and giving it an env like the one that it was trained in."""

import inspect
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize
from stable_baselines3.common.vec_env.patch_gym import _convert_space

from sb3_ilcr.common.observations import parts
from sb3_ilcr.envs import check_vectorizable, make_env
from sb3_ilcr.zoo.experts import download_run, find_run

EnvSource = str | gym.Env | VecEnv | None
NormalizerSource = str | os.PathLike | Literal[False] | None

# Schedules are pickled functions, which may not load in another version of Python, and acting needs none.
_SCHEDULES = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule"])


class SavedModel(NamedTuple):
    path: Path
    policy: BasePolicy
    env: VecEnv


def as_vec_env(env: EnvSource, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
    """Make one copy of the env that an id names, or take an env as it is."""
    if env is None:
        raise ValueError("This expert does not know its env. Name one with --env, or pass env=.")
    if isinstance(env, str):
        with _making_env():
            return make_env(env, 1, env_kwargs=env_kwargs)
    return env if isinstance(env, VecEnv) else DummyVecEnv([lambda: check_vectorizable(env)])


def load_model(
    source: str | os.PathLike,
    env: EnvSource = None,
    env_kwargs: dict[str, Any] | None = None,
    vec_normalize: NormalizerSource = None,
    trust_remote_code: bool = False,
    default_env: str | None = None,
) -> SavedModel:
    """
    Load the policy of any algorithm, and build its env. The other arguments are those of ``record``.

    :param default_env: The id to use if neither ``env`` nor a zoo run gives one
    """
    env_id = env if isinstance(env, str) else None
    path = _locate(source, trust_remote_code)
    run = find_run(path, env_id)
    if run is not None:
        path = run.model
        if env is None or env_id:
            with _making_env():
                env = run.make_env(env_id, env_kwargs)
        if vec_normalize is None:
            vec_normalize = run.normalizer or False
    policy, attributes = _load_policy(path)
    return SavedModel(path, policy, env_for(policy, attributes, env or default_env, env_kwargs, vec_normalize))


def env_for(
    policy: BasePolicy,
    attributes: dict[str, Any],
    env: EnvSource,
    env_kwargs: dict[str, Any] | None,
    vec_normalize: NormalizerSource | VecNormalize,
) -> VecEnv:
    """
    Add whichever of the policy's normalisation, frame stack and channel order an env lacks.

    :param attributes: Those of the policy's algorithm
    """
    venv = as_vec_env(env, env_kwargs)
    if isinstance(env, str) and isinstance(venv, VecFrameStack):
        venv = venv.venv
    if unwrap_vec_normalize(venv) is None:
        if vec_normalize:
            venv = _normalized(venv, vec_normalize)
        elif vec_normalize is None and _trained_normalized(attributes):
            raise ValueError(
                "The model was trained under VecNormalize, and plays badly without its statistics. Pass their file "
                "with --vec-normalize (vec_normalize= in Python), or 'none' (False) if only rewards were normalised."
            )
    venv = BaseAlgorithm._wrap_env(_stacked(venv, policy.observation_space), verbose=0)
    if _shapes(venv.observation_space) != _shapes(policy.observation_space) or venv.action_space != policy.action_space:
        raise ValueError(
            f"The model takes observations of shape {_shapes(policy.observation_space)} and acts in "
            f"{policy.action_space}, but the env has {_shapes(venv.observation_space)} and {venv.action_space}. "
            "Give it the env and wrappers that it was trained with."
        )
    return venv


@contextmanager
def _making_env() -> Iterator[None]:
    try:
        yield
    except (TypeError, gym.error.Error) as error:  # An argument that the env does not take, or a missing dependency
        raise ValueError(f"Cannot make the env: {error}") from error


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


def _load_policy(path: Path) -> tuple[BasePolicy, dict[str, Any]]:
    """Build the policy alone: its zip does not name the algorithm, whose buffers are not needed either."""
    data, params, _ = load_from_zip_file(path, custom_objects=_SCHEDULES, device="cpu")
    if data is None or "policy_class" not in data or "policy" not in params:
        raise ValueError(f"{path} is not a Stable-Baselines3 model. Name a zip that model.save() wrote.")
    accepted = inspect.signature(data["policy_class"]).parameters
    from_algorithm = {"lr_schedule": lambda _: 0.0, "use_sde": data.get("use_sde", False)}
    if "kwargs" not in accepted:
        from_algorithm = {name: value for name, value in from_algorithm.items() if name in accepted}
    elif not from_algorithm["use_sde"]:
        del from_algorithm["use_sde"]
    spaces = _convert_space(data["observation_space"]), _convert_space(data["action_space"])
    policy = data["policy_class"](*spaces, **(from_algorithm | data["policy_kwargs"]))
    policy.load_state_dict(params["policy"])
    return policy, data


def _trained_normalized(attributes: dict[str, Any]) -> bool:
    # On-policy algorithms keep an original observation only under VecNormalize. Off-policy ones always do.
    kept_original = "gae_lambda" in attributes and attributes.get("_last_original_obs") is not None
    return kept_original and not is_image_space(attributes["observation_space"])


def _normalized(env: VecEnv, source: str | os.PathLike | VecNormalize) -> VecEnv:
    try:
        # Pickling a live VecNormalize copies it without its env.
        normalizer = pickle.loads(pickle.dumps(source) if isinstance(source, VecEnv) else Path(source).read_bytes())
    except (pickle.UnpicklingError, EOFError):
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{source} holds no statistics. Name a file that VecNormalize.save() wrote.")
    env = _stacked(env, normalizer.observation_space)
    if _shapes(env.observation_space) != _shapes(normalizer.observation_space):
        raise ValueError(
            f"The VecNormalize statistics are of observations of shape {_shapes(normalizer.observation_space)}, but "
            f"the env's have {_shapes(env.observation_space)}. Give the env that they were gathered in."
        )
    normalizer.set_venv(env)
    return normalizer


def _stacked(env: VecEnv, wanted: gym.Space) -> VecEnv:
    """Stack frames if that gives exactly the wanted space. Its bounds tell a stack from another, larger task."""
    if not isinstance(env.observation_space, gym.spaces.Box | gym.spaces.Dict):
        return env
    n_stack = gym.spaces.flatdim(wanted) // gym.spaces.flatdim(env.observation_space)
    if n_stack > 1 and all(isinstance(part, gym.spaces.Box) for part in parts(env.observation_space).values()):
        stack = VecFrameStack(env, n_stack)
        if wanted in (stack.observation_space, BaseAlgorithm._wrap_env(stack, verbose=0).observation_space):
            return stack
    return env


def _shapes(space: gym.Space) -> Any:
    return {key: part.shape for key, part in space.items()} if isinstance(space, gym.spaces.Dict) else space.shape
