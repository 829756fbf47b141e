import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ilcr import Demonstrations
from sb3_ilcr.cli import main
from sb3_ilcr.common.gif import save_gif
from sb3_ilcr.demos import EnvInfo, Episode, Game
from sb3_ilcr.recording import pictures, record


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder. Gives its exit status and its output, with single spaces."""
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        capsys.readouterr()
        return main(["inspect", *arguments.split()]), " ".join("".join(capsys.readouterr()).split())

    return run


def gif_frames(path):
    with Image.open(path) as gif:
        return [(np.array(frame.convert("RGB")), frame.info["duration"]) for frame in ImageSequence.Iterator(gif)]


def test_it_shows_episodes_returns_and_actions(inspect):
    lives = [Episode(np.zeros((3, 2)), [0, 0, 2], end="terminated"), Episode(np.ones((1, 2)), [0], end="truncated")]
    env = EnvInfo("Toy\x1b[2J-v0", action_space=gym.spaces.Discrete(3), action_meanings=["STAY", "HOP", "RUN"])
    Demonstrations([Game(lives, 70, env), Game(lives[:1], 30, env)]).save("demos.npz")
    status, text = inspect("demos.npz")
    assert status == 0
    for expected in (
        "2 demonstration(s), 3 episode(s), 7 steps",
        "Recorded in Toy?[2J-v0",
        "Lengths mean 2.3 +/- 0.9, from 1 to 3",
        "Returns mean 50.0 +/- 20.0, from 30 to 70",
        "0 0 3 terminated 0 1 1 truncated 70 1 2 3 terminated 30",
        f"0 STAY 5 71.4% {'#' * 30} 1 HOP 0 0.0% 2 RUN 2 28.6% {'#' * 12}",
    ):
        assert expected in text


def test_it_shows_success(inspect):
    games = [Game([Episode(np.zeros((2, 1)), [0, 0], [1, 1], success=flag)]) for flag in (True, False, False, None)]
    Demonstrations(games).save("demos.npz")
    _, text = inspect("demos.npz")
    assert "Success 1 of 3 episode(s) (33%), and unknown in 1" in text
    assert "Return Success 0 0 2 unknown 2 yes 1 1 2 unknown 2 no" in text


def test_it_takes_columns_and_shows_how_each_was_read(inspect, tmp_path):
    rows = "".join(f"{trial},-0.5,0,1,{trial}\n" for trial in (7, 7, 8))
    (tmp_path / "log.csv").write_text(f"attempt,where,pace,push,mood\n{rows}")
    status, text = inspect("log.csv --env MountainCar-v0 --columns obs=where,pace actions=push episode=attempt")
    assert status == 0
    assert "2 episode(s), 3 steps" in text
    assert all(column in text for column in ("attempt", "where", "pace", "push", "mood"))
    with pytest.raises(SystemExit):
        inspect("log.csv --columns colour=push")


def test_continuous_actions_are_binned_and_long_lists_cut(inspect):
    actions = np.stack([np.linspace(-2, 2, 80), np.full(80, 0.5)], axis=1)
    np.savez("demos.npz", obs=np.zeros((80, 3)), actions=actions, episode_starts=np.ones(80, dtype=bool))
    _, text = inspect("demos.npz")
    for expected in ("Returns unknown", "and 40 more", "-2.00 to -1.50 10 12.5%", "dimension 1 of 2 0.5 80 100.0%"):
        assert expected in text


def test_the_exit_status_says_whether_the_data_fits(inspect):
    record(lambda obs: 0, "CartPole-v1", "demos.npz", 1)
    for arguments, expected_status, expected in [
        ("demos.npz demos.npz --env CartPole-v1", 0, "Fits CartPole-v1"),
        ("demos.npz --env Acrobot-v1", 1, "Does not fit Acrobot-v1"),
        ("bundled --env SpaceInvadersNoFrameskip-v4 --n-demos 1", 0, "Converted: stacked 4 frames"),
    ]:
        status, text = inspect(arguments)
        assert status == expected_status
        assert expected in text


@pytest.mark.parametrize(
    "spelling",
    [
        lambda frames: frames,
        lambda frames: frames[:, None] / 255,
        lambda frames: np.stack([0 * frames] * 3 + [frames], axis=-1),
        lambda frames: np.stack([frames] * 3, axis=1),
    ],
    ids=["grey", "floats", "stacked", "rgb-first"],
)
def test_the_gif_shows_the_chosen_episodes_newest_frames(spelling, inspect):
    frames = np.zeros((5, 25, 30), dtype=np.uint8)
    frames[range(5), range(5)] = 255
    np.savez("demos.npz", obs=spelling(frames), actions=[0] * 5, episode_starts=[1, 0, 1, 0, 0])
    assert inspect("demos.npz --episode 1 --gif play.gif")[0] == 0
    np.testing.assert_array_equal([frame[::10, ::10, 0] for frame, _ in gif_frames("play.gif")], frames[2:])


@pytest.mark.parametrize("env_id", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1"])
def test_classic_control_is_drawn_as_the_env_drew_it(env_id):
    env, drawn = gym.make(env_id, render_mode="rgb_array", max_episode_steps=6), []
    demos = record(lambda obs: drawn.append(env.render()) or 0, env, n_episodes=1)
    *frames, _ = pictures.episode_frames(demos)
    assert (np.array(frames) != drawn).mean() < 1e-4 < (drawn[0] != drawn[-1]).mean()


def test_a_gif_keeps_its_speed_above_what_the_format_can_show(tmp_path):
    save_gif((np.full((4, 4, 1), shade, dtype=np.uint8) for shade in range(100)), tmp_path / "fast.gif", fps=100)
    assert [duration for _, duration in gif_frames(tmp_path / "fast.gif")] == [20] * 50


def test_the_plot_has_the_energies_that_the_model_gives_in_its_own_env(inspect, monkeypatch):
    from sb3_ilcr import ILCR

    record(lambda obs: 0, "CartPole-v1", "demos.npz", 1)
    env = VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2)
    model = ILCR("MlpPolicy", env, expert_data="bundled", n_demos=1, pretrain_steps=20, n_steps=64, seed=0).learn(64)
    model.save("model.zip")
    env.venv.training = False
    env.seed(0)
    obs, done, expected = env.reset(), False, []
    while not done:
        expected.append(model.energy(obs)[0])
        obs, _, (done,), _ = env.step(np.array([0]))

    plots, plot = [], pictures.plot_energy
    monkeypatch.setattr(pictures, "plot_energy", lambda *args: plots.append(args) or plot(*args))
    status, text = inspect("demos.npz --model model.zip")
    assert status == 0
    assert plots[0][0] == pytest.approx(expected, abs=1e-4)
    assert plots[0][1] == pytest.approx(model.energy_threshold)
    assert f"on {sum(np.array(expected) > model.energy_threshold)} of {len(expected)} steps" in text
    assert Image.open("energy-0.png").format == "PNG"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npz", "missing.npz"),
        ("bundled", "--env"),
        ("demos.npz --episode 1", "from 0 to 0"),
        ("demos.npz --gif demos.npz", "demos.npz exists"),
        ("demos.npz --gif play.gif", "A GIF needs images"),
        ("demos.npz --gif play.gif --env Acrobot-v1", "needs its own observations"),
        ("demos.npz --gif play.gif --env CartPole-v1 --fps 0", "fps must be positive"),
        ("demos.npz --plot energy.png", "--model"),
        ("demos.npz --model ppo.zip", "Name one with --env"),
        ("demos.npz --model ppo.zip --env CartPole-v1", "no energy threshold"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(arguments, message, inspect, tmp_path):
    np.savez("demos.npz", obs=np.zeros((3, 4)), actions=[0, 1, 0])
    PPO("MlpPolicy", "CartPole-v1", device="cpu").save("ppo.zip")
    status, text = inspect(arguments)
    assert status == 1
    assert message in text
    assert {path.name for path in tmp_path.iterdir()} == {"demos.npz", "ppo.zip"}
