from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from sb3_ilcr import Demonstrations
from sb3_ilcr.demos import Episode, Game


def episode(number, success=None):
    return Episode(np.zeros((2, 1)), np.zeros(2), np.array([number, 0]), success=success)


@pytest.fixture
def demos():
    return Demonstrations([Game([episode(number, number % 2)]) for number in range(10)])


@pytest.mark.parametrize(
    ("indices", "returns"), [(3, [3]), ([-1, 0], [9, 0]), (slice(8, None), [8, 9]), (np.arange(10) < 2, [0, 1])]
)
def test_select(demos, indices, returns):
    assert demos.select(indices).returns == returns


@pytest.mark.parametrize("indices", [10, [], [0.5], [True]])
def test_select_refuses_what_is_not_there(demos, indices):
    with pytest.raises(ValueError, match="select"):
        demos.select(indices)


def test_filter(demos):
    assert demos.filter(lambda episode: episode.success).returns == [1, 3, 5, 7, 9]
    assert demos.n_demos == 10
    with pytest.raises(ValueError, match="None of them records success"):
        Demonstrations([Game([episode(0)])]).filter(lambda episode: episode.success)


def test_a_game_that_loses_a_life_has_no_score():
    demos = Demonstrations([Game([episode(1), episode(2)], score=30), Game([episode(3)], score=30)], [2])
    kept = demos.filter(lambda episode: episode.total_reward > 1)
    assert ([game.score for game in kept.games], kept.n_demos, demos.returns) == ([None, 30], 1, [30, 30])
    assert Demonstrations.load(kept.without_env()).returns is None


@pytest.mark.parametrize(("held_out", "count"), [(0.2, 2), (0.01, 1), (0.99, 9), (3, 3)])
def test_split(demos, held_out, count):
    rest, aside = demos.split(held_out)
    assert (aside.n_demos, sorted(rest.returns + aside.returns)) == (count, demos.returns)
    assert demos.split(held_out)[1].returns == aside.returns != demos.split(held_out, seed=1)[1].returns


@pytest.mark.parametrize("held_out", [0, 10, 1.5, -1])
def test_split_leaves_something_on_each_side(demos, held_out):
    with pytest.raises(ValueError, match=r"held_out|none to train on"):
        demos.split(held_out)


def test_success_is_saved(tmp_path):
    Demonstrations([Game([episode(0, value)]) for value in (np.True_, 0.0, None)]).save(tmp_path / "a.npz")
    assert [episode.success for episode in Demonstrations.load(tmp_path / "a.npz").episodes] == [True, False, None]


def test_a_file_of_the_first_release_opens_whole():
    demos = Demonstrations.load(Path(__file__).parent / "data" / "format_1.npz")
    assert (demos.n_demos, demos.returns) == (1, [21, 3])
    assert (demos.env.env_id, demos.env.action_space, demos.games[1].env) == ("Toy-v0", spaces.Discrete(2), None)
    first, second, _ = demos.episodes
    assert (first.actions.tolist(), first.rewards.tolist(), first.end, first.success) == (
        [0, 1],
        [1, 2],
        "terminated",
        None,
    )
    assert (second.actions.tolist(), second.rewards, second.end) == ([1, 1, 0], None, "truncated")
    assert first.obs["camera"][:, :, 0, 0].tolist() == [[0, 4, 8, 12], [4, 8, 12, 16], [8, 12, 16, 20]]
    assert first.obs["speed"].tolist() == [[0], [0.5], [1]]
