"""
Our BC and GAIL against those of `imitation` 1.0.1, on the same demonstrations. The peer needs a Python of its own:

    python -m venv peer && peer/bin/pip install imitation==1.0.1 "numpy<2" ale-py==0.10.1 "opencv-python-headless<4.11"
"""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from measuring import PONG, make_parser, record_row, stock_atari
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_ilcr import ExpertBuffer
from sb3_ilcr.baselines import BC, GAIL
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import EVALUATION_SEED, N_EPISODES, evaluate
from sb3_ilcr.policies.augmentation import Augmentation

N_ENVS, N_DEMOS = 8, 3
#: The peer's own settings for classic control, from its `scripts/config` and `scripts/ingredients`
PEER_BC = {"batch_size": 32, "l2_weight": 3e-5, "optimizer_kwargs": {"lr": 4e-4}}
PEER_BC_BY_ENV = {"MountainCar-v0": {"l2_weight": 0.0}}
PEER_BC_BATCHES = 4000  # It leaves the number open. This shows it as many samples as our default does.
PEER_GAIL = {
    "ppo": {"n_steps": 2048 // N_ENVS, "batch_size": 64, "n_epochs": 10, "learning_rate": 3e-4, "ent_coef": 0.0},
    "gail": {"demo_batch_size": 1024, "n_disc_updates_per_round": 4, "gen_replay_buffer_capacity": 2048},
    "reward": {},
}
#: Equal settings. Our GAIL trains its discriminator with each of PPO's minibatches, so the peer's does as often.
PPO_SETTINGS = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
ROLLOUT, EXPERT_BATCH = PPO_SETTINGS["n_steps"] * N_ENVS, 64
EQUAL_GAIL = {
    "ppo": PPO_SETTINGS,
    "gail": {
        "demo_batch_size": EXPERT_BATCH,
        "n_disc_updates_per_round": PPO_SETTINGS["n_epochs"] * ROLLOUT // PPO_SETTINGS["batch_size"],
    },
    "reward": {"hid_sizes": [128, 128]},
}
#: The timed gradient steps (BC) or env steps (GAIL)
BUDGETS = {"CartPole-v1": {"bc": 2000, "gail": 16 * ROLLOUT}, PONG: {"bc": 200, "gail": 3 * ROLLOUT}}


def export(env_id: str, folder: Path) -> str:
    """Write the bundled demonstrations as the transitions that the peer takes."""
    env = make_env(env_id, 1)
    expert = ExpertBuffer("bundled", VecTransposeImage(env) if env_id == PONG else env, N_DEMOS)
    steps, path = expert.transition_indices, folder / f"{env_id}.npz"
    next_obs, dones = expert.transitions(steps)
    np.savez(path, obs=expert.observations(steps), acts=expert.actions[steps], next_obs=next_obs, dones=dones)
    return str(path)


def run_peer(args: argparse.Namespace, **job: Any) -> dict[str, Any]:
    defaults = {"n_envs": N_ENVS, "device": args.device, "threads": th.get_num_threads(), "seed": 0, "warm_up": 0}
    script = Path(__file__).with_name("imitation_side.py")
    command = [args.peer_python, script, json.dumps(defaults | {"evaluation_seeds": []} | job)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"The peer failed:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def compare_scores(args: argparse.Namespace, folder: Path) -> None:
    """Each library with its own settings and the same env steps. They run side by side, with a thread each."""

    def show(name: str, env_id: str, seed: int, seconds: float, scores: list[float], **details: Any) -> None:
        shown = {"part": "scores", "name": name, "env": env_id, "seed": seed, "score": round(np.mean(scores), 1)}
        steps = args.steps * ("gail" in name)
        record_row(args, shown | {"seconds": round(seconds, 1)}, scores=scores, env_steps=steps, **details)

    def theirs() -> None:
        for seed, env_id in itertools.product(args.seeds, args.envs):
            games = list(range(EVALUATION_SEED, EVALUATION_SEED + N_EPISODES))
            job = {"env": env_id, "seed": seed, "data": data[env_id], "evaluation_seeds": games}
            bc = PEER_BC | PEER_BC_BY_ENV.get(env_id, {})
            show("imitation bc", env_id, seed, **run_peer(args, algo="bc", bc=bc, budget=PEER_BC_BATCHES, **job))
            show("imitation gail", env_id, seed, **run_peer(args, algo="gail", budget=args.steps, **PEER_GAIL, **job))

    th.set_num_threads(1)
    data = {env_id: export(env_id, folder) for env_id in args.envs}
    ours = {"bc": (BC, {}), "gail": (GAIL, {}), "gail without pre-training": (GAIL, {"pretrain_steps": 0})}
    with ThreadPoolExecutor(1) as pool:
        peer = pool.submit(theirs)
        for seed, env_id, (name, (algo, kwargs)) in itertools.product(args.seeds, args.envs, ours.items()):
            env = make_env(env_id, N_ENVS, seed)
            model = algo("MlpPolicy", env, "bundled", n_demos=N_DEMOS, seed=seed, device=args.device, **kwargs)
            start = time.perf_counter()
            model.learn(args.steps)
            show(name, env_id, seed, time.perf_counter() - start, evaluate(model, env_id))
        peer.result()


def compare_speed(args: argparse.Namespace, folder: Path) -> None:
    """The same networks, batch sizes, epochs and steps, each after a warm-up, with no augmentation or penalty."""
    for env_id, budgets in BUDGETS.items():
        images, data = env_id == PONG, export(env_id, folder)
        network: dict[str, Any] = {"features_extractor_class": NatureCNN} if images else {"activation_fn": th.nn.Tanh}
        network["net_arch"] = [] if images else [64, 64]
        for name, budget in budgets.items():
            env = stock_atari(env_id, N_ENVS) if images else make_env(env_id, N_ENVS, 0)
            given = ("CnnPolicy" if images else "MlpPolicy", env, "bundled")
            shared = {"n_demos": N_DEMOS, "policy_kwargs": network, "seed": 0, "device": args.device}
            shared |= dict.fromkeys([*Augmentation._fields, "prior_coef", "sparsity_coef"], 0)
            if name == "bc":
                warm_up, settings = 10, {"bc": {"batch_size": EXPERT_BATCH}}
                model = BC(*given, batch_size=EXPERT_BATCH, pretrain_steps=warm_up, **shared).learn()
                model.pretrain_steps = budget
            else:
                warm_up, settings = ROLLOUT, EQUAL_GAIL
                plain = {"expert_batch_size": EXPERT_BATCH, "pretrain_steps": 0, "smoothness_coef": 0, "bc_coef": 0}
                model = GAIL(*given, **plain, **PPO_SETTINGS, **shared)
                model.learn(warm_up)
            start = time.perf_counter()
            model.learn(budget, reset_num_timesteps=False)
            seconds = time.perf_counter() - start
            job = {"env": env_id, "data": data, "net_arch": network["net_arch"], "warm_up": warm_up, "budget": budget}
            peer = run_peer(args, algo=name, **job, **settings)
            shown = {"part": "speed", "name": name, "env": env_id, "budget": budget, "seconds": round(seconds, 2)}
            shown |= {"peer_seconds": round(peer["seconds"], 2), "times_as_fast": round(peer["seconds"] / seconds, 2)}
            n_parameters = [sum(each.numel() for each in model.policy.parameters()), peer["n_parameters"]]
            record_row(args, shown, settings=settings, n_parameters=n_parameters, peer_versions=peer["versions"])


if __name__ == "__main__":
    parts = {"speed": compare_speed, "scores": compare_scores}
    parser = make_parser("imitation", __doc__)
    parser.add_argument("--peer-python", required=True, help="the Python that has imitation")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--envs", nargs="+", default=["CartPole-v1", "MountainCar-v0"], help="the tasks to score on")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--steps", type=int, default=102_400, help="GAIL's env steps in the scored runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for part in [part for part in parts if part in arguments.parts]:
            parts[part](arguments, Path(directory))
