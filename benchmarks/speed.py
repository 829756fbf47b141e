"""Training speed on Pong, side by side with stock PPO. The contenders take turns, so that a busy spell slows all."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch as th
from measuring import PONG, make_parser, record_row, stock_pong
from stable_baselines3 import PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule

from sb3_ilcr import ILCR
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.envs import make_env

N_ENVS = 8
ZOO_PPO: dict[str, Any] = {
    "n_steps": 128,
    "n_epochs": 4,
    "batch_size": 256,
    "learning_rate": LinearSchedule(2.5e-4, 0, 1),
    "clip_range": LinearSchedule(0.1, 0, 1),
    "vf_coef": 0.5,
    "ent_coef": 0.01,
}


def contenders(device: str) -> dict[str, Callable[[], OnPolicyAlgorithm]]:
    # Pre-training is timed in timings.py. One step of it is enough to have an anchor, which costs a pass.
    ilcr: dict[str, Any] = {"expert_data": load_bundled(PONG, 3), "pretrain_steps": 1, "seed": 0, "device": device}
    return {
        "ppo": lambda: PPO("CnnPolicy", stock_pong(N_ENVS), seed=0, device=device, **ZOO_PPO),
        "ilcr": lambda: ILCR("CnnPolicy", stock_pong(N_ENVS), **ilcr),
        "ilcr-float32": lambda: ILCR("CnnPolicy", stock_pong(N_ENVS), policy_kwargs={"use_bfloat16": False}, **ilcr),
        "ilcr-fast-env": lambda: ILCR("CnnPolicy", make_env(PONG, N_ENVS, 0), **ilcr),
    }


def warm_up(model: OnPolicyAlgorithm) -> float:
    """Train for two rollouts, and return how many observations the second passed with gradients per env step."""
    counts: list[int] = []

    def count(_: th.nn.Module, inputs: tuple[th.Tensor, ...]) -> None:
        counts.append(len(inputs[0]) * th.is_grad_enabled())

    rollout = model.n_steps * N_ENVS
    model.learn(rollout)
    first_layer = next(module for module in model.policy.modules() if isinstance(module, th.nn.Conv2d))
    with first_layer.register_forward_pre_hook(count):
        model.learn(rollout, reset_num_timesteps=False)
    return sum(counts) / rollout


def steps_per_second(model: OnPolicyAlgorithm, steps: int) -> float:
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    if model.device.type == "cuda":
        th.cuda.synchronize()
    return (model.num_timesteps - before) / (time.perf_counter() - start)


def main(args: argparse.Namespace) -> None:
    models = {name: make() for name, make in contenders(args.device).items()}
    samples = {name: warm_up(model) for name, model in models.items()}
    turns = [{name: steps_per_second(model, args.steps) for name, model in models.items()} for _ in range(args.turns)]
    for name in models:
        shown = {
            "name": name,
            "steps_per_second": round(median(turn[name] for turn in turns)),
            "times_ppo": round(median(turn[name] / turn["ppo"] for turn in turns), 2),
            "gradient_samples_per_step": round(samples[name], 2),
        }
        record_row(args, shown, steps=args.steps, turns=[round(turn[name]) for turn in turns])


if __name__ == "__main__":
    parser = make_parser("speed", __doc__)
    parser.add_argument("--steps", type=int, default=4096, help="env steps in each turn")
    parser.add_argument("--turns", type=int, default=3)
    main(parser.parse_args())
