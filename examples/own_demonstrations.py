"""Log a scripted MountainCar driver as plain arrays, and learn from them with BC and with ILCR."""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ilcr import ILCR, Demonstrations
from sb3_ilcr.baselines import BC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--pretrain-steps", type=int)
args = parser.parse_args()


def drive(seed: int) -> dict[str, np.ndarray]:
    """One episode of pushing the way that the car already moves."""
    env = gym.make("MountainCar-v0")
    obs, _ = env.reset(seed=seed)
    steps, terminated, truncated = [], False, False
    while not (terminated or truncated):
        action = 2 if obs[1] > 0 else 0
        next_obs, _, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, terminated, truncated))
        obs = next_obs
    columns = map(np.array, zip(*steps, strict=True))
    return dict(zip(("obs", "actions", "terminations", "truncations"), columns, strict=True))


demos = Demonstrations.load([drive(seed) for seed in range(3)])
print(demos)

env = make_vec_env("MountainCar-v0", n_envs=8, seed=0)
for algorithm in (BC, ILCR):
    model = algorithm("MlpPolicy", env, expert_data=demos, pretrain_steps=args.pretrain_steps, seed=0)
    model.learn(args.steps, progress_bar=True)
    score, _ = evaluate_policy(model, env, n_eval_episodes=8)
    print(f"{algorithm.__name__} score: {score:.1f}")
