"""One recording, written in each supported format. A recording is a list of dicts with T+1 observations."""

import csv
import json
import pickle
import sys
import types
import warnings
from dataclasses import make_dataclass
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_ilcr import Demonstrations
from sb3_ilcr.common.observations import parts, whole


class RandomEnv(gym.Env):
    """Gives random members of its space, in episodes of one to six steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.log = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._left = self.np_random.integers(1, 7)
        self.log.append({"obs": [self.observation_space.sample()], "actions": [], "rewards": []})
        return self.log[-1]["obs"][0], {}

    def step(self, action):
        self._left -= 1
        episode, reward = self.log[-1], float(self.np_random.integers(5))
        episode["terminated"] = terminated = bool(self._left == 0 and self.np_random.integers(2))
        for name, value in (("obs", self.observation_space.sample()), ("actions", action), ("rewards", reward)):
            episode[name].append(value)
        return episode["obs"][-1], reward, terminated, bool(self._left == 0 and not terminated), {}

    def recording(self):
        """The finished episodes."""
        episodes = []
        for episode in self.log[:-1]:
            obs = whole({key: np.array([parts(o)[key] for o in episode["obs"]]) for key in parts(episode["obs"][0])})
            last = np.arange(len(episode["actions"])) == len(episode["actions"]) - 1
            flags = {"terminations": last & episode["terminated"], "truncations": last & (not episode["terminated"])}
            steps = {name: np.array(episode[name]) for name in ("actions", "rewards")}
            episodes.append({"obs": obs, **steps, **flags})
        return episodes


def play(env, n_episodes, seed):
    env.action_space.seed(seed)
    env.reset(seed=seed)
    while len(env.log) <= n_episodes:
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    return env.recording()


def take(obs, rows):
    return whole({key: part[rows] for key, part in parts(obs).items()})


def flat(episodes, rows=slice(-1)):
    data = {name: np.concatenate([e[name] for e in episodes]) for name in episodes[0] if name != "obs"}
    keys = parts(episodes[0]["obs"])
    return {"obs": whole({k: np.concatenate([parts(e["obs"])[k][rows] for e in episodes]) for k in keys}), **data}


def slashed(data):
    obs = {f"obs/{key}" if key else "obs": part for key, part in parts(data["obs"]).items()}
    return {name: values for name, values in data.items() if name != "obs"} | obs


def savez(path, data):
    np.savez(path, **slashed(data))
    return path


def dicts(episodes, env, folder):
    return episodes


def python_lists(episodes, env, folder):
    def steps(obs):
        return [
            whole({k: p[t].tolist() for k, p in parts(obs).items()})
            for t in range(len(next(iter(parts(obs).values()))))
        ]

    return [{name: steps(values) for name, values in episode.items()} for episode in episodes]


def mixed_finals(episodes, env, folder):
    return [{**e, "obs": take(e["obs"], slice(-1))} if n % 2 else e for n, e in enumerate(episodes)]


def flat_with_finals(episodes, env, folder):
    return savez(folder / "flat.npz", flat(episodes, slice(None)))


def dones(episodes, env, folder):
    data = flat(episodes)
    done = data["terminations"] | data["truncations"]
    return {"observations": data["obs"], "acts": data["actions"].astype(float), "rews": data["rewards"], "dones": done}


def sb2(episodes, env, folder):
    data = flat(episodes)
    starts = np.roll(data.pop("terminations") | data.pop("truncations"), 1)
    data["actions"] = data["actions"].reshape(len(starts), -1)
    returns = [episode["rewards"].sum() for episode in episodes]
    return savez(folder / "sb2.npz", {**data, "episode_starts": starts, "episode_returns": returns})


def episode_files(episodes, env, folder):
    for number, episode in enumerate(episodes, start=9):
        savez(folder / f"episode_{number}.npz", episode)
    (folder / "notes.txt").write_text("played on Sunday")
    (folder / "._episode_9.npz").write_text("left by macOS")
    return folder


def native(episodes, env, folder):
    Demonstrations.load(episodes).save(folder / "native")
    return folder / "native"


def imitation_npz(episodes, env, folder):
    data = flat(episodes, slice(None))
    indices = np.cumsum([len(episode["actions"]) for episode in episodes])[:-1]
    extra = {
        "indices": indices,
        "terminal": np.ones(len(episodes), bool),
        "infos": np.array([{}] * len(data["actions"])),
    }
    return savez(folder / "legacy.npz", {"obs": data["obs"], "acts": data["actions"], "rews": data["rewards"], **extra})


def imitation_pickle(episodes, env, folder, protocol=4, fields=("obs", "acts", "infos", "rews", "terminal")):
    # imitation cannot be installed beside current SB3, so classes with its names and fields stand in.
    module = types.ModuleType("imitation.data.types")
    module.TrajectoryWithRew = make_dataclass("TrajectoryWithRew", fields, frozen=True)
    module.DictObs = make_dataclass("DictObs", ["_d"], frozen=True)
    module.TrajectoryWithRew.__module__ = module.DictObs.__module__ = module.__name__
    trajectories = []
    for episode in episodes:
        obs = module.DictObs(episode["obs"]) if isinstance(episode["obs"], dict) else episode["obs"]
        infos = np.array([{"speed": np.float32(1)}] * len(episode["actions"]))
        values = (obs, episode["actions"], infos, episode["rewards"], True)
        trajectories.append(module.TrajectoryWithRew(*values[: len(fields)]))
    with mock.patch.dict(sys.modules, {"imitation": module, module.__name__: module}):
        (folder / "rollouts.pkl").write_bytes(pickle.dumps(trajectories, protocol))
    return folder / "rollouts.pkl"


def imitation_folder(episodes, env, folder):
    pa = pytest.importorskip("pyarrow")
    folder = folder / "dagger-demo.npz"
    folder.mkdir()
    names = [f"data-{number:05}-of-00002.arrow" for number in range(2)]
    columns = {"obs": "obs", "acts": "actions", "rews": "rewards"}
    rows = [{column: e[name].tolist() for column, name in columns.items()} for e in episodes]
    table = pa.Table.from_pylist([{**row, "terminal": True, "infos": ['{"py/object": "x"}']} for row in rows])
    for name, shard in zip(names, (table[:1], table[1:]), strict=True):
        with pa.ipc.new_stream(str(folder / name), table.schema) as writer:
            writer.write_table(shard)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (folder / "dataset_info.json").write_text("{}")
    return folder


def minari_dataset(episodes, env, folder, data_format="hdf5"):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    buffers = [EpisodeBuffer(observations=e["obs"], **{k: v for k, v in e.items() if k != "obs"}) for e in episodes]
    described = (
        {"env": env} if env.spec else {name: getattr(env, name) for name in ("observation_space", "action_space")}
    )
    with mock.patch.dict("os.environ", MINARI_DATASETS_PATH=str(folder)), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return minari.create_dataset_from_buffers("test/expert-v0", buffers, data_format=data_format, **described)


def minari_arrow(episodes, env, folder):
    return minari_dataset(episodes, env, folder, "arrow").storage.data_path.parent


def minari_parquet(episodes, env, folder):
    return minari_dataset(episodes, env, folder, "parquet").storage.data_path


def d4rl(episodes, env, folder):
    data = flat(episodes)
    data["terminals"], data["timeouts"] = data.pop("terminations")[:, None], data.pop("truncations")
    with pytest.importorskip("h5py").File(folder / "d4rl.hdf5", "w") as file:
        for name, values in slashed(data).items():
            file[name.replace("obs", "observations")] = values
        file["metadata/algorithm"] = "SAC"
    return folder / "d4rl.hdf5"


def robomimic(episodes, env, folder):
    with pytest.importorskip("h5py").File(folder / "robomimic.hdf5", "w") as file:
        for number, episode in enumerate(episodes, start=9):
            group = file.create_group(f"data/demo_{number}")
            group["actions"], group["rewards"] = episode["actions"], episode["rewards"]
            group["dones"] = group["states"] = np.ones(len(episode["actions"]))
            for key, part in parts(episode["obs"]).items():
                group[f"obs/{key or 'flat'}"], group[f"next_obs/{key or 'flat'}"] = part[:-1], part[1:]
        file["mask/train"] = [b"demo_9"]
    return folder / "robomimic.hdf5"


def replay_buffer(episodes, env, folder):
    kind = DictReplayBuffer if isinstance(env.observation_space, spaces.Dict) else ReplayBuffer
    buffer = kind(sum(len(e["actions"]) for e in episodes), env.observation_space, env.action_space, "cpu")
    for e in episodes[-1:] + episodes:  # Goes round the ring
        actions, space = e["actions"], env.action_space
        if isinstance(space, spaces.Box):
            actions = 2 * (actions - space.low) / (space.high - space.low) - 1
        for t, truncated in enumerate(e["truncations"]):
            step = take(e["obs"], [t]), take(e["obs"], [t + 1]), actions[[t]], e["rewards"][t]
            buffer.add(*step, truncated or e["terminations"][t], [{"TimeLimit.truncated": truncated}])
    return buffer


def table(episodes, env, folder, delimiter=",", decimal="."):
    rows = []
    for number, episode in enumerate(episodes):
        columns = {f"obs.{key}" if key else "obs": part for key, part in parts(episode["obs"]).items()}
        columns |= {name: values for name, values in episode.items() if name != "obs"}
        for t in range(len(episode["actions"]) + 1):
            row = {"episode": number, "step": t}
            for name, values in columns.items():
                cells = np.ravel(values[t : t + 1]).tolist()
                for i, cell in enumerate(cells):
                    row[f"{name}_{i}" if values.ndim > 1 else name] = str(cell).replace(".", decimal)
            rows.append(row)
    with (folder / "table.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return folder / "table.csv"


def spreadsheet(episodes, env, folder):
    return table(episodes, env, folder, ";", ",")
