"""Environments as the benchmark protocol builds them, and as a trained model needs them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecFrameStack, VecTransposeImage

from sb3_ilcr.ale import FastAtariWrapper
from sb3_ilcr.checkpoints.normalization import restore_normalization
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.parallel import parallel_if_it_pays

with suppress(ImportError):
    import ale_py  # Importing it registers the Atari games

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)

STICKY_ACTIONS = 0.25
FRAME_STACK = 4


def env_spec(env_id: str) -> EnvSpec:
    """
    Look up an env in Gymnasium's registry.

    :param env_id: A Gymnasium id. As in ``gym.make``, ``module:Name-v0`` first imports the module that registers it.
    """
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    try:
        return gym.spec(name)
    except gym.error.Error as error:
        raise ValueError(
            f"Unknown env {env_id!r}: {error} Atari games need `pip install ale-py`, "
            "and an env of your own is named `module:Name-v0`."
        ) from error


def is_atari(env_id: str) -> bool:
    """Whether ``env_id`` names an Atari game."""
    return "AtariEnv" in str(env_spec(env_id).entry_point)


def check_vectorizable(env: gym.Env) -> gym.Env:
    """Return the env, or refuse it with the fix if its observations or actions are not arrays."""
    entries = parts(env.observation_space)
    if others := {key: part for key, part in entries.items() if part.shape is None}:
        fix = "gymnasium.wrappers.FlattenObservation or TransformObservation"
        if "" not in others and (arrays := [key for key in entries if key not in others]):
            fix = f"gymnasium.wrappers.FilterObservation(env, {arrays})"
        problem = f"observations include {whole(others)}"
    elif env.action_space.shape is None:
        fix, problem = "gymnasium.wrappers.TransformAction", f"actions are in {env.action_space}"
    else:
        return env
    raise ValueError(
        f"The env's {problem}, which Stable-Baselines3 cannot hold in an array. Wrap the env in {fix}. For the "
        "command line, register the wrapped env in a module of your own and name it as --env module:Name-v0."
    )


def make_env(env_id: str, n_envs: int = 8, seed: int | None = None, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
    """
    Make a monitored vector env. Atari games get sticky actions, ``AtariWrapper``'s frames and a stack of four frames.
    They run on as many cores as PyTorch has threads, up to three.

    :param env_id: A Gymnasium id
    :param n_envs: The number of copies
    :param seed: The first copy's seed; the others count up from it
    :param env_kwargs: Arguments for ``gym.make``
    """
    if not is_atari(env_id):
        with warnings.catch_warnings():
            # SB3 asks every env for pictures, which the user did not.
            warnings.filterwarnings("ignore", ".*render_mode='rgb_array' that is not in the possible")
            return make_vec_env(env_id, n_envs, seed, wrapper_class=check_vectorizable, env_kwargs=env_kwargs)
    # AtariWrapper skips frames, so the emulator must not, whichever id names the game.
    arguments = {"repeat_action_probability": STICKY_ACTIONS, "frameskip": 1, "render_mode": "rgb_array"}
    game = partial(_make_game, env_spec(env_id), arguments | (env_kwargs or {}))
    vec_env_cls: Any = parallel_if_it_pays
    env = make_vec_env(game, n_envs, seed, wrapper_class=FastAtariWrapper, vec_env_cls=vec_env_cls)
    stack = VecFrameStack(env, FRAME_STACK)
    stack.stacked_obs = _GreyStacks(n_envs, FRAME_STACK, env.observation_space, "last")  # type: ignore[arg-type]
    return stack


class _GreyStacks(StackedObservations):
    """Shifts stacks of grey frames as one flat array, which is many times quicker than along their last axis."""

    def update(self, observations: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> Any:
        if dones.any():
            return super().update(observations, dones, infos)
        self.stacked_obs = np.roll(self.stacked_obs, -1)
        self.stacked_obs[..., -1:] = observations
        return self.stacked_obs, infos


def _make_game(spec: EnvSpec, arguments: dict[str, Any]) -> gym.Env:
    """A worker that calls this imports this module, which silences ALE. The spec needs no registry."""
    return gym.make(spec, **arguments)


@contextmanager
def making_env() -> Iterator[None]:
    """Report a user's mistake in making an env as a ``ValueError``."""
    try:
        yield
    except (TypeError, gym.error.Error) as error:  # An argument that the env does not take, or a missing dependency
        raise ValueError(f"Cannot make the env: {error}") from error


def wrap_for(model: Any, env: VecEnv) -> VecEnv:
    """
    Add whichever of a model's frame stack and normalisation an env lacks, and check that the two go together.

    :param model: Anything with ``predict``. Its spaces are checked if it has them.
    :param env: The env
    """
    if not hasattr(model, "observation_space"):
        return env
    env = restore_normalization(model, stack_for(model, env))
    wanted, found = policy_shapes(model.observation_space), policy_shapes(env.observation_space)
    if wanted != found or not _acts_in(model, env.action_space):
        raise ValueError(
            f"The model takes observations of shape {wanted} and acts in {model.action_space}, but the env has "
            f"{found} and {env.action_space}. Give it the env and wrappers that it was trained with."
        )
    return env


def policy_shapes(space: gym.Space) -> Any:
    """The shape of observations, or of each entry of a Dict, once SB3 has put the channels of images first."""
    return whole({key: _channels_first(part).shape for key, part in parts(space).items()})


def _channels_first(space: Any) -> gym.Space:
    last = is_image_space(space) and not is_image_space_channels_first(space)
    return VecTransposeImage.transpose_space(space) if last else space


def stack_for(model: Any, env: VecEnv) -> VecEnv:
    """Give an env the frame stack that makes its observations the model's, if there is one."""
    wanted = model.observation_space
    if policy_shapes(env.observation_space) == policy_shapes(wanted):
        return env
    frames = env.venv if isinstance(env, VecFrameStack) else env
    if not all(isinstance(part, gym.spaces.Box) for part in parts(frames.observation_space).values()):
        return env
    n_stack = gym.spaces.flatdim(wanted) // gym.spaces.flatdim(frames.observation_space)
    if n_stack <= 1:
        return frames
    stack = VecFrameStack(frames, n_stack)
    # Where the model does not know its stack, the bounds tell one from another, larger task.
    same = {key: _channels_first(part) for key, part in parts(stack.observation_space).items()} == parts(wanted)
    return stack if same or n_stack == getattr(model, "n_stack", None) else env


def _acts_in(model: Any, space: gym.Space) -> bool:
    """A space that was inferred from demonstrations may be only part of the env's."""
    own = model.action_space
    if not getattr(model, "inferred_actions", False) or own.shape != space.shape:
        return own == space
    if isinstance(own, gym.spaces.Box):
        return isinstance(space, gym.spaces.Box)
    if isinstance(own, gym.spaces.Discrete):
        return space.contains(int(own.n) - 1)
    sizes = own.nvec if isinstance(own, gym.spaces.MultiDiscrete) else np.full(own.shape, 2)
    return space.contains((sizes - 1).astype(space.dtype))
