"""One run of `imitation` 1.0.1, for against_imitation.py, which starts it in that library's own Python."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium as gym
import imitation
import numpy as np
import stable_baselines3
import torch as th
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data.types import Transitions
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, RewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm, build_mlp
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage


class NatureRewardNet(RewardNet):
    """The shape of our discriminator. The library's own CNN has no stride, and would cost it far more."""

    def __init__(self, env: VecEnv, hid_sizes: list[int]) -> None:
        super().__init__(env.observation_space, env.action_space)
        self.cnn = NatureCNN(env.observation_space)
        self.head = build_mlp(self.cnn.features_dim + env.action_space.n, hid_sizes, squeeze_output=True)

    def forward(self, state: th.Tensor, action: th.Tensor, next_state: th.Tensor, done: th.Tensor) -> th.Tensor:
        return self.head(th.cat([self.cnn(state), action], dim=1))


def make_env(job: dict[str, Any]) -> VecEnv:
    if "NoFrameskip" not in job["env"]:
        return make_vec_env(job["env"], job["n_envs"], job["seed"])
    env = make_atari_env(job["env"], job["n_envs"], job["seed"], env_kwargs={"repeat_action_probability": 0.25})
    return VecTransposeImage(VecFrameStack(env, 4))


def make_trainer(job: dict[str, Any], folder: str) -> tuple[PPO, Callable[[int], Any]]:
    """The learner, and a function that trains it for so many batches (BC) or env steps (GAIL)."""
    env, arrays = make_env(job), dict(np.load(job["data"]))
    images = arrays["obs"].ndim == 4
    # The library refuses data that is smaller than a batch. Whole copies keep both its batch size and the distribution.
    copies = -(-job.get("gail", {}).get("demo_batch_size", 1) // len(arrays["acts"]))
    arrays = {name: np.concatenate([array] * copies) for name, array in arrays.items()}
    demos = Transitions(**arrays, infos=np.array([{}] * len(arrays["acts"])))
    if "net_arch" in job:
        policy, policy_kwargs = "CnnPolicy" if images else "MlpPolicy", {"net_arch": job["net_arch"]}
    else:  # As in all the library's tuned settings
        policy, policy_kwargs = FeedForward32Policy, {"features_extractor_class": NormalizeFeaturesExtractor}
    learner = PPO(
        policy, env, policy_kwargs=policy_kwargs, seed=job["seed"], device=job["device"], **job.get("ppo", {})
    )
    shared = {"demonstrations": demos, "custom_logger": logger.configure(folder, [])}
    if job["algo"] == "bc":
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        rng = np.random.default_rng(job["seed"])
        bc = BC(policy=learner.policy, rng=rng, device=job["device"], **spaces, **shared, **job["bc"])
        return learner, lambda batches: bc.train(n_batches=batches, progress_bar=False)
    reward_net = (
        NatureRewardNet(env, **job["reward"])
        if images
        else BasicRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm, **job["reward"])
    )
    gail = GAIL(venv=env, gen_algo=learner, reward_net=reward_net, allow_variable_horizon=True, **shared, **job["gail"])
    return learner, gail.train


def play(learner: PPO, env_id: str, seed: int) -> float:
    env = gym.make(env_id)
    obs, score, done = env.reset(seed=seed)[0], 0.0, False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(learner.predict(obs, deterministic=True)[0])
        score, done = score + reward, terminated or truncated
    return score


def main(job: dict[str, Any]) -> dict[str, Any]:
    th.set_num_threads(job["threads"])
    with tempfile.TemporaryDirectory() as folder:
        learner, train = make_trainer(job, folder)
        if job["warm_up"]:
            train(job["warm_up"])
        start = time.perf_counter()
        train(job["budget"])
        seconds = time.perf_counter() - start
    return {
        "seconds": seconds,
        "scores": [play(learner, job["env"], seed) for seed in job["evaluation_seeds"]],
        "n_parameters": sum(parameter.numel() for parameter in learner.policy.parameters()),
        "versions": {each.__name__: each.__version__ for each in (imitation, stable_baselines3, th, gym, np, ale_py)},
    }


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
