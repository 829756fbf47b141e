import collections
import pickle
import re
import shlex
from dataclasses import dataclass

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from sb3_ilcr import Demonstrations
from sb3_ilcr.demos import EnvInfo, parse_columns

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OBS = np.random.default_rng(0).normal(size=(3, 11, 4))
NOW, AFTER, ACTIONS = OBS[:, :-1].reshape(30, 4), OBS[:, 1:].reshape(30, 4), np.arange(30) % 2
FLAT = {"obs": NOW, "actions": ACTIONS}
ROW = np.arange(30)


def env(obs_shape, action_space):
    return EnvInfo(None, spaces.Box(-9, 9, obs_shape), action_space)


def lengths(source, **options):
    return [len(episode) for episode in Demonstrations.load(source, **options).episodes]


def suggested(source, **options):
    """The mapping in the error, whose two spellings must agree."""
    with pytest.raises(ValueError, match="columns=") as caught:
        Demonstrations.load(source, **options)
    python, command = re.search(r"columns=(\{.*?\}) or --columns (.*)", str(caught.value)).groups()
    assert parse_columns(shlex.split(command)) == eval(python)
    return eval(python)


@pytest.mark.parametrize(
    "source",
    [
        {"obs": OBS[:, :-1], "actions": ACTIONS.reshape(3, 10, 1)},
        {"obs": OBS, "actions": ACTIONS.reshape(3, 10)},
        {"obs": list(OBS), "actions": [np.ones(10)] * 3, "rewards": [np.ones(10)] * 3},
        FLAT | {"next_obs": AFTER},
        FLAT | {"terminals": np.zeros(30), "episode_terminals": ROW % 10 == 9},
        FLAT | {"not_done": ROW % 10 != 9},
        FLAT | {"episode_ends": [10, 20, 30]},
        FLAT | {"episode_starts": [0, 10, 20]},
        FLAT | {"episode": np.repeat(["b", "a", "c"], 10), "next.done": ROW % 10 >= 8},
        {"obs_old": NOW, "obs_new": AFTER, "act": ACTIONS, "rew": np.ones(30)},
        {"expert_states": NOW.tolist(), "Expert Actions": ACTIONS[:, None, None], "traj_idx": ROW // 10},
        {f"{name}_{e}": value for e in range(3) for name, value in (("observations", OBS[e]), ("actions", ROW[:10]))},
        [{"steps": [{"obs": o, "action": 1} for o in episode[:-1]], "seed": 0} for episode in OBS],
        [[(o, 1) for o in episode[:-1]] for episode in OBS],
        [[{"obs": o, "action": None if t == 10 else 1} for t, o in enumerate(episode)] for episode in OBS],
        (list(OBS), [np.ones(10)] * 3),
        collections.deque(zip(NOW, ACTIONS, AFTER, np.ones(30), strict=True)),
    ],
)
def test_three_episodes_of_ten_steps(source):
    episodes = Demonstrations.load(source).episodes
    assert_equal([episode.obs[:10] for episode in episodes], OBS[:, :-1])
    assert [len(episode) for episode in episodes] == [10] * 3


def test_d3rlpy_tells_time_limits_from_terminations():
    demos = Demonstrations.load(FLAT | {"terminals": ROW == 9, "episode_terminals": ROW % 10 == 9})
    assert [episode.end for episode in demos.episodes] == ["terminated", "truncated", "truncated"]


def test_the_last_row_of_rlds_is_a_final_observation():
    row = np.arange(33)
    flags = {"is_first": row % 11 == 0, "is_last": row % 11 == 10, "is_terminal": row == 10}
    demos = Demonstrations.load({"observation": OBS.reshape(33, 4), "action": row, "reward": np.ones(33), **flags})
    assert_equal([episode.obs for episode in demos.episodes], OBS)
    assert demos.episodes[1].actions.tolist() == list(range(11, 21))
    assert (demos.returns, [e.end for e in demos.episodes]) == ([10] * 3, ["terminated", "truncated", "truncated"])


@pytest.mark.parametrize("timeouts", [True, False])
def test_terminals_on_every_step_at_the_goal_end_nothing(timeouts):
    step = np.arange(200) % 100
    maze = {"observations": np.zeros((200, 2)), "actions": np.zeros(200), "terminals": step >= 60}
    assert lengths(maze | {"timeouts": (step == 99) & timeouts}) == [100, 100]


def test_episodes_of_one_step_stay_apart():
    assert lengths({"obs": np.arange(8), "actions": np.zeros(8), "terminated": [0, 1, 1, 1, 1, 1, 0, 1]}) == [
        2,
        1,
        1,
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    "step",
    [
        (np.zeros(2), 1, 0.0, np.zeros(2)),
        [[0.5, 0.5], [0.1, 0.2], 0.0],
        {"obs": np.zeros(2), "action": 1},
        {"obs": np.zeros(2), "action": np.ones(1)},
        {"obs": np.zeros(3), "action": np.ones(2)},
        {"obs": np.zeros((1, 4)), "actions": np.ones(1)},
        {"obs": np.zeros((3, 16, 16)), "action": np.ones(3)},
        {"obs": {"arm": [0.1, 0.2], "gear": 1}, "action": [0.5, 1], "info": {"note": "x"}},
    ],
)
def test_a_list_of_steps_is_one_episode(step):
    assert lengths([step] * 10) == [10]


def test_tuples_in_an_unusual_order_are_not_guessed():
    masked = list(zip(NOW, ACTIONS, ROW % 10 != 9, AFTER, np.ones(30), strict=True))
    assert suggested(masked) == {"obs": 0, "actions": 1}
    assert lengths(masked, columns={"obs": 0, "actions": 1, "not_dones": 2}) == [10] * 3
    assert suggested([(0.1 * t, 0.2, 1) for t in range(9)]) == {"obs": [0, 1], "actions": 2}


def test_the_env_settles_what_the_axes_count():
    data = {"obs": np.ones((10, 4, 5)), "actions": np.full((10, 4), 0.5)}
    with pytest.raises(ValueError, match=r"a step or a whole episode.*env=env"):
        Demonstrations.load(data)
    assert lengths(data, env=env((4, 5), spaces.Box(-1, 1, (4,)))) == [10]
    assert lengths(data, env=env((5,), spaces.Box(-1, 1, (1,)))) == [4] * 10
    assert lengths(data | {"rewards": np.ones(10)}) == [10]
    assert lengths({"obs": np.ones((10, 3, 16, 16)), "actions": np.ones((10, 3))}) == [10]


def test_padding_without_lengths_is_dropped_with_a_warning():
    obs, actions = OBS[:, :-1].copy(), np.ones((3, 10, 2))
    obs[0, 6:] = actions[0, 6:] = 0
    obs[1, 8:] = actions[1, 8:] = np.nan
    with pytest.warns(UserWarning, match="rows of zeros or NaN"):
        assert lengths({"obs": obs, "actions": actions}) == [6, 8, 10]
    with pytest.warns(UserWarning, match="rows of zeros or NaN"):
        assert lengths({"obs": obs[0], "actions": actions[0], "ptr": 6}) == [6]
    with pytest.raises(ValueError, match="episode 1: its length is 12, but it has 10 actions"):
        lengths({"obs": obs, "actions": actions, "lengths": [6, 12, 10]})


def test_the_steps_of_parallel_envs_run_down_each_column():
    obs = np.arange(40)[:, None, None] / 100 + OBS[:, 0]
    data = {"obs": obs, "actions": np.ones((40, 3), int), "dones": np.arange(40)[:, None] == [9, 19, 39]}
    for source in (data, [{key: values[t] for key, values in data.items()} for t in range(40)]):
        with pytest.warns(UserWarning, match="40 steps, 3 parallel envs"):
            assert lengths(source) == [10, 30, 20, 20, 40]


@pytest.mark.parametrize("trend", [0, 5])
def test_many_short_episodes_are_not_taken_for_parallel_envs(trend):
    for seed in range(5):
        obs = np.random.default_rng(seed).normal(size=(100, 5, 4)) + trend * np.arange(5)[:, None]
        assert lengths({"obs": obs, "actions": np.ones((100, 5, 2))}) == [5] * 100


def test_a_group_whose_flag_comes_and_goes_is_one_episode():
    group = FLAT | {"terminated": np.isin(ROW, [20, 27, 28, 29])}
    assert lengths({"traj_0": group, "traj_1": group}) == [30, 30]


def test_the_suggestion_finds_next_observations():
    rows = np.c_[NOW, ACTIONS, np.ones(30), AFTER]
    assert suggested(rows) == {"obs": [0, 1, 2, 3], "actions": 4, "next_obs": [6, 7, 8, 9]}
    assert lengths(rows, columns=suggested(rows)) == [10] * 3


def test_next_observations_that_seldom_follow():
    order = np.random.default_rng(0).permutation(30)
    with pytest.warns(UserWarning, match="shuffled"):
        demos = Demonstrations.load({"obs": NOW[order], "next_obs": AFTER[order], "actions": ACTIONS})
    assert_equal(np.concatenate([episode.obs[1:] for episode in demos.episodes]), AFTER[order])
    assert lengths(FLAT | {"next_obs": AFTER + 0.01, "dones": ROW % 10 == 9}) == [10] * 3


def test_arrays_side_by_side_need_columns_or_an_env():
    array = np.concatenate([OBS[:, :-1], ACTIONS.reshape(3, 10, 1)], axis=2)
    columns = {"obs": [0, 1, 2, 3], "actions": 4}
    assert suggested(array) == columns
    for source in (array, list(array), {"expert": array}, dict(enumerate(array)), (array, {"mean": 0})):
        for options in ({"columns": columns}, {"env": env((4,), spaces.Discrete(2))}):
            assert_equal([episode.obs for episode in Demonstrations.load(source, **options).episodes], OBS[:, :-1])
    assert suggested(array, env=env((3,), spaces.Box(-1, 1, (2,)))) == {"obs": [0, 1, 2], "actions": [3, 4]}


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        ({"X": NOW, "y": ACTIONS, "name": "me"}, {"obs": "X", "actions": "y"}),
        ({"arr_0": NOW, "arr_1": ACTIONS}, {"obs": "arr_0", "actions": "arr_1"}),
        ({"frames": OBS, "moves": ACTIONS.reshape(3, 10)}, {"obs": "frames", "actions": "moves"}),
        (
            {"mon": {"joints": NOW, "cmd": ACTIONS}, "tue": {"joints": NOW, "cmd": ACTIONS}},
            {"obs": "joints", "actions": "cmd"},
        ),
        ([{"time": t, "pose": o, "action": 1} for t, o in enumerate(NOW)], {"obs": "pose", "actions": "action"}),
        ([{"pose": o, "key": ROW[: len(o)]} for o in (NOW[:9], NOW[9:])], {"obs": "pose", "actions": "key"}),
    ],
)
def test_own_names_load_with_the_suggested_columns(source, columns):
    assert suggested(source) == columns
    episodes = Demonstrations.load(source, columns=columns).episodes
    assert_equal(np.concatenate([episode.obs[: len(episode)] for episode in episodes])[:30], NOW)


def test_columns_joins_entries_and_builds_dicts():
    source = {"robot": {"q": NOW[:, :3], "grip": NOW[:, 3]}, "u": ACTIONS, "action": np.zeros(30)}
    (episode,) = Demonstrations.load(source, columns={"obs": ["robot/q", "robot/grip"], "actions": "u"}).episodes
    assert_equal((episode.obs, episode.actions), (NOW, ACTIONS))
    for columns in ({"obs": "robot"}, {"obs": {"q": "robot/q", "grip": "robot.grip"}}):
        assert_equal(Demonstrations.load(source, columns=columns).episodes[0].obs, source["robot"])
    by_episode = {"q": OBS[..., :3], "grip": OBS[..., 3], "actions": np.ones((3, 10, 2))}
    assert_equal([e.obs for e in Demonstrations.load(by_episode, columns={"obs": ["q", "grip"]}).episodes], OBS)
    with pytest.raises(ValueError, match="columns names 'tryal', which is not among"):
        Demonstrations.load(FLAT, columns={"episode": "tryal"})
    with pytest.raises(ValueError, match="columns has the key 'input'"):
        Demonstrations.load(FLAT, columns={"input": "obs"})


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("obs=pole angle,x actions=push", {"obs": ["pole angle", "x"], "actions": "push"}),
        (["obs=0:3,5", "actions=-1;step="], {"obs": [0, 1, 2, 5], "actions": -1, "step": None}),
        ('{"obs.arm": ["a,b"]}', {"obs.arm": ["a,b"]}),
    ],
)
def test_the_text_of_columns(text, columns):
    assert parse_columns(text) == columns


@pytest.mark.parametrize("text", ["position,speed", "obs=a obs=b", "{'obs':", "{'obs': 1.5}", "speed=1"])
def test_bad_text_of_columns(text):
    with pytest.raises(ValueError, match="columns"):
        parse_columns(text)


@pytest.mark.parametrize(
    "extra",
    [{"is_success": ROW == 9}, {"infos": [{"is_success": t == 9} for t in ROW]}, {"info": {"success": ROW < 15}}],
)
def test_success_is_that_of_the_last_step(extra):
    demos = Demonstrations.load(FLAT | {"dones": ROW % 10 == 9} | extra)
    assert [episode.success for episode in demos.episodes] == [True, False, False]


@dataclass
class Trajectory:
    obs: np.ndarray
    acts: np.ndarray
    infos: None = None
    terminal: bool = True


def test_the_sequence_that_imitation_loads(tmp_path):
    trajectories = [Trajectory(obs, np.ones(10)) for obs in OBS]
    assert lengths(collections.UserList(trajectories)) == [10] * 3
    (tmp_path / "own.pkl").write_bytes(pickle.dumps(trajectories))
    assert lengths(tmp_path / "own.pkl") == [10] * 3
