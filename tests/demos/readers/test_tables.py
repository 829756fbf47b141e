import json

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal
from test_layouts import lengths, suggested

from sb3_ilcr import Demonstrations
from sb3_ilcr.demos import EnvInfo

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OBS = np.random.default_rng(0).normal(size=(12, 2))
ROWS = "obs_0,action,note\n" + "0.1,1,\n" * 10


@pytest.fixture
def write(tmp_path):
    def write(text, name="play.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + "#N/A,1,\n", "line 12, column 'obs_0': '#N/A'"),
        (ROWS + "#DIV/0!,1,\n", "line 12, column 'obs_0': '#DIV/0!'"),
        (ROWS + '0.1,1,"wobbly\n' + "0.1,1,\n" * 5, "line 12: a quote is not closed"),
        (ROWS + '0.1,1,"wobbly\n0.1,1,\n0.1,1,end"\n', "line 12: a quote is not closed"),
        (ROWS + '0.1,1,"wobbly\n0.1,1,end"\n', "line 12: a quote is not closed"),
        (ROWS + "inf,1,\n", "line 12, column 'obs_0': the value is infinite"),
        (ROWS + "(0.5),1,\n", r"line 12, column 'obs_0': '\(0.5\)'"),
        ("obs,action\n[0.1 ... 0.9],1\n", "line 2.*a vector in full"),
        ("episode,obs,action\n1,0,1\n#REF!,0,1\n", "line 3, column 'episode'"),
        ("step,obs_0,action\n0,0.3,1\n2,0.2,1\n1,0.1,1\n", "'step' falls from 2 to 1"),
    ],
)
def test_no_row_is_lost_or_misread(write, text, message):
    with pytest.raises(ValueError, match=rf"play\.csv.*{message}"):
        Demonstrations.load(write(text))


def test_remarks_and_comments(write):
    assert lengths(write(ROWS + '0.1,1,"two\nlines, ""quoted"""\n0.1,1\n0.1,1,5" tall\n')) == [13]
    with pytest.warns(UserWarning, match=r"comments on line\(s\) 12"):
        assert lengths(write(ROWS + "# paused, for tea, here\n0.1,1,\n")) == [11]


def test_worded_columns_are_matched_by_name_across_files(write, tmp_path):
    write("obs_x,obs_v,action\n1,2,0\n", "1.csv")
    write("obs_v,obs_x,action,next_obs_v,next_obs_x\n2,1,0,4,3\n", "2.csv")
    assert [e.obs.tolist() for e in Demonstrations.load(tmp_path).episodes] == [[[1, 2]], [[1, 2], [3, 4]]]
    write("obs_x,obs_y,action\n1,2,0\n", "3.csv")
    with pytest.raises(ValueError, match=r"3\.csv: the columns 'obs_x', 'obs_y' are not those read before"):
        Demonstrations.load(tmp_path)


def test_one_hot_names_are_not_numbered_by_the_alphabet():
    names = ["NOOP", "FIRE", "RIGHT", "LEFT"]
    table = pd.DataFrame({"obs_0": np.zeros(4), "action": names})
    one_hot, env = pd.get_dummies(table), EnvInfo(action_space=spaces.Discrete(4), action_meanings=names)
    for source in (table, one_hot):
        assert Demonstrations.load(source, env=env).episodes[0].actions.tolist() == [0, 1, 2, 3]
    assert suggested(one_hot) == {"actions": [f"action_{name}" for name in sorted(names)]}
    demos = Demonstrations.load(one_hot, columns={"actions": [f"action_{name}" for name in names]})
    assert_equal(demos.episodes[0].actions, np.eye(4))


@pytest.mark.parametrize("column", ["episode", "episode_number", "episode_idx", "ep", "trial", "traj_id", "Episode No"])
def test_usual_episode_columns(write, column):
    path = write(f"{column},obs_0,action,reward\n" + "".join(f"{e},0.1,1,1\n" * 20 for e in range(3)))
    assert Demonstrations.load(path, n_demos=1).returns == [20]


@pytest.mark.parametrize(
    ("column", "values", "role"),
    [
        ("Versuch", np.arange(12) // 4, "episode"),
        ("session", np.repeat([*"abc"], 4), "episode"),
        ("t", np.arange(12) % 4 / 50, "step"),
    ],
)
def test_an_unknown_column_that_marks_episodes_is_named(column, values, role):
    table = pd.DataFrame({column: values, "obs": OBS[:, 0], "action": 1})
    assert suggested(table) == {role: column}
    assert lengths(table, columns={role: column}) == [4, 4, 4]
    assert lengths(table, columns={role: None}) == [12]


def test_episode_and_step_columns(write):
    assert lengths(write("episode,obs,action\n1,0,1\n1.0,0,1\nlast,0,1\n")) == [2, 1]
    newest_first = write("episode,step,obs_0,action\n0,2,0.3,1\n0,1,0.2,1\n0,0,0.1,1\n")
    assert Demonstrations.load(newest_first).episodes[0].obs.ravel().tolist() == [0.1, 0.2, 0.3]
    by_time = write("time,obs_0,action\n0.2,0.3,1\n0.1,0.2,1\n0,0.1,1\n")
    (episode,) = Demonstrations.load(by_time, columns=suggested(by_time)).episodes
    assert episode.obs.tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("cell", [str, repr, lambda row: str(list(row)), lambda row: str(tuple(row.tolist()))])
def test_a_vector_in_one_cell(tmp_path, cell):
    wide = np.tile(OBS, 10)  # NumPy wraps these over several lines
    pd.DataFrame({"observation": list(map(cell, wide)), "action": 1}).to_csv(tmp_path / "cells.csv")
    np.testing.assert_allclose(Demonstrations.load(tmp_path / "cells.csv").episodes[0].obs, wide, atol=1e-8)


def test_own_names(tmp_path):
    table = pd.DataFrame({"time": np.arange(12) / 50, "position": OBS[:, 0], "speed (m/s)": OBS[:, 1], "push": 1})
    table.assign(trial=np.arange(12) // 6, who="me").to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    columns = {"obs": ["position", "speed (m/s)"], "actions": "push"}
    assert suggested(tmp_path / "log.csv") == columns
    demos = Demonstrations.load(tmp_path / "log.csv", columns=columns)
    assert_equal([episode.obs for episode in demos.episodes], OBS.reshape(2, 6, 2))
    assert demos.notes == [
        "Read obs from 'position', 'speed (m/s)'.",
        "Read actions from 'push'.",
        "Read episode from 'trial'.",
        "Did not read 'Unnamed: 0', 'time', 'who'.",
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda path, rows: np.savetxt(path, rows, delimiter=","),
        lambda path, rows: np.savetxt(path, rows, fmt="%25.18e"),
        lambda path, rows: pd.DataFrame(rows).to_csv(path),
        lambda path, rows: pd.DataFrame(rows).to_csv(path, sep=";", decimal=",", header=False, index=False),
    ],
)
def test_a_table_without_names_keeps_its_first_row(tmp_path, save):
    save(tmp_path / "rows.csv", np.c_[OBS, np.ones(12)])
    (episode,) = Demonstrations.load(tmp_path / "rows.csv", columns=suggested(tmp_path / "rows.csv")).episodes
    assert_equal(episode.obs, OBS)


def test_sheets(tmp_path):
    pytest.importorskip("openpyxl")
    table = pd.DataFrame({"obs": OBS[:, 0], "action": 1})
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Sunday's games"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Morning", startrow=2, startcol=1)
        table[:5].to_excel(book, sheet_name="Evening")
    demos = Demonstrations.load(tmp_path / "book.xlsx")
    assert [len(episode) for episode in demos.episodes] == [12, 5]
    assert "skipped the sheet(s) 'Notes'" in demos.notes[0]
    table.assign(obs=[*OBS[:11, 0], "#N/A"]).to_excel(tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="row 13, column 'obs': '#N/A'"):
        Demonstrations.load(tmp_path / "book.xlsx")


def test_json_lines(write):
    step = json.dumps({"obs": [0.5, 1], "action": 1})
    assert lengths(write(f'\ufeff{step}\r\n\n{step[:-1]}, "done": true}}\n{step}', "a.jsonl")) == [2, 1]
    with pytest.raises(ValueError, match=r"a\.jsonl, line 3: this is cut off"):
        lengths(write(f"{step}\n{step}\n{step[:-4]}", "a.jsonl"))
    with pytest.raises(ValueError, match=r"a\.jsonl, step 1, column 'obs': the cell is empty"):
        lengths(write(f'{step}\n{{"action": 0}}\n', "a.jsonl"))
    with pytest.warns(UserWarning, match="skipped item.* 0"):
        assert lengths(write(f'{{"env": "Line-v0"}}\n{step}\n{step}', "a.jsonl")) == [2]
