"""Finding out what a live env is, and what its wrappers do to observations."""

import re
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv, MaxAndSkipEnv, WarpFrame
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.conversion.wrappers import Stack, find_wrappers
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Observations
from sb3_ilcr.demos.frames import join_stacks


class Pipeline:
    """
    The wrappers that turn an env's single frames into its observations: an outermost ``FrameStackObservation``,
    and the VecEnv wrappers in whatever order they come.

    :param env: The env as the algorithm holds it
    """

    def __init__(self, env: VecEnv | gym.Env) -> None:
        self.env = venv = env if isinstance(env, VecEnv) else DummyVecEnv([lambda: env])
        self._wrappers: list[VecEnvWrapper] = []
        self._stack: VecFrameStack | None = None
        while isinstance(venv, VecEnvWrapper):
            if isinstance(venv, VecFrameStack) and self._stack is None:
                self._stack = venv
            elif not isinstance(venv, VecNormalize | VecTransposeImage) and (
                venv.observation_space != venv.venv.observation_space
            ):
                break  # What this wrapper does is unknown, so its output counts as the frames.
            self._wrappers.insert(0, venv)
            venv = venv.venv
        self.frame_env = venv
        self.gym_space = self.frame_space = venv.observation_space
        self.n_stack = 1 if self._stack is None else self._stack.stacked_obs.n_stack
        self.gym_wrappers = [] if isinstance(venv, VecEnvWrapper) else find_wrappers(venv, wrapper_names(venv))
        #: Those of ``gym_wrappers`` that lie under the single frames
        self.frame_wrappers = self.gym_wrappers
        self._gym_stack: Stack | None = None
        if self._stack is None and self.gym_wrappers and isinstance(outermost := self.gym_wrappers[0], Stack):
            self._gym_stack, self.frame_wrappers = outermost, self.gym_wrappers[1:]
            self.frame_space, self.n_stack = outermost.inner, outermost.size
        self.frame_spaces = parts(self.frame_space)
        self.repeats_first_frame = self._gym_stack is not None and self._gym_stack.padding is None

    @property
    def n_frames(self) -> int:
        """How many frames an observation shows, which includes those stacked under a wrapper of unknown effect."""
        base = self.env.unwrapped
        if self._gym_stack is None and "FrameStackObservation" in wrapper_names(base):
            return self.n_stack * base.get_attr("stack_size", indices=0)[0]
        return self.n_stack

    @property
    def normalizes(self) -> bool:
        """Whether a ``VecNormalize`` changes the observations."""
        return any(isinstance(wrapper, VecNormalize) and wrapper.norm_obs for wrapper in self._wrappers)

    def stack_axis(self, key: str) -> int | None:
        """The axis of a single frame, 0 or -1, along which frames are stacked, or None for a new first axis."""
        if self._stack is None:
            return -1 if self._gym_stack is None else None
        stacker = self._stack.stacked_obs
        first = (stacker.sub_stacked_observations[key] if key else stacker).channels_first
        inner = self._wrappers[: self._wrappers.index(self._stack)]
        return 0 if first and not any(key in _transposed_keys(wrapper) for wrapper in inner) else -1

    def __call__(self, frames: dict[str, np.ndarray], padding: dict[str, np.ndarray]) -> Observations:
        """
        Give the observations that the env would give now.

        :param frames: Arrays of (batch * n_stack, *frame), which this may overwrite
        :param padding: Masks of the frames that lie before their episode's start
        """
        if (stack := self._gym_stack) is not None:
            for key, value in (stack.padding or {}).items():
                frames[key][padding[key]] = value
            frames = {key: part.reshape(-1, stack.size, *part.shape[1:]) for key, part in frames.items()}
        for wrapper in self._wrappers:
            if wrapper is self._stack:
                frames = {key: self._stacked(wrapper, key, part, padding[key]) for key, part in frames.items()}
            elif isinstance(wrapper, VecNormalize) and wrapper.norm_obs:
                frames = parts(wrapper.normalize_obs(whole(frames)))
            for key in _transposed_keys(wrapper):
                frames[key] = VecTransposeImage.transpose_image(frames[key])
        return whole(frames)

    def _stacked(self, wrapper: VecFrameStack, key: str, frames: np.ndarray, padding: np.ndarray) -> np.ndarray:
        stacker = wrapper.stacked_obs.sub_stacked_observations[key] if key else wrapper.stacked_obs
        frames[padding] = 0
        stacks = frames.reshape(-1, self.n_stack, *frames.shape[1:])
        return join_stacks(stacks, stacker.repeat_axis).astype(stacker.stacked_obs.dtype, copy=False)


def _transposed_keys(wrapper: VecEnvWrapper) -> list[str]:
    if not isinstance(wrapper, VecTransposeImage) or wrapper.skip:
        return []
    return wrapper.image_space_keys if isinstance(wrapper.observation_space, gym.spaces.Dict) else [""]


def _layers(env: VecEnv) -> str:
    """The first env as text, such as ``<Monitor<AtariEnv<ALE/Pong-v5>>>``, or nothing if it holds no Gymnasium env."""
    try:
        # Asking for the spec would kill a subprocess whose spec holds a lambda.
        return "".join(text or "" for text in env.unwrapped.env_method("__str__", indices=0) or [])
    except (AttributeError, NotImplementedError):
        return ""


def wrapper_names(env: VecEnv) -> list[str]:
    """The class names of an env's Gymnasium wrappers, outermost first, and last that of the env itself."""
    return re.findall(r"<(\w+)(?=[<, ])", _layers(env))


def describe_env(env: VecEnv | gym.Env) -> EnvInfo:
    """
    Describe an env without stepping or resetting it.

    :param env: A Gymnasium env or a VecEnv, in this process or in others.
    """
    pipeline = Pipeline(env)
    base = pipeline.env.unwrapped
    info = EnvInfo(None, pipeline.frame_env.observation_space, pipeline.env.action_space)
    if not (layers := _layers(base)):
        return info
    if match := re.search(r"<([^<> ]+)>+$", layers):
        info.env_id = match[1]
    if "<NormalizeObservation<" in layers:
        info.preprocessing["normalize_observation"] = True
    if base.has_attr("get_action_meanings"):
        info.action_meanings = list(base.env_method("get_action_meanings", indices=0)[0])
    if "<AtariEnv" in layers:
        info.preprocessing.update(_atari_preprocessing(base))
    return info


def _atari_preprocessing(env: VecEnv) -> dict[str, Any]:
    """Neither SB3 nor ale-py has a public attribute for its frame skip, so this reads a private one of each."""

    def wrapped(wrapper: type[gym.Wrapper]) -> bool:
        return env.env_is_wrapped(wrapper, indices=0)[0]

    def attribute(name: str) -> Any:
        return env.get_attr(name, indices=0)[0]

    frames, skip, life_loss = "raw", 1, wrapped(EpisodicLifeEnv)
    if wrapped(gym.wrappers.AtariPreprocessing):
        frames, skip, life_loss = "AtariPreprocessing", attribute("frame_skip"), attribute("terminal_on_life_loss")
    if wrapped(WarpFrame):
        frames = "WarpFrame"
    if wrapped(MaxAndSkipEnv):
        skip *= attribute("_skip")
    settings = attribute("_ezpickle_kwargs")
    return {
        "frames": frames,
        # The older ids draw each step's skip from a range.
        "frame_skip": (skip * np.array(settings["frameskip"])).tolist(),
        "terminal_on_life_loss": life_loss,
        "repeat_action_probability": settings["repeat_action_probability"],
    }
