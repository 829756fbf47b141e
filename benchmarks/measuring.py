"""What the measuring scripts share: their flags, and rows that say where they were measured."""

import argparse
import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_ilcr.benchmark.machine import current_commit, describe_machine
from sb3_ilcr.benchmark.rows import append_line
from sb3_ilcr.envs import FRAME_STACK, STICKY_ACTIONS

PONG = "PongNoFrameskip-v4"


def stock_atari(env_id: str, n_envs: int) -> VecEnv:
    """A game under SB3's own wrappers, which the peers use too."""
    env = make_atari_env(env_id, n_envs, 0, env_kwargs={"repeat_action_probability": STICKY_ACTIONS})
    return VecFrameStack(env, FRAME_STACK)


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / f"{name}.jsonl")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--commit", help="the commit to record (default: asked of git)")
    parser.set_defaults(format=f"sb3-ilcr-{name}")
    return parser


def record_row(args: argparse.Namespace, shown: dict[str, Any], **details: Any) -> None:
    """Print a measurement, and add it to the results with its details."""
    print(json.dumps(shown), flush=True)
    origin = describe_machine(get_device(args.device)) | {"commit": args.commit or current_commit()}
    finished = datetime.now(timezone.utc).isoformat(timespec="seconds")
    append_line(args.out, {"format": args.format, "version": 1, **shown, **origin, **details, "finished": finished})
