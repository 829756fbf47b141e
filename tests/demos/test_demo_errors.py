import io
import re
import tracemalloc
import zipfile

import demo_writers as writers
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_ilcr import Demonstrations, ExpertBuffer

GOOD = {"obs": np.zeros((6, 4)), "actions": np.zeros(6), "episode_starts": [1, 0, 0, 1, 0, 0]}
FILE_WRITERS = [
    writers.sb2,
    writers.native,
    writers.imitation_pickle,
    writers.imitation_folder,
    writers.minari_arrow,
    writers.d4rl,
    writers.robomimic,
]


def changed(name, step, value):
    values = np.array(GOOD[name], dtype=float)
    values[step] = value
    return {name: values}


@pytest.fixture
def recording():
    env = writers.RandomEnv(spaces.Box(-1, 1, (3,)), spaces.Discrete(2))
    return writers.play(env, 3, seed=0), env


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("obs", 4, np.nan), r"episode 1 \(from row 3\): obs is NaN or infinite at step 1"),
        (changed("actions", 2, np.inf), "episode 0: actions is NaN or infinite at step 2"),
        (changed("actions", 2, 2), r"actions is 2.0 at step 2, out of range .* from 0 to 1"),
        (changed("actions", 2, -1), "actions is -1.0 at step 2"),
        (changed("actions", 2, 0.5), "actions is 0.5 at step 2"),
        (changed("episode_starts", 2, 7), "episode_starts is 7.0 at step 2"),
        ({"obs": np.full((6, 4), 1e300)}, "float32 cannot hold"),
        ({"obs": np.zeros((5, 4))}, "5 observations do not go with 6 actions"),
        ({"obs": np.zeros((6, 3))}, r"shape \(3,\), but the env's has \(4,\)"),
        ({"obs": np.zeros((6, 0))}, "empty shape"),
        ({"obs": ["frames/0.png"] * 6}, "paths of image files"),
        ({"actions": np.zeros((6, 3))}, r"actions has shape \(3,\)"),
        ({"actions": 1}, "actions is a single"),
        ({"actions": []}, "actions is empty"),
        ({"rewards": np.zeros(5)}, r"rewards has shape \(5,\), but there are 6"),
        ({"next_obs": np.zeros((5, 4))}, "next_obs and obs differ"),
        ({"episode": [0, 1, 0, 1, 0, 1]}, "episode number comes back"),
        ({"indices": [9], "terminal": [1, 1]}, "indices must rise"),
    ],
)
def test_bad_arrays_name_the_file_and_the_place(tmp_path, change, message):
    np.savez(tmp_path / "bad.npz", **GOOD | change)
    with pytest.raises(ValueError, match=rf"bad\.npz.*{message}"):
        ExpertBuffer(tmp_path / "bad.npz", gym.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "expert_data is None"),
        (np.zeros(3), "is a ndarray"),
        ([], "holds no episodes"),
        ("bundled", "depends on the env"),
        ([GOOD, {"obs": [[0]]}], r"expert_data\[1\]: found no 'actions'"),
        ({"obs": [[0, 0], [0, 0], [0]], "actions": [0, 0, 0]}, "obs is uneven at step 2"),
        ({"obs": [[0], [None]], "actions": [0, 0]}, "not numbers"),
        ({"obs": [{"a": 0}, {"b": 0}], "actions": [0, 0]}, "other keys at step 1"),
        ({"obs": {"a": [0, 0], "b": [0]}, "actions": [0, 0]}, "entries of obs have lengths"),
    ],
)
def test_bad_objects(source, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.load(source)


@pytest.mark.parametrize("name", ["a.npz", "a.csv", "a.pkl", "a.hdf5", "a.bin"])
def test_missing_empty_and_foreign_files(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=f"{name}: no such file"):
        Demonstrations.load(tmp_path / name)
    with pytest.raises(ValueError, match="the folder holds no"):
        Demonstrations.load(tmp_path)
    for content in (b"", b"<html>Not found</html>"):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=name):
            Demonstrations.load(tmp_path / name)


@pytest.mark.parametrize("write", FILE_WRITERS)
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_cut_off_files(recording, tmp_path, write, share):
    source = write(*recording, tmp_path)
    path = max(source.rglob("*.arrow")) if source.is_dir() else source
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=re.escape(source.name) + ".*cut off"):
        Demonstrations.load(source)


@pytest.mark.parametrize("write", [*FILE_WRITERS, writers.table, writers.episode_files])
def test_every_format_has_the_size_limit(recording, tmp_path, write):
    with pytest.raises(ValueError, match=r"over the limit of 100\b.*max_bytes"):
        Demonstrations.load(write(*recording, tmp_path), max_bytes=100)


def declare_npz(path, n_bytes):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (n_bytes,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("obs.npy", header.getvalue())


def declare_hdf5(path, n_bytes):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("observations", (n_bytes,), "u1", chunks=True)
        file["actions"] = [0]


def declare_pickle(path, n_bytes):
    path.write_bytes(b"\x80\x04\x8e" + n_bytes.to_bytes(8, "little") + b".")


@pytest.mark.parametrize(
    ("declare", "n_bytes", "message"),
    [
        (declare_npz, 2**40, "over the limit"),
        (declare_npz, 2**30, "cut off"),
        (declare_hdf5, 2**40, "over the limit"),
        (declare_pickle, 2**30, "cut off"),
    ],
)
def test_declared_sizes_are_refused_before_allocation(tmp_path, declare, n_bytes, message):
    declare(tmp_path / "huge", n_bytes)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"huge.*{message}"):
            Demonstrations.load(tmp_path / "huge")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


CLEAN = "episode,obs_0,obs_1,action,terminated\n0,0.5,-1.25,1,0\n0,1.5,2,0,1\n1,0.125,3e-2,1,0\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def load_table(tmp_path, text):
    (tmp_path / "play.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Demonstrations.load(tmp_path / "play.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        EUROPEAN,
        "\ufeff" + EUROPEAN.replace("\n", "\r\n;;;;\r\n\r\n"),
        "sep=;\nSunday's games\n\n" + EUROPEAN,
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", ", ").replace("\n", ",,\n").upper(),
        CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
        CLEAN.replace(",0\n", ",\n").replace("\n0,", "\nfirst,").rstrip(),
        re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
        CLEAN.replace("obs_0,obs_1", "obs_x,obs_speed"),
        "# " + CLEAN.replace("obs_0,obs_1", "State[0],State[1]"),
        "action_name,obs1,obs0,Action,Episode ID,terminals\nlà,-1.25,.5,1,0,0\nb,2,1.5,0,0,1\nc,.03,.125,1,1,0".encode(
            "cp1252"
        ),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    episodes = [(e.obs.tolist(), e.actions.ravel().tolist(), e.end) for e in load_table(tmp_path, text).episodes]
    assert episodes == [([[0.5, -1.25], [1.5, 2]], [1, 0], "terminated"), ([[0.125, 0.03]], [1], "unknown")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(".", ","), "line 2: 7 cells under a header of 5.*decimal commas"),
        (CLEAN[:-6], "line 4: 3 cells"),
        (CLEAN.replace("1.5", ""), "line 3, column 'obs_0': the cell is empty"),
        (CLEAN.replace("1.5", "NaN"), "line 3, column 'obs_0': 'NaN' is not a finite number"),
        (CLEAN.replace("1.5", "1.5 m"), "line 3, column 'obs_0'.*without units"),
        (CLEAN.replace("-1.25,1", "-1.25,"), "line 2, column 'action': the cell is empty"),
        ("obs,action\n1,0\n2,\n3,1\n", "line 3: the action is empty"),
        (CLEAN + "2,0,0,,\n", "line 5: the action is empty"),
        (EUROPEAN.replace("1,5", "1.500"), "line 2.*has a comma, but .*line 3.*has a point"),
        ("obs;action\n1,250;0\n900;1\n", "line 2.*thousands separator"),
        (CLEAN.replace("obs_1", "obs_2"), "repeat or skip one"),
        (CLEAN.replace("obs_1", "obs_0"), "repeat or skip one"),
        (CLEAN.replace("obs_", "x"), "found no 'obs'.*--columns 'obs=x0,x1 actions=action'"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.splitlines()[0], "empty below its header"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"play\.csv.*{message}"):
        load_table(tmp_path, text)
