"""
A quicker drop-in for SB3's ``AtariWrapper``, with identical observations, rewards and episode ends.

ale-py's own ``AtariVectorEnv`` is no drop-in. It converts to grey before it pools, so an energy model can tell its
frames from the demonstrations', and it cannot press FIRE after a lost life in one env without stepping them all.
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit
from stable_baselines3.common.atari_wrappers import AtariWrapper, MaxAndSkipEnv, WarpFrame
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.type_aliases import AtariResetReturn, AtariStepReturn

# Five rows of the 210 on the screen become two of the 84 in a frame, whatever the other rows hold.
_SCREEN, _SIZE, _BANDS = (210, 160, 3), 84, 42
# What make_vec_env puts around a game. None of them depends on what the screen shows.
_BLIND_WRAPPERS = (Monitor, TimeLimit, OrderEnforcing, PassiveEnvChecker)


def _opencv() -> Any:
    """OpenCV is imported on first use, so that other envs work on a server that lacks its system libraries."""
    try:
        import cv2
    except ImportError as error:
        raise ImportError(
            f"Atari games need OpenCV, which did not load ({error}). On a server without a desktop, install its "
            "libraries: `apt-get install libgl1 libglib2.0-0`."
        ) from error
    return cv2


class _LazyMaxAndSkip(MaxAndSkipEnv):
    """``MaxAndSkipEnv`` that draws only the two screens that it pools."""

    def __init__(self, env: gym.Env, skip: int) -> None:
        super().__init__(env, skip)
        game: Any = env.unwrapped
        self._ale = game.ale
        # The game would draw every frame, those of the no-op start included. Nothing reads what it returns now.
        game._get_obs = partial(np.empty_like, self._obs_buffer[0])

    def reset(self, **kwargs: Any) -> AtariResetReturn:
        _, info = self.env.reset(**kwargs)
        return self._ale.getScreenRGB(), info

    def step(self, action: int) -> AtariStepReturn:
        total = 0.0
        for slot in range(2 - self._skip, 2):
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if slot >= 0:
                self._ale.getScreenRGB(self._obs_buffer[slot])
            if terminated or truncated:
                break
        return np.maximum(*self._obs_buffer), total, terminated, truncated, info


class _LazyWarpFrame(WarpFrame):
    """``WarpFrame`` that resizes only the bands of the screen that changed."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env, _SIZE, _SIZE)
        self._grey: np.ndarray = np.zeros((_BANDS, _SCREEN[0] // _BANDS * _SCREEN[1]), np.uint8)
        self._frame = np.zeros((_BANDS, _SIZE // _BANDS * _SIZE), np.uint8)

    def observation(self, frame: np.ndarray) -> np.ndarray:
        cv2 = _opencv()
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).reshape(_BANDS, -1)
        (changed,) = (grey != self._grey).any(axis=1).nonzero()
        if len(changed):
            size = (_SIZE, _SIZE // _BANDS * len(changed))
            bands = cv2.resize(grey[changed].reshape(-1, _SCREEN[1]), size, interpolation=cv2.INTER_AREA)
            self._frame[changed] = bands.reshape(len(changed), -1)
        self._grey = grey
        return self._frame.reshape(_SIZE, _SIZE, 1).copy()


class FastAtariWrapper(AtariWrapper):
    """
    ``AtariWrapper`` without the work that it throws away. Pass it to ``make_vec_env`` as ``wrapper_class``, or to
    RL Zoo as ``env_wrapper``.

    :param env: An Atari game with RGB observations. Wrappers that read them must go on top of this one.
    :param kwargs: ``AtariWrapper``'s arguments
    """

    def __init__(self, env: gym.Env, **kwargs: Any) -> None:
        _opencv()
        below = env
        while isinstance(below, _BLIND_WRAPPERS):
            below = below.env
        if below is not env.unwrapped or len(env.observation_space.shape or ()) != 3:
            raise ValueError(f"FastAtariWrapper needs a plain Atari game with RGB frames. Use AtariWrapper for {env}.")
        super().__init__(env, **kwargs)

        outer: Any = self
        while (inner := outer.env) is not env:
            if isinstance(inner, MaxAndSkipEnv):
                outer.env = _LazyMaxAndSkip(inner.env, inner._skip)
            elif isinstance(inner, WarpFrame) and inner.height == _SIZE and env.observation_space.shape == _SCREEN:
                outer.env = _LazyWarpFrame(inner.env)
            outer = outer.env
