"""
Training speed, side by side with stock PPO under RL Zoo's settings. They take turns, so that a busy spell slows all.

For one core, run it as `OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/speed.py`.
"""

import argparse
import time
from importlib.resources import files
from statistics import geometric_mean, median
from typing import Any

import torch as th
import yaml
from measuring import make_parser, record_row, stock_atari
from stable_baselines3 import PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ilcr import ILCR
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.envs import is_atari, make_env

GAMES = ["Pong", "Breakout", "SpaceInvaders", "MsPacman", "Seaquest", "FishingDerby", "Skiing"]
#: The zoo's settings that decide how much work a step is
WORK = ("n_steps", "batch_size", "n_epochs")


def contenders(env_id: str, device: str) -> dict[str, OnPolicyAlgorithm]:
    atari = is_atari(env_id)
    zoo = yaml.safe_load((files("rl_zoo3") / "hyperparams" / "ppo.yml").read_text())["atari" if atari else env_id]
    stock = stock_atari(env_id, zoo["n_envs"]) if atari else make_env(env_id, zoo["n_envs"], 0)
    shared: dict[str, Any] = {"seed": 0, "device": device}
    return {
        "ppo": PPO(zoo["policy"], stock, **{name: zoo[name] for name in WORK if name in zoo}, **shared),
        # Pre-training is timed in timings.py. One step of it is enough to have an anchor, which costs a pass.
        "ilcr": ILCR(zoo["policy"], make_env(env_id, seed=0), load_bundled(env_id, 1), pretrain_steps=1, **shared),
    }


def steps_per_second(model: OnPolicyAlgorithm, steps: int) -> float:
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    if model.device.type == "cuda":
        th.cuda.synchronize()
    return (model.num_timesteps - before) / (time.perf_counter() - start)


def compare(args: argparse.Namespace, env_id: str) -> float:
    """Record both speeds on one env, and return their ratio."""
    models = contenders(env_id, args.device)
    steps = args.steps or (2048 if is_atari(env_id) else 8192)
    for model in models.values():
        model.learn(1)
    turns = [{name: steps_per_second(model, steps) for name, model in models.items()} for _ in range(args.turns)]
    for model in models.values():
        model.env.close()
    ratio = median(turn["ilcr"] / turn["ppo"] for turn in turns)
    shown = {"env": env_id, **{name: round(median(turn[name] for turn in turns)) for name in models}}
    details = [{name: round(speed) for name, speed in turn.items()} for turn in turns]
    record_row(args, shown | {"times_ppo": round(ratio, 2)}, steps=steps, turns=details)
    return ratio


if __name__ == "__main__":
    parser = make_parser("speed", __doc__)
    parser.add_argument("--envs", nargs="+", default=[f"{game}NoFrameskip-v4" for game in GAMES])
    parser.add_argument("--steps", type=int, help="env steps in each turn (default: 2,048 on Atari, else 8,192)")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    print(f"Geometric mean: {geometric_mean([compare(arguments, env_id) for env_id in arguments.envs]):.2f}")
