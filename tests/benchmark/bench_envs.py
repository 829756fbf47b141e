"""Envs that misbehave, which a run's process imports as ``bench_envs:<Kind>-v0``."""

from typing import ClassVar

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    """Action 1 earns a point, and an episode of 20 steps with nothing else succeeds."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

    def __init__(self, kind, render_mode=None, hard=False):
        self.kind = kind

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.total = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.total += int(action)
        if self.kind == "Raising" and self.steps == 5:
            raise RuntimeError("the simulator fell over")
        obs = self.np_random.random(2, np.float32) * (np.nan if self.kind == "NanObs" and self.steps > 2 else 1)
        reward = np.nan if self.kind == "NanReward" else float(action)
        return obs, reward, False, self.steps == 20 and self.kind != "Endless", {"is_success": self.total == 20}


def always_one(obs, env):
    return 1


for kind in ("Fine", "Raising", "NanObs", "NanReward", "Endless"):
    gym.register(f"{kind}-v0", f"{__name__}:Counter", kwargs={"kind": kind}, disable_env_checker=True)
