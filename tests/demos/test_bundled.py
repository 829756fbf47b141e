import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from sb3_ilcr import ExpertBuffer
from sb3_ilcr.demos import bundled
from sb3_ilcr.demos.bundled import bundled_scores, load_bundled
from sb3_ilcr.envs import make_env

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")


@pytest.mark.parametrize(
    ("env_id", "at_least"),
    [
        ("CartPole-v0", 200),
        ("CartPole-v1", 500),
        ("Acrobot-v1", -100),
        ("MountainCar-v0", -110),
        ("LunarLander-v3", 240),
    ],
)
def test_every_control_tape_replays_to_its_score(env_id, at_least):
    demos = load_bundled(env_id)
    assert demos.n_demos == demos.n_episodes == 20
    assert demos.returns == pytest.approx(bundled_scores(env_id), abs=0.01)
    assert np.mean(demos.returns) >= at_least
    assert {episode.end for episode in demos.episodes} == {"truncated" if "CartPole" in env_id else "terminated"}


@pytest.mark.parametrize(
    ("env_id", "score", "lives"),
    [("ALE/Pong-v5", 19, 1), ("BreakoutNoFrameskip-v4", 251, 5), ("SpaceInvadersNoFrameskip-v4", 485, 3)],
)
def test_an_atari_game_is_one_demonstration_and_a_life_one_episode(env_id, score, lives):
    demos = load_bundled(env_id, 1)
    assert (demos.n_demos, demos.returns) == (1, [score])
    assert [episode.end for episode in demos.episodes] == ["terminated"] * lives
    assert len(bundled_scores(env_id)) == 20
    assert ExpertBuffer(demos, make_env(env_id, 1)).observations([0]).shape == (1, 84, 84, 4)


@pytest.mark.parametrize(
    ("game", "score"), [("MsPacman", 5190), ("Seaquest", 12290), ("FishingDerby", 17), ("Skiing", -3563)]
)
def test_a_scripted_game_replays_to_its_score(game, score):
    assert load_bundled(f"{game}NoFrameskip-v4", 1).returns == [score]


def test_a_rounding_difference_does_not_topple_the_pole(monkeypatch):
    step = CartPoleEnv.step

    def step_with_other_rounding(self, action):
        self.state = np.nextafter(self.state, 1)
        return step(self, action)

    monkeypatch.setattr(CartPoleEnv, "step", step_with_other_rounding)
    assert load_bundled("CartPole-v1", 5).returns == [500] * 5


@pytest.mark.parametrize(
    ("name", "change"),
    [("SpaceInvaders", {"ram_crc32": 0}), ("LunarLander-v3", {"score": 200}), ("CartPole-v0", {"seed": 0})],
)
def test_a_replay_that_differs_is_refused(name, change, tmp_path, monkeypatch):
    header, game = (bundled.TAPES / f"{name}.jsonl").read_text().splitlines()[:2]
    (tmp_path / f"{name}.jsonl").write_text(f"{header}\n{json.dumps(json.loads(game) | change)}")
    monkeypatch.setattr(bundled, "TAPES", tmp_path)
    with pytest.raises(ValueError, match="another course"):
        load_bundled(json.loads(header)["env_id"])


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCarContinuous-v0"])
def test_an_env_without_tapes_is_told_how_to_get_data(env_id):
    with pytest.raises(ValueError, match=f"No demonstrations of {env_id}.*sb3-ilcr record"):
        ExpertBuffer("bundled", gym.make(env_id))


@pytest.mark.parametrize(("n_demos", "message"), [(21, "only 20"), (0, "at least 1"), (-1, "at least 1")])
def test_impossible_counts_are_refused(n_demos, message):
    with pytest.raises(ValueError, match=message):
        load_bundled("CartPole-v1", n_demos)
