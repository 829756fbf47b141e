"""Every layout, in every container that can hold it, gives the episodes that were recorded."""

import bz2
import gzip
import json
import pickle
import tempfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch as th
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from sb3_ilcr import Demonstrations

Step = namedtuple("Step", "state action next_state reward done")
STEP_KEYS = ("obs", "action", "reward")


def record(lengths, obs_size, action_shape, seed):
    rng = np.random.default_rng(seed)
    return [
        {
            "obs": rng.normal(size=(n, obs_size)).astype(np.float32).astype(float),
            "action": rng.integers(-99, 99, (n, *action_shape)) / 16 if action_shape else rng.integers(4, size=n),
            "reward": rng.integers(9, size=n) / 2,
        }
        for n in lengths
    ]


def joined(episodes):
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in STEP_KEYS}


def ids(episodes):
    return np.repeat(np.arange(len(episodes)), [len(episode["obs"]) for episode in episodes])


def following(episodes):
    return np.concatenate([np.vstack([e["obs"][1:], e["obs"][-1] + 50]) for e in episodes])


def flags(episodes):
    return joined(episodes) | {"done": np.diff(ids(episodes), append=-1) != 0}


def starts(episodes):
    return joined(episodes) | {"episode_starts": np.diff(ids(episodes), prepend=-1) != 0}


def numbers(episodes):
    return joined(episodes) | {"episode": ids(episodes)}


def step_counts(episodes):
    return joined(episodes) | {"step": np.concatenate([np.arange(len(e["obs"])) for e in episodes])}


def shuffled(episodes):
    order = np.random.default_rng(0).permutation(len(ids(episodes)))
    return {key: values[order] for key, values in (numbers(episodes) | step_counts(episodes)).items()}


def jumps(episodes):
    return joined(episodes) | {"next_obs": following(episodes)}


def lengths(episodes):
    return joined(episodes) | {"lengths": np.bincount(ids(episodes))}


def padded(episodes):
    def pad(values):
        return np.concatenate([values, np.zeros((8 - len(values), *values.shape[1:]), values.dtype)])

    return {key: np.stack([pad(e[key]) for e in episodes]) for key in STEP_KEYS} | {
        "lengths": lengths(episodes)["lengths"]
    }


def dict_of_episodes(episodes):
    return {key: [episode[key] for episode in episodes] for key in STEP_KEYS}


def list_of_episodes(episodes):
    return [{key: episode[key] for key in STEP_KEYS} for episode in episodes]


def groups(episodes):
    return {f"traj_{number}": episode for number, episode in enumerate(list_of_episodes(episodes), start=9)}


def episode_tuples(episodes):
    return [tuple(episode[key] for key in STEP_KEYS) for episode in episodes]


def step_dicts(episodes):
    data = flags(episodes)
    return [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]


def step_tuples(episodes):
    data = flags(episodes)
    return list(zip(data["obs"], data["action"], data["reward"], following(episodes), data["done"], strict=True))


def named_tuples(episodes):
    return [Step(s, a, after, r, done) for s, a, r, after, done in step_tuples(episodes)]


def lists_of_steps(episodes):
    return {"env": "Line-v0", "state_dim": 3, "episodes": [step_dicts([episode]) for episode in episodes]}


def tuple_of_arrays(episodes):
    return tuple(flags(episodes).values())


def convert(data, function):
    if isinstance(data, dict):
        return {key: convert(value, function) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return getattr(data, "_make", type(data))(convert(value, function) for value in data)
    return function(data) if isinstance(data, np.ndarray | np.generic) else data


def paths(data, prefix=""):
    if not isinstance(data, dict):
        return {prefix[1:]: data}
    return {path: leaf for key, value in data.items() for path, leaf in paths(value, f"{prefix}/{key}").items()}


def objects(items):
    return np.fromiter(items, object, len(items)) if isinstance(items, list) else items


def wide(data):
    columns = {}
    for key, values in data.items():
        columns |= {f"{key}_{n}": c for n, c in enumerate(values.T)} if values.ndim > 1 else {key: values}
    return pd.DataFrame(columns)


def cells(data):
    return pd.DataFrame(data if isinstance(data, list) else {key: list(values) for key, values in data.items()})


def write_hdf5(data, path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(paths(data))


def write_npy(data, path):
    box = np.empty((), object)
    box[()] = data
    np.save(path, objects(data) if isinstance(data, list) else box)


def write_parquet(data, path):
    pytest.importorskip("pyarrow")
    cells(convert(data, lambda array: array.tolist())).to_parquet(path)


def write_xlsx(data, path):
    pytest.importorskip("openpyxl")
    wide(data).to_excel(path)


def as_json(data):
    return json.dumps(convert(data, lambda array: array.tolist()))


def write_lines(data, path):
    path.write_text("\r\n".join(map(as_json, data if isinstance(data, list) else cells(data).to_dict("records"))))


COLUMNS = [flags, starts, numbers, step_counts, shuffled, jumps]
ARRAYS = [*COLUMNS, lengths, padded, groups]
NAMED = [*ARRAYS, dict_of_episodes, list_of_episodes, step_dicts, lists_of_steps]
ALL = [*NAMED, episode_tuples, step_tuples, named_tuples, tuple_of_arrays]
CONTAINERS = {
    "memory": (ALL, lambda data, path: data),
    "a.pkl": (ALL, lambda data, path: path.write_bytes(pickle.dumps(data, 5))),
    "old.pkl": (ALL, lambda data, path: path.write_bytes(pickle.dumps(data, 0))),
    "a.pkl.gz": (ALL, lambda data, path: path.write_bytes(gzip.compress(pickle.dumps(data, 2)))),
    "tensors.pkl": (ARRAYS, lambda data, path: path.write_bytes(pickle.dumps(convert(data, th.as_tensor)))),
    "a.npy": (ALL, write_npy),
    "a.pt": (ALL, lambda data, path: th.save(convert(data, th.as_tensor), path)),
    "old.pth": (ALL, lambda data, path: th.save(data, path, _use_new_zipfile_serialization=False)),
    "a.json": ([*NAMED, step_tuples], lambda data, path: path.write_text(as_json(data))),
    "a.json.bz2": (COLUMNS, lambda data, path: path.write_bytes(bz2.compress(as_json(data).encode()))),
    "a.jsonl": ([*COLUMNS, list_of_episodes, step_dicts], write_lines),
    "a.npz": ([*ARRAYS, dict_of_episodes], lambda data, path: np.savez(path, **convert_lists(paths(data)))),
    "a.h5": (ARRAYS, write_hdf5),
    "a.parquet": ([*COLUMNS, padded, dict_of_episodes, step_dicts], write_parquet),
    "wide frame": (COLUMNS, lambda data, path: wide(data)),
    "frame of cells": ([*COLUMNS, dict_of_episodes], lambda data, path: cells(data)),
    "a.csv.gz": (COLUMNS, lambda data, path: wide(data).to_csv(path)),
    "german.csv": (COLUMNS, lambda data, path: wide(data).to_csv(path, sep=";", decimal=",", index=False)),
    "cells.csv": (COLUMNS, lambda data, path: cells(convert(data, lambda array: array.tolist())).to_csv(path)),
    "a.xlsx": (COLUMNS, write_xlsx),
}


def convert_lists(data):
    return {key: objects(value) for key, value in data.items()}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("container", CONTAINERS)
@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@example(episode_lengths=[4, 4, 4], obs_size=4, action_shape=(), seed=0)
@example(episode_lengths=[3, 3], obs_size=3, action_shape=(3,), seed=0)
@example(episode_lengths=[5, 2, 7], obs_size=2, action_shape=(1,), seed=0)
@given(
    episode_lengths=st.lists(st.integers(2, 7), min_size=1, max_size=4),
    obs_size=st.integers(2, 5),
    action_shape=st.sampled_from([(), (1,), (2,), (3,)]),
    seed=st.integers(0, 1000),
)
def test_every_layout_in_every_container(container, episode_lengths, obs_size, action_shape, seed):
    episodes = record(episode_lengths, obs_size, action_shape, seed)
    layouts, write = CONTAINERS[container]
    for layout in layouts:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / container
            in_memory = write(layout(episodes), path)
            source = path if path.exists() else in_memory
            demos, first = Demonstrations.load(source), Demonstrations.load(source, n_demos=1)
        assert [len(episode) for episode in demos.episodes] == episode_lengths, layout.__name__
        for loaded, episode in zip([*first.episodes, *demos.episodes], [episodes[0], *episodes], strict=True):
            assert_equal(loaded.obs[: len(loaded)].astype(np.float32), episode["obs"], layout.__name__)
            assert_equal(loaded.actions.ravel(), episode["action"].ravel(), layout.__name__)
            assert_equal(loaded.rewards, episode["reward"], layout.__name__)
