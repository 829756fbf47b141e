"""
The package's own demonstrations, stored as action tapes and replayed on load.

A tape is a file of JSON lines. The first names the env and credits the expert. Each other line is one game:

- ``seed``, and ``actions`` as one digit per step;
- ``score`` and, for Atari, ``ram_crc32`` over the RAM after every step. Pixels are not checked, since resizing varies
  between versions of OpenCV;
- ``states``, for a task so unstable that the last bit of a cosine can topple a replay: the env's state at some steps.
"""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper

from sb3_ilcr.common.checks import check_count
from sb3_ilcr.demos.demonstrations import Demonstrations
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import End, Episode, Game
from sb3_ilcr.demos.live_env import describe_env
from sb3_ilcr.envs import is_atari

TAPES = Path(__file__).with_name("tapes")
_OWN_DATA = "Pass demonstrations of your own as expert_data, or record some with `sb3-ilcr record`."


def bundled_scores(env_id: str) -> list[float]:
    """The scores of all the bundled demonstrations of an env, read without replaying them."""
    return [game["score"] for game in read_tape(env_id)[1]]


def load_bundled(env_id: str, n_demos: int | None = None, skip: int = 0) -> Demonstrations:
    """
    Replay the bundled demonstrations of an env. An Atari game is one demonstration, and each life an episode.

    :param env_id: A Gymnasium id. Any id of an Atari game gets that game's demonstrations.
    :param n_demos: How many to replay; by default all
    :param skip: How many to pass over first, such as those that a model trains on
    """
    header, games = read_tape(env_id)
    if n_demos is not None:
        check_count("n_demos", n_demos)
    if check_count("skip", skip, low=0) + (n_demos or 1) > len(games):
        asked = f"n_demos={n_demos}" + (f" after the first {skip}" if skip else "")
        raise ValueError(f"{asked}, but only {len(games)} demonstrations of {env_id} are bundled. {_OWN_DATA}")
    # load() moves the frames into one array, which ExpertBuffer then shares.
    return Demonstrations.load(Demonstrations(_replay(header, game) for game in games[skip:][:n_demos]))


def read_tape(env_id: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """An env's tape as its header and its games."""
    # Atari tapes are named after the game, and the others after the one id whose physics they replay in.
    tapes = {path.stem: path for path in sorted(TAPES.glob("*.jsonl"))}
    path = tapes.get(env_id) or tapes.get(str(EnvInfo(env_id).task))
    if path is None:
        raise ValueError(f"No demonstrations of {env_id} are bundled, only of {', '.join(tapes)}. {_OWN_DATA}")
    header, *games = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return header, games


def _replay(header: dict[str, Any], tape: dict[str, Any]) -> Game:
    atari = is_atari(header["env_id"])
    env = gym.make(header["env_id"], **header["env_kwargs"])
    if atari:
        env = AtariWrapper(env, clip_reward=False)
    core: Any = env.unwrapped
    source = f"bundled {header['env_id']}, seed {tape['seed']}"
    actions = np.array([int(digit, 36) for digit in tape["actions"]])
    states = tape.get("states", {})
    episodes: list[Episode] = []
    ram, start = 0, 0
    with env:
        info = describe_env(env)
        frames, rewards = [env.reset(seed=tape["seed"])[0]], []
        for step, action in enumerate(actions):
            if str(step) in states:
                core.state = np.array(states[str(step)])
            frame, reward, terminated, truncated, _ = env.step(action)
            frames.append(frame)
            rewards.append(reward)
            if atari:
                ram = zlib.crc32(core.ale.getRAM(), ram)
            if terminated or truncated:
                end: End = "terminated" if terminated else "truncated"
                episodes.append(Episode(np.array(frames), actions[start : step + 1], np.array(rewards), end, source))
                frames, rewards, start = [env.reset()[0]], [], step + 1

    score = sum(episode.total_reward or 0 for episode in episodes)
    same_course = start == len(actions) and (ram == tape["ram_crc32"] if atari else len(episodes) == 1)
    if not (same_course and math.isclose(score, tape["score"], rel_tol=0.005)):
        raise ValueError(
            f"{source}: the replay took another course than the recording (score {score:g}, recorded "
            f"{tape['score']:g}), so this version or build of the env differs from {header['recorded_with']}. "
            f"{_OWN_DATA}"
        )
    return Game(episodes, env=info)
