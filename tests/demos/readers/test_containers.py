import collections
import gzip
import json
import pickle
import re
import sys
import tracemalloc
import types
from unittest import mock

import demo_writers as writers
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from numpy.testing import assert_equal
from test_layouts import lengths

from sb3_ilcr import Demonstrations

OBS = np.random.default_rng(0).normal(size=(10, 4))
DATA = {"states": OBS, "actions": np.ones(10)}
TABLE = pd.DataFrame({"obs_0": OBS[:, 0], "action": 1})


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    "content",
    [
        collections.defaultdict(list, DATA),
        collections.OrderedDict(DATA),
        types.SimpleNamespace(**DATA),
        collections.deque(((row, np.int64(1)) for row in OBS), maxlen=99),
        DATA | {"device": th.device("cpu"), "space": spaces.Discrete(2, seed=0)},
    ],
)
def test_pickled_collections(tmp_path, content, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    assert_equal(Demonstrations.load(tmp_path / "a.pkl").episodes[0].obs, OBS)


def test_pickles_written_one_after_another(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(DATA) * 3)
    assert lengths(tmp_path / "a.pkl") == [10] * 3


def test_a_pickle_of_python_2(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I2\ntcnumpy\ndtype\n"
        b"(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xff\\x01'\ntb"
    )
    (tmp_path / "a.pkl").write_bytes(b"(dS'observations'\n" + array + b"sS'actions'\n" + array + b"s.")
    assert Demonstrations.load(tmp_path / "a.pkl").episodes[0].obs.tolist() == [255, 1]


def test_a_transposed_array_under_protocol_5(tmp_path):
    frames = np.arange(120.0).reshape(5, 2, 3, 4).transpose(0, 2, 3, 1)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"obs": frames, "actions": np.zeros(5)}, 5))
    assert_equal(Demonstrations.load(tmp_path / "a.pkl").episodes[0].obs, frames)


def test_the_named_tuples_of_early_imitation(tmp_path):
    module = types.ModuleType("imitation.util.rollout")
    module.Trajectory = collections.namedtuple("Trajectory", "acts obs rews infos", module=module.__name__)
    with mock.patch.dict(sys.modules, {"imitation": module, module.__name__: module}):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps([module.Trajectory(np.ones(9), OBS, np.ones(9), None)]))
    assert Demonstrations.load(tmp_path / "a.pkl").returns == [9]


@pytest.mark.parametrize("dtype", [th.float16, th.bfloat16, th.float64, th.uint8])
@pytest.mark.parametrize("zipped", [True, False])
def test_views_of_tensors(tmp_path, dtype, zipped):
    both = th.arange(60).reshape(6, 10).to(dtype).T
    th.save({"obs": both[2:, 1:], "actions": both[2:, 0]}, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    (episode,) = Demonstrations.load(tmp_path / "a.pt").episodes
    assert (episode.obs.tolist(), episode.actions.tolist()) == (both[2:, 1:].tolist(), both[2:, 0].tolist())


def test_records_and_fortran_order(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(row, 1) for row in OBS], [("obs", "f8", 4), ("action", "i8")]))
    np.savez(tmp_path / "a.npz", obs=np.asfortranarray(OBS), actions=np.ones(10), config=np.array(print))
    for name in ("a.npy", "a.npz"):
        assert_equal(Demonstrations.load(tmp_path / name, n_demos=1).episodes[0].obs, OBS)


def test_a_folder_is_read_whole_and_the_rest_is_named(tmp_path):
    (tmp_path / "day2").mkdir()
    (tmp_path / "day2" / "again").symlink_to(tmp_path)
    for name in ("ep1.csv", "day2/ep2.csv", "ep3.csv.gz"):
        TABLE.to_csv(tmp_path / name)
    TABLE.to_json(tmp_path / "ep4.json", orient="records")
    (tmp_path / "config.json").write_text('{"seed": 0}')
    (tmp_path / "ep5.mat").write_text("?")
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert Demonstrations.load(tmp_path).n_demos == 4
    assert [re.search(r"\w+\.(mat|json)", str(warning.message))[0] for warning in caught] == ["ep5.mat", "config.json"]
    for name in ("a.csv", "z.csv"):
        TABLE.rename(columns={"action": "push"}).to_csv(tmp_path / name)
        with pytest.warns(UserWarning, match="Skipped"), pytest.raises(ValueError, match=f"{name}: found no 'actions'"):
            Demonstrations.load(tmp_path)
        (tmp_path / name).unlink()


def test_one_file_for_each_role(tmp_path):
    np.savetxt(tmp_path / "states.csv", OBS)
    np.savetxt(tmp_path / "actions.csv", np.arange(10), fmt="%d")
    (episode,) = Demonstrations.load(tmp_path).episodes
    assert_equal((episode.obs, episode.actions), (OBS, np.arange(10)))
    for name, values in {"obs": OBS[:4], "next_obs": OBS[1:5], "actions": np.ones(4)}.items():
        np.save(tmp_path / f"run2_{name}.npy", values)
    assert [(len(episode), episode.n_obs) for episode in Demonstrations.load(tmp_path).episodes] == [(4, 5), (10, 10)]


@pytest.mark.parametrize("apart", [True, False])
def test_one_file_for_each_step(tmp_path, apart):
    for step in range(11):
        arrays = {"observation": np.full((6, 6, 3), step), "action": np.ones(3)}
        for name, values in arrays.items() if apart else ():
            np.save(tmp_path / f"{name}_{step}.npy", values)
        if not apart:
            np.savez(tmp_path / f"{step}.npz", **arrays)
    assert [episode.obs[:, 0, 0, 0].tolist() for episode in Demonstrations.load(tmp_path).episodes] == [[*range(11)]]


def test_each_row_of_a_saved_dataset_dict_is_a_demonstration(tmp_path):
    env = writers.RandomEnv(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
    writers.imitation_folder(writers.play(env, 3, seed=0), env, tmp_path).rename(tmp_path / "train")
    (tmp_path / "dataset_dict.json").write_text(json.dumps({"splits": ["train"]}))
    assert Demonstrations.load(tmp_path).n_demos == 3


def test_minari_with_text_and_nested_entries(tmp_path):
    arm = spaces.Box(-9, 9, (4,), np.float64)
    env = writers.RandomEnv(spaces.Dict(mission=spaces.Text(9), robot=spaces.Dict(arm=arm)), spaces.Discrete(2))
    steps = {"actions": np.ones(9, int), "rewards": np.ones(9), "terminations": [False] * 9, "truncations": [False] * 9}
    episode = {"obs": {"mission": ["go"] * 10, "robot": {"arm": OBS}}, "infos": {"is_success": np.arange(10) == 9}}
    demos = Demonstrations.load(writers.minari_dataset([episode | steps], env, tmp_path))
    assert_equal(demos.episodes[0].obs, {"robot/arm": OBS})
    assert demos.episodes[0].success is True
    assert "'mission'" in demos.notes[0]


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
def test_n_demos_reads_only_what_it_needs(tmp_path, name):
    data = {"obs": np.zeros((400, 100, 100), np.uint8), "actions": np.zeros(400), "dones": np.arange(400) % 10 == 9}
    if name == "a.npz":
        np.savez_compressed(tmp_path / name, **data)
    else:
        with pytest.importorskip("h5py").File(tmp_path / name, "w") as file:
            file.update(data)
    assert lengths(tmp_path / name, n_demos=1, max_bytes=200_000) == [10]


def test_running_out_of_memory_is_not_called_damage(tmp_path):
    np.savez(tmp_path / "a.npz", **DATA)
    with mock.patch("numpy.empty", side_effect=MemoryError), pytest.raises(ValueError, match="not enough memory"):
        Demonstrations.load(tmp_path / "a.npz")


ZEROS = pd.DataFrame({"obs": np.zeros(10**6), "action": 0})
LARGE = {
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress(b"obs,action\n" + b"0,0\n" * 4 * 10**6, 1)),
    "a.csv": lambda path: path.write_bytes(b"obs,action\n" + b"0,0\n" * 10**5),
    "a.json": lambda path: path.write_text(json.dumps({"obs": [0] * 10**5, "actions": [0] * 10**5})),
    "a.parquet": lambda path: pytest.importorskip("pyarrow") and ZEROS.to_parquet(path),
    "a.npy": lambda path: np.save(path, ZEROS),
    "a.pt": lambda path: th.save({"obs": th.zeros(1).expand(10**9), "actions": th.zeros(1)}, path),
    "a.pkl": lambda path: path.write_bytes(pickle.dumps([[[[[0] * 99] * 99] * 99] * 99] * 99)),
    "a.xlsx": lambda path: pytest.importorskip("openpyxl") and ZEROS[:60].to_excel(path, startcol=9999),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_size_limit_holds_before_the_memory_is_taken(tmp_path, name):
    def load():
        with pytest.raises(ValueError, match=f"{name}.*over the limit"):
            Demonstrations.load(tmp_path / name, max_bytes=10**6)

    LARGE[name](tmp_path / name)
    assert peak_memory(load) < 5 * 10**6
