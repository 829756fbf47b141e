"""Learn Pong from the pixels of three bundled games."""

import argparse

import ale_py
import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_ilcr import ILCR
from sb3_ilcr.ale import FastAtariWrapper
from sb3_ilcr.evaluation import evaluate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300_000)
parser.add_argument("--pretrain-steps", type=int)
parser.add_argument("--episodes", type=int, default=24)
args = parser.parse_args()

gym.register_envs(ale_py)
# SB3's make_atari_env gives the same frames, a little more slowly.
sticky = {"repeat_action_probability": 0.25}
env = make_vec_env("PongNoFrameskip-v4", n_envs=8, seed=0, wrapper_class=FastAtariWrapper, env_kwargs=sticky)
env = VecFrameStack(env, n_stack=4)

model = ILCR("CnnPolicy", env, expert_data="bundled", n_demos=3, pretrain_steps=args.pretrain_steps, seed=0)
model.learn(args.steps, progress_bar=True)
model.save("ilcr_pong")

scores = evaluate(model, "PongNoFrameskip-v4", args.episodes)
print(f"Score: {sum(scores) / len(scores):.1f}")
