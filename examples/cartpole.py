"""Learn CartPole from three bundled episodes, then save, load and score the agent."""

import argparse

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_ilcr import ILCR

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--pretrain-steps", type=int)
args = parser.parse_args()

env = make_vec_env("CartPole-v1", n_envs=8, seed=0)
model = ILCR("MlpPolicy", env, expert_data="bundled", n_demos=3, pretrain_steps=args.pretrain_steps, seed=0)
model.learn(args.steps, progress_bar=True)
model.save("ilcr_cartpole")

model = ILCR.load("ilcr_cartpole")  # Needs neither the env nor the demonstrations
score, _ = evaluate_policy(model, env, n_eval_episodes=8)
print(f"Score: {score:.1f}")
