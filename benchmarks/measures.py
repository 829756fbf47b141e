"""
How well the measures that need no reward rank policies: Spearman's correlation with the true score.

A task's policies are clones of few, some and many demonstrations at three stages of training, and ILCR's from some.
With --atari they are saved models, as they are and with more and more noise in their weights:

    python benchmarks/measures.py
    python benchmarks/measures.py --atari PongNoFrameskip-v4 --models run/model.zip run/clone.zip --held-out game.npz
"""

import argparse
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from measuring import make_parser, record_row
from scipy.stats import spearmanr
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr import ILCR, Demonstrations, ExpertBuffer
from sb3_ilcr.baselines import BC
from sb3_ilcr.benchmark import tasks
from sb3_ilcr.benchmark.data import DEMONSTRATION_SEED
from sb3_ilcr.benchmark.hyperparams import default_policy
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.deployment.verdict import Judge, Row, demonstrator_row
from sb3_ilcr.envs import make_env
from sb3_ilcr.loading import load_model
from sb3_ilcr.recording import record

#: Each task's demonstrator, or None for the bundled one
TASKS = {
    "ilcr/PickAndPlace-v0": tasks.pick_and_place,
    "ilcr/Reacher-v0": tasks.reach,
    "ilcr/TwoWays-v0": tasks.go_round,
    "ilcr/DoorKey-v0": tasks.open_door,
    "ilcr/ClumsyLander-v0": tasks.land_clumsily,
    "MountainCar-v0": None,
}
N_HELD_OUT = 5
CLONING_STAGES = (20, 150, 1_000)
ENV_STEPS = 8_192
NOISES = (0.0, 0.15, 0.3, 0.6, 1.2)


def demonstrations(env_id: str) -> Demonstrations:
    if (demonstrator := TASKS[env_id]) is None:
        return load_bundled(env_id)
    with gym.make(env_id) as env:
        env.action_space.seed(0)
        return record(lambda obs: demonstrator(obs, env), env, n_episodes=30, seed=DEMONSTRATION_SEED, verbose=0)


def trained_policies(demos: Demonstrations, env: VecEnv, judge: Judge) -> Iterator[Row]:
    policy, rows = default_policy(env.observation_space), []
    for n_demos in (2, 6, demos.n_demos):
        clone = BC(policy, env, demos, n_demos=n_demos, pretrain_steps=CLONING_STAGES[-1], seed=n_demos)

        def measure(clone: BC = clone) -> None:
            if clone.n_cloned in CLONING_STAGES:
                rows.append(judge.row(f"BC, {clone.n_demos} demos, {clone.n_cloned} steps", clone))

        clone.on_cloning_step = measure
        clone.learn()
    yield from rows
    model = ILCR(policy, env, demos, n_demos=6, pretrain_steps=CLONING_STAGES[-1], seed=0)
    yield judge.row("ILCR, 6 demos", model.learn(ENV_STEPS))


def noisy_policies(paths: list[str], judge: Judge) -> Iterator[Row]:
    for number, path in enumerate(paths):
        for noise in NOISES:
            model = load_model(path)
            th.manual_seed(0)
            with th.no_grad():
                for weight in (each for each in model.policy.parameters() if each.dim() > 1):
                    weight += noise * weight.std() * th.randn_like(weight)
            yield judge.row(f"Model {number}, noise {noise}", model)


def report(args: argparse.Namespace, env_id: str, demos: Demonstrations, rows: list[Row]) -> None:
    length = np.mean(demonstrator_row(demos).lengths)
    policies: list[dict[str, Any]] = [
        {
            "policy": row.name,
            "score": float(np.mean(row.scores)),
            "state_distance": row.state_distance,
            "action_error": row.action_error,
            "length_gap": float(abs(np.log(np.mean(row.lengths) / length))),
        }
        for row in rows
    ]
    scores, correlations = [each["score"] for each in policies], {}
    for name in ("state_distance", "action_error", "length_gap"):
        values = [-each[name] for each in policies]  # Lower should be better, so 1 is a perfect ranking
        correlations[name] = round(float(spearmanr(values, scores)[0]), 2) if np.ptp(values) * np.ptp(scores) else None
    record_row(
        args, {"env": env_id, "n_policies": len(rows), **correlations}, episodes=args.episodes, policies=policies
    )


def main() -> None:
    parser = make_parser("measures", __doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--atari", metavar="ID", help="rank saved models of this game instead")
    parser.add_argument("--models", nargs="+", metavar="ZIP")
    parser.add_argument("--held-out", metavar="FILE", help="games that the models were not trained on")
    args = parser.parse_args()
    if args.atari:
        demos = Demonstrations.load(args.held_out)
        buffer = ExpertBuffer(demos, make_env(args.atari, 1))
        judge = Judge(args.atari, args.episodes, demonstrated=buffer, tested=buffer)
        return report(args, args.atari, demos, list(noisy_policies(args.models, judge)))
    for env_id in args.tasks:
        env, demos = make_env(env_id, seed=0), demonstrations(env_id)
        demos, held_out = demos.split(N_HELD_OUT)
        buffers = {"demonstrated": ExpertBuffer(demos, env), "tested": ExpertBuffer(held_out, env)}
        judge = Judge(make_env(env_id, args.episodes), args.episodes, **buffers)
        report(args, env_id, demos, list(trained_policies(demos, env, judge)))


if __name__ == "__main__":
    main()
