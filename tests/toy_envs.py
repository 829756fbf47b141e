"""A small task that can be spelled in every space, and quick ways to build models for it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_ilcr.baselines import DRIL, SQIL
from sb3_ilcr.benchmark.hyperparams import default_policy

SIZE, STEPS = 5, 12
OBSERVATIONS = {
    "box": spaces.Box(0, SIZE, (2,)),
    "discrete": spaces.Discrete(SIZE * SIZE),
    "image": spaces.Box(0, 255, (40, 40, 1), np.uint8),
    "dict": spaces.Dict({"x": spaces.Box(0, 255, (40, 40, 1), np.uint8), "y": spaces.Box(0, SIZE, (1,))}),
}
ACTIONS = {
    "discrete": spaces.Discrete(9),
    "box": spaces.Box(-2, 2, (2,)),
    "multi_discrete": spaces.MultiDiscrete([3, 4]),
    "multi_binary": spaces.MultiBinary(4),
}


class Homing(gym.Env):
    """Walk to the middle of a grid and stay there. The expert scores about 11, and random play about 0.5."""

    def __init__(self, observation="box", action="discrete", reward=float):
        self.observation, self.action, self.reward = observation, action, reward
        self.observation_space, self.action_space = OBSERVATIONS[observation], ACTIONS[action]

    def observe(self):
        x, y = self.position
        image = np.zeros((40, 40, 1), np.uint8)
        image[slice(None) if self.observation == "dict" else slice(8 * y, 8 * y + 8), 8 * x : 8 * x + 8] = 255
        vector = self.position.astype(np.float32)
        return {"box": vector, "discrete": int(x * SIZE + y), "image": image, "dict": {"x": image, "y": vector[1:]}}[
            self.observation
        ]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.integers(SIZE, size=2), 0
        return self.observe(), {}

    def step(self, action):
        move = {
            "discrete": lambda: np.array(divmod(action, 3)) - 1,
            "box": lambda: np.round(action / 2).astype(int),
            "multi_discrete": lambda: np.minimum(action, 2) - 1,
            "multi_binary": lambda: (action[:2] > 0).astype(int) - (action[2:] > 0),
        }[self.action]()
        self.position = np.clip(self.position + move, 0, SIZE - 1)
        self.steps += 1
        return self.observe(), self.reward((self.position == SIZE // 2).all()), False, self.steps == STEPS, {}

    def expert(self):
        move = np.sign(SIZE // 2 - self.position)
        return {
            "discrete": 3 * (move[0] + 1) + move[1] + 1,
            "box": 1.7 * move.astype(np.float32),
            "multi_discrete": move + 1,
            "multi_binary": np.concatenate([move > 0, move < 0]).astype(np.int8),
        }[self.action]


def play(env, choose, n_episodes):
    """One dict of arrays for each episode."""
    episodes = []
    for seed in range(n_episodes):
        obs, steps, done = env.reset(seed=seed)[0], [], False
        while not done:
            action = choose(obs)
            following, _, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, terminated, truncated))
            obs, done = following, terminated or truncated
        seen, *rest = zip(*steps, strict=True)
        seen = {key: np.array([each[key] for each in seen]) for key in obs} if isinstance(obs, dict) else np.array(seen)
        episodes.append(
            {"obs": seen, **dict(zip(("actions", "terminations", "truncations"), map(np.array, rest), strict=True))}
        )
    return episodes


def homing_demos(observation="box", action="discrete", n_episodes=100):
    env = Homing(observation, action)
    return play(env, lambda _: env.expert(), n_episodes)


def homing_env(observation="box", action="discrete", n_envs=2, reward=float, **kwargs):
    return make_vec_env(lambda: Homing(observation, action, reward), n_envs, seed=100, **kwargs)


def quick(algo, observation="box", action="discrete", env=None, **kwargs):
    """A model that goes through every part of training in a moment."""
    env = homing_env(observation, action) if env is None else env
    small = {"pretrain_steps": 4, "batch_size": 16, "seed": 0, "device": "cpu"}
    if issubclass(algo, SQIL):
        small |= {"buffer_size": 200, "learning_starts": 8, "train_freq": 8}
    elif hasattr(algo, "imitation_loss"):
        small |= {"n_steps": 16, "n_epochs": 1, "expert_batch_size": 8, "buffer_size": 48, "warmup_steps": 0}
    if algo is DRIL:
        small |= {"n_members": 2, "ensemble_steps": 2}
    if "expert_data" not in kwargs:
        kwargs["expert_data"] = homing_demos(observation, action, 3)
    return algo(default_policy(env.observation_space), env, **small | kwargs)


def weights(model):
    """A copy of every network's state."""
    return {
        f"{group}.{name}": value.detach().cpu().clone()
        for group, state in model.get_parameters().items()
        if "optimizer" not in group
        for name, value in state.items()
    }


def same(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)
