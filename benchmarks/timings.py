"""The time that everyday operations take on small and large inputs, and memory over an Atari run. Needs a Unix."""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from measuring import PONG, make_parser, record_row

from sb3_ilcr import ILCR, Demonstrations, ExpertBuffer
from sb3_ilcr.benchmark.rows import FORMAT, VERSION, append_line
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.envs import make_env
from sb3_ilcr.recording import record

PRETRAIN_STEPS = 200


def measure(args: argparse.Namespace, operation: str, size: str, call: Callable[[], Any]) -> Any:
    """Record the median time of ``call``, which is repeated for half a second, and return its result."""
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    record_row(
        args, {"operation": operation, "input": size, "seconds": float(f"{median(times):.3g}")}, calls=len(times)
    )
    return result


def time_data(args: argparse.Namespace, folder: Path, env_id: str, n_demos: int) -> Path:
    demos = measure(args, "replay bundled", f"{env_id}, {n_demos} demos", partial(load_bundled, env_id, n_demos))
    size, path = f"{env_id}, {len(demos)} steps", folder / f"{env_id}-{n_demos}.npz"
    measure(args, "save demonstrations", size, partial(demos.save, path))
    measure(args, "load demonstrations", size, partial(Demonstrations.load, path))
    measure(args, "convert for the env", size, partial(ExpertBuffer, demos, make_env(env_id, 1)))
    return path


def time_model(args: argparse.Namespace, folder: Path, env_id: str, policy: str, paths: dict[int, Path]) -> None:
    env = make_env(env_id, 1)
    ILCR(policy, env, device=args.device)  # A process's first model also imports much of PyTorch
    for n_demos, path in paths.items():
        demos = Demonstrations.load(path)
        make = partial(ILCR, policy, env, demos, pretrain_steps=PRETRAIN_STEPS, seed=0, device=args.device)
        size = f"{env_id}, {n_demos} demos"
        model = measure(args, f"construct and pre-train for {PRETRAIN_STEPS} steps", size, lambda m=make: m().learn(0))
    expert = ExpertBuffer(demos, model.env)
    for batch in (1, 1024):
        obs = expert.observations(np.arange(batch) % len(expert))
        measure(args, "predict", f"{env_id}, batch of {batch}", partial(model.predict, obs, deterministic=True))
        measure(args, "energy", f"{env_id}, batch of {batch}", partial(model.energy, obs))
    measure(args, "save model", env_id, partial(model.save, folder / "model.zip"))
    measure(args, "load model", env_id, partial(ILCR.load, folder / "model.zip", device=args.device))
    for n_episodes in (1, 3 if env_id == PONG else 100):
        play = partial(record, model, env, n_episodes=n_episodes, verbose=0)
        start = time.perf_counter()
        size = f"{env_id}, {len(play())} steps"
        record_row(args, {"operation": "record", "input": size, "seconds": round(time.perf_counter() - start, 4)})


def time_commands(args: argparse.Namespace, folder: Path) -> None:
    def command(*words: Any) -> Callable[[], Any]:
        return partial(subprocess.check_output, [sys.executable, "-m", "sb3_ilcr", *words])

    measure(args, "sb3-ilcr --help", "", command("--help"))
    rng = np.random.default_rng(0)
    for shape in ((2, 1, 1, 3), (6, 4, 3, 20)):
        path = folder / f"made-up-{np.prod(shape)}.jsonl"
        for number, (algo, env, n_demos, seed) in enumerate(np.ndindex(shape)):
            settings = {"name": f"algo{algo}", "env": f"Env{env}", "n_demos": n_demos + 1, "seed": seed, "data": ""}
            row = {"format": FORMAT, "version": VERSION, "id": number, "settings": settings, "finished": ""}
            row |= {"scores": rng.random(24).tolist(), "curve": [[step, rng.random(), 1] for step in range(25)]}
            append_line(path, row | {"reference": {"random": 0, "expert": 1}})
        measure(args, "sb3-ilcr report", f"{np.prod(shape)} runs", command("report", path, "--out", folder / "report"))


def watch_memory(args: argparse.Namespace) -> None:
    """Record this process's peak memory after each tenth of a run, and at the end that of each env worker."""
    model = ILCR("CnnPolicy", make_env(PONG), "bundled", n_demos=args.demos, pretrain_steps=20, device=args.device)
    peaks = {}
    for tenth in range(11):
        model.learn(max(0, args.steps * tenth // 10 - model.num_timesteps), reset_num_timesteps=False)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peaks[model.num_timesteps] = round(peak * (1 if sys.platform == "darwin" else 1024) / 1e6)
    # getrusage would charge a worker with its parent's memory at the moment when it was started.
    commands = [["ps", "-o", "rss=", "-p", str(each.pid)] for each in multiprocessing.active_children()]
    workers = [round(int(subprocess.check_output(each)) * 1024 / 1e6) for each in commands]
    shown = {"operation": "train", "input": f"{PONG}, {args.demos} demos", "peak_megabytes_by_step": peaks}
    record_row(args, shown | {"worker_megabytes": workers})


def main(args: argparse.Namespace) -> None:
    if "memory" in args.parts:
        # First and in a fresh process, so that the peak is its own
        process = multiprocessing.get_context("spawn").Process(target=watch_memory, args=(args,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
    with tempfile.TemporaryDirectory() as name:
        if "operations" in args.parts:
            for env_id, policy, most in (
                ("CartPole-v1", "MlpPolicy", min(args.demos, 10)),
                (PONG, "CnnPolicy", args.demos),
            ):
                paths = {n_demos: time_data(args, Path(name), env_id, n_demos) for n_demos in sorted({1, most})}
                time_model(args, Path(name), env_id, policy, paths)
        if "commands" in args.parts:
            time_commands(args, Path(name))


if __name__ == "__main__":
    parser = make_parser("timings", __doc__)
    parts = ["memory", "operations", "commands"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--demos", type=int, default=20, help="Pong games in the large input")
    parser.add_argument("--steps", type=int, default=30_000, help="env steps of the run whose memory is watched")
    main(parser.parse_args())
