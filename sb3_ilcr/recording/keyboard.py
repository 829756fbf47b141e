"""A person playing in a window."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.demos.live_env import describe_env
from sb3_ilcr.recording.actors import Actor, as_action

NO_KEY = "none"
_JOYSTICK = {"UP": "up", "DOWN": "down", "LEFT": "left", "RIGHT": "right", "FIRE": "space"}
_CONTROLS: dict[str | None, dict[str, Any]] = {
    "Acrobot": {"left": 0, NO_KEY: 1, "right": 2},
    "CartPole": {"left": 0, "right": 1},
    "LunarLander": {NO_KEY: 0, "left": 1, "up": 2, "right": 3},
    "MountainCar": {"left": 0, NO_KEY: 1, "right": 2},
    "Pendulum": {"left": -2, NO_KEY: 0, "right": 2},
}
_MIN_HEIGHT = 400


@dataclass
class Keyboard:
    """
    An expert for ``record``: a person at the keyboard. Closing the window or pressing Escape stops the recording.

    :param keys: The action for each key or combination, by pygame's key names: ``{"left": 0, "up+space": 3}``.
        "none" is the action while no key is down; without it the game waits for one. Atari and the classic control
        tasks have defaults.
    :param fps: Env steps per second. The default is an Atari game's real speed.
    """

    keys: Mapping[str, Any] | None = None
    fps: float = 15

    @contextmanager
    def playing(self, env: VecEnv) -> Iterator[Actor]:
        """Open a window on the env, and yield the person as an actor."""
        try:
            import pygame
        except ImportError as error:
            raise ImportError("Playing at the keyboard needs `pip install pygame-ce`.") from error
        if env.num_envs != 1 or env.render_mode != "rgb_array":
            raise ValueError("Playing at the keyboard needs a single env, made with render_mode='rgb_array'.")
        if not self.fps > 0:
            raise ValueError(f"fps must be positive, not {self.fps}.")
        keys = self.keys or default_keys(env)
        actions = {name: as_action(action, env.action_space) for name, action in keys.items()}
        try:
            pygame.display.init()
            if pygame.display.get_driver() in ("offscreen", "dummy"):
                raise pygame.error("there is no display")
            window = _Window(pygame, env, actions, self.fps)
            print("Keys:", ", ".join(f"{name}={action}" for name, action in keys.items()))
            print("Any key starts an episode. Escape, Ctrl-C or closing the window stops, and keeps the finished ones.")
            yield window.act
        except pygame.error as error:
            raise OSError(f"Cannot show a window to play in: {error}.") from error
        finally:
            pygame.display.quit()


def default_keys(env: VecEnv) -> dict[str, Any]:
    """The arrow keys, and space to fire."""
    info = describe_env(env)
    if info.action_meanings and "frames" in info.preprocessing:
        held = ([key for word, key in _JOYSTICK.items() if word in meaning] for meaning in info.action_meanings)
        return {"+".join(keys) or NO_KEY: action for action, keys in enumerate(held)}
    # The defaults do not suit the continuous variants of the discrete tasks.
    if info.task in _CONTROLS and (env.action_space.shape == () or info.task == "Pendulum"):
        return _CONTROLS[info.task]
    raise ValueError(
        f"{info.env_id or 'This env'} has no default keys. Name them, as in `--keys left=0 right=1 none=2` "
        "(Keyboard(keys=...) in Python)."
    )


class _Window:
    def __init__(self, pygame: Any, env: VecEnv, actions: dict[str, np.ndarray], fps: float) -> None:
        self.pygame, self.env, self.fps = pygame, env, fps
        self.actions = {self._codes(name): action for name, action in actions.items()}
        self.held: set[int] = set()
        self.clock = pygame.time.Clock()

    def _codes(self, combination: str) -> frozenset[int]:
        names = [] if combination == NO_KEY else combination.split("+")
        try:
            return frozenset(map(self.pygame.key.key_code, names))
        except ValueError:
            raise ValueError(f"{combination!r} names no key. Use names such as a, left, space or up+space.") from None

    def act(self, obs: Any, starts: np.ndarray) -> np.ndarray:
        # Each episode waits for a fresh press, so that it does not open with the steps of someone not yet playing.
        waiting = bool(starts[0])
        frame = self.env.render()
        while True:
            self._show(frame, "press a key to start" if waiting else "recording")
            self.clock.tick(self.fps)
            pressed = self._read_presses()
            waiting = waiting and not pressed
            # A tap counts even if it was over before this step. Of the combinations that are down, the largest wins.
            down = [keys for keys in self.actions if keys <= self.held | pressed]
            if down and not waiting:
                return self.actions[max(down, key=lambda keys: (len(keys), len(keys & pressed)))][None]

    def _read_presses(self) -> set[int]:
        pygame, pressed = self.pygame, set()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                raise KeyboardInterrupt
            if event.type == pygame.KEYDOWN:
                pressed.add(event.key)
                self.held.add(event.key)
            elif event.type == pygame.KEYUP:
                self.held.discard(event.key)
        return pressed

    def _show(self, frame: Any, status: str) -> None:
        pygame = self.pygame
        image = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface()
        if screen is None:
            zoom = 1 + (_MIN_HEIGHT - 1) // image.get_height()
            screen = pygame.display.set_mode([zoom * side for side in image.get_size()], pygame.RESIZABLE)
        screen.blit(pygame.transform.scale(image, screen.get_size()), (0, 0))
        pygame.display.set_caption(f"sb3-ilcr: {status}")
        pygame.display.flip()
