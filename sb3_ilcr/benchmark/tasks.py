"""
Five tasks other than Atari, each with a scripted demonstrator. They need the ``tasks`` extra.

Importing this module registers them, so an id reads ``sb3_ilcr.benchmark.tasks:ilcr/PickAndPlace-v0``. Each reports
``info["is_success"]``. A demonstrator takes the observation and the env, and returns an action.
"""

from collections.abc import Callable
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
#: Those of the arm in Gymnasium's Reacher
_UPPER_ARM, _FOREARM = 0.1, 0.11
#: MiniGrid's actions, and the step ahead for each way that the agent can face
_LEFT, _RIGHT, _FORWARD, _PICK_UP, _TOGGLE = 0, 1, 2, 3, 5
_AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))


class ReportSuccess(gym.Wrapper):
    """
    Adds ``is_success`` to each step's info.

    :param env: The env to wrap
    :param succeeded: Takes the return so far, whether the episode terminated, and the info
    """

    def __init__(self, env: gym.Env, succeeded: Callable[[float, bool, dict[str, Any]], Any]) -> None:
        super().__init__(env)
        self._succeeded = succeeded
        self._total = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._total = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._total += float(reward)
        success = bool(self._succeeded(self._total, terminated, info))
        return obs, reward, terminated, truncated, info | {"is_success": success}


def _make(env_id: str, **kwargs: Any) -> gym.Env:
    """An env without its time limit, which the task's own registration states."""
    return gym.make(env_id, max_episode_steps=-1, disable_env_checker=True, **kwargs)


def make_pick_and_place(**kwargs: Any) -> gym.Env:
    """A Fetch arm lifts a block to a goal that moves between episodes."""
    return _make("gymnasium_robotics:FetchPickAndPlace-v4", **kwargs)


def pick_and_place(obs: dict[str, np.ndarray], env: gym.Env) -> np.ndarray:
    """Hover over the block, descend, grip it and carry it to the goal."""
    state = obs["observation"]
    to_block, opening = state[6:9], state[9] + state[10]
    if np.linalg.norm(to_block) < 0.02 and opening < 0.056:
        move, grip = obs["desired_goal"] - state[3:6], -1
    elif np.linalg.norm(to_block) < 0.015:
        move, grip = to_block, -1
    elif np.linalg.norm(to_block[:2]) < 0.02:
        move, grip = to_block, 1
    else:
        move, grip = to_block + np.array([0, 0, 0.06]), 1
    return np.clip([*(10 * move), grip], -1, 1).astype(np.float32)


def make_reacher(**kwargs: Any) -> gym.Env:
    """A two-jointed arm must end within 2 cm of its target."""
    return ReportSuccess(_make("Reacher-v5", **kwargs), lambda total, terminated, info: -info["reward_dist"] < 0.02)


def reach(obs: np.ndarray, env: gym.Env) -> np.ndarray:
    """Inverse kinematics and a PD controller."""
    angles, (x, y) = np.arctan2(obs[2:4], obs[0:2]), obs[4:6]
    cosine = (x * x + y * y - _UPPER_ARM**2 - _FOREARM**2) / (2 * _UPPER_ARM * _FOREARM)
    elbow = min(np.arccos(np.clip(cosine, -1, 1)), 2.95)
    shoulder = np.arctan2(y, x) - np.arctan2(_FOREARM * np.sin(elbow), _UPPER_ARM + _FOREARM * np.cos(elbow))
    error = np.array([(shoulder - angles[0] + np.pi) % (2 * np.pi) - np.pi, elbow - angles[1]])
    return np.clip(0.3 * error - 0.06 * obs[6:8], -1, 1).astype(np.float32)


class TwoWays(gym.Env):
    """Pass a disc on either side, then stop at a goal. Actions are positions, and the two ways' mean hits the disc."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 512, (4,))
        self.action_space = gym.spaces.Box(0, 512, (2,))

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.position, self.goal], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform([236, 40], [276, 80])
        self.goal = self.np_random.uniform([156, 420], [356, 480])
        #: The demonstrator's whim, which is not observed
        self.side = self.np_random.choice([-1, 1])
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        move = 0.5 * (action - self.position)
        self.position = np.clip(self.position + move * min(1, 20 / (float(np.linalg.norm(move)) + 1e-9)), 0, 512)
        won = bool(np.linalg.norm(self.position - self.goal) < 8)
        hit = bool(np.linalg.norm(self.position - 256) < 70)
        return self._observe(), float(won), won or hit, False, {"is_success": won}


def make_two_ways(render_mode: str | None = None) -> gym.Env:
    """:class:`TwoWays`, which draws nothing whatever ``render_mode`` SB3 asks for."""
    return TwoWays()


def go_round(obs: np.ndarray, env: gym.Env) -> np.ndarray:
    """Head for two waypoints beside the disc, and then for the goal."""
    position, x = obs[:2], 256 + 105 * env.get_wrapper_attr("side")
    way = np.array([x, 215] if position[1] < 200 else [x, 335] if position[1] < 320 else obs[2:]) - position
    return (position + way * min(1, 30 / float(np.linalg.norm(way)))).astype(np.float32)


def make_door_key(**kwargs: Any) -> gym.Env:
    """Fetch a key, open a door and reach the goal. The observation is 7x7x3 codes, which SB3 takes for an image."""
    from minigrid.wrappers import ImgObsWrapper

    env = ImgObsWrapper(_make("MiniGrid-DoorKey-6x6-v0", **kwargs))
    return ReportSuccess(env, lambda total, terminated, info: terminated)


def open_door(obs: np.ndarray, env: gym.Env) -> int:
    """Breadth-first search to the key, then the door, then the goal."""
    world: Any = env.unwrapped
    at = {cell.type: (x, y) for x in range(world.width) for y in range(world.height) if (cell := world.grid.get(x, y))}
    closed = not world.grid.get(*at["door"]).is_open
    target, last = (at["key"], _PICK_UP) if "key" in at else (at["door"], _TOGGLE) if closed else (at["goal"], _FORWARD)
    queue: list[tuple[tuple[int, ...], int | None]] = [((*map(int, world.agent_pos), world.agent_dir), None)]
    seen = set()
    for (x, y, facing), first in queue:
        front = (x + _AHEAD[facing][0], y + _AHEAD[facing][1])
        if front == target:
            return last if first is None else first
        cell = world.grid.get(*front)
        forward = [(_FORWARD, (*front, facing))] if cell is None or cell.can_overlap() else []
        for action, state in [*forward, (_RIGHT, (x, y, (facing + 1) % 4)), (_LEFT, (x, y, (facing - 1) % 4))]:
            if state not in seen:
                seen.add(state)
                queue.append((state, action if first is None else first))
    raise ValueError(f"No path leads to {target}")


def make_clumsy_lander(**kwargs: Any) -> gym.Env:
    """LunarLander, which succeeds with a return of 200."""
    return ReportSuccess(_make("LunarLander-v3", **kwargs), lambda total, terminated, info: total >= 200)


def land_clumsily(obs: np.ndarray, env: gym.Env) -> int:
    """Gymnasium's heuristic, with one action in five at random."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return env.action_space.sample() if env.action_space.np_random.random() < 0.2 else heuristic(env, obs)


gym.register("ilcr/PickAndPlace-v0", f"{__name__}:make_pick_and_place", max_episode_steps=50)
gym.register("ilcr/Reacher-v0", f"{__name__}:make_reacher", max_episode_steps=50)
gym.register("ilcr/TwoWays-v0", f"{__name__}:make_two_ways", max_episode_steps=80)
gym.register("ilcr/DoorKey-v0", f"{__name__}:make_door_key", max_episode_steps=100)
gym.register("ilcr/ClumsyLander-v0", f"{__name__}:make_clumsy_lander", max_episode_steps=1000)
