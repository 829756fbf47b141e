"""Whatever ends a recording, its finished episodes reach the disk."""

import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_ilcr import Demonstrations
from sb3_ilcr.cli import main
from sb3_ilcr.recording import outputs, record
from sb3_ilcr.recording.recorder import MAX_FAILURES


class Trials(gym.Env):
    """Episodes of three steps, each observed as its number. ``fault`` takes over in episode 4."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None, on_reset=False, succeeds=None):
        self.fault, self.on_reset, self.succeeds, self.number = fault, on_reset, succeeds, 0

    def reset(self, *, seed=None, options=None):
        self.number, self.steps = self.number + 1, 0
        if self.on_reset and self.number == 4:
            self.fault()
        return np.float32([self.number]), {}

    def step(self, action):
        self.steps += 1
        obs, reward = self.fault() if self.fault and self.number == 4 else (self.number, 1)
        info = {} if self.succeeds is None else {"is_success": np.float32(self.steps == 3 and self.succeeds(obs))}
        return np.float32([obs]), reward, self.steps == 3, False, info


def numbers(demos):
    return [int(episode.obs[0, 0]) for episode in demos.episodes]


def drop():
    raise ConnectionError("the robot dropped")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "demos.npz"


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (Trials(drop), ConnectionError, "the robot dropped"),
        (Trials(drop, on_reset=True), ConnectionError, "the robot dropped"),
        (Trials(sys.exit), SystemExit, None),
        (Trials(lambda: (np.nan, 1)), ValueError, "observation is NaN"),
        (Trials(lambda: (4, np.inf)), ValueError, "reward is NaN or infinite"),
    ],
)
def test_a_failing_env(env, error, message, path, capsys):
    with pytest.raises(error, match=message) as raised:
        record(lambda obs: 0, env, path, verbose=0)
    saved = Demonstrations.load(path)
    assert numbers(saved) == numbers(raised.value.demonstrations) == [1, 2, 3]
    assert (saved.returns, saved.episodes[-1].n_obs) == ([3, 3, 3], 4)
    assert f"{error.__name__} stopped the recording after 3 episode(s)" in capsys.readouterr().err


def test_a_failed_recording_replaces_no_earlier_one(path):
    record(lambda obs: 0, Trials(), path, 5)
    with pytest.raises(ConnectionError):
        record(lambda obs: 0, Trials(drop), path, overwrite=True)
    assert [Demonstrations.load(file).n_episodes for file in (path, path.with_stem("demos-1"))] == [5, 3]
    record(lambda obs: 0, Trials(), path, 2, overwrite=True)
    assert Demonstrations.load(path).n_episodes == 2
    assert {file.name for file in path.parent.iterdir()} == {"demos.npz", "demos-1.npz"}


def test_a_model_that_acts_with_nan(path):
    model = SimpleNamespace(predict=lambda obs, **_: (np.where(obs < 3, 0, np.nan), None))
    with pytest.raises(ValueError, match="expert's action is NaN"):
        record(model, Trials(), path)
    assert numbers(Demonstrations.load(path)) == [1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_still_ends_the_process(name, path, monkeypatch):
    number = getattr(signal, name)
    # Nothing can be done on SIGKILL. It finds what was saved during play, which the others must not rely on.
    monkeypatch.setattr(outputs.RecordingFile, "is_due", name == "SIGKILL")

    def run():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        record(lambda obs: 0, Trials(lambda: os.kill(os.getpid(), number)), path)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -number
    assert numbers(Demonstrations.load(path)) == [1, 2, 3]


def test_saving_during_play_stays_in_proportion(path, monkeypatch):
    """On this clock an episode takes one second to play, and one to write."""
    env, written = Trials(), []
    monkeypatch.setattr(outputs, "time", SimpleNamespace(monotonic=lambda: env.number + sum(written)))
    monkeypatch.setattr(outputs, "write_native", lambda demos, path: written.append(len(demos)))
    record(lambda obs: 0, env, path, 200, verbose=0)
    assert written == [1, 11, 121, 200]


def test_a_destination_that_goes_away(tmp_path, monkeypatch):
    def replace_the_folder():
        if (tmp_path / "out").is_dir():
            shutil.rmtree(tmp_path / "out")
            (tmp_path / "out").write_text("no folder")
        return 4, 1

    monkeypatch.setattr(outputs.tempfile, "tempdir", str(tmp_path))
    with pytest.raises(OSError, match="so the recording was saved to") as raised:
        record(lambda obs: 0, Trials(replace_the_folder), tmp_path / "out/demos.npz", 4)
    assert numbers(Demonstrations.load(Path(str(raised.value).split("saved to ")[1][:-1]))) == [1, 2, 3, 4]


def test_success_is_stored_and_can_be_required(path, capsys):
    record(lambda obs: 0, Trials(succeeds=lambda number: number % 3 == 0), path, 4)
    assert [episode.success for episode in Demonstrations.load(path).episodes] == [False, False, True, False]
    assert "Succeeded in 1 of 4" in capsys.readouterr().out
    assert record(lambda obs: 0, Trials(), n_episodes=1).episodes[0].success is None

    env = DummyVecEnv([lambda n=n: Trials(succeeds=lambda number: number % n == 0) for n in (3, 2)])
    assert numbers(record(lambda obs: 0, env, n_episodes=3, only_successes=True)) == [3, 2, 6]


def test_waiting_for_successes_has_an_end(path, capsys):
    env = Trials(succeeds=lambda number: number == 2)
    with pytest.raises(ValueError, match=f"failed {MAX_FAILURES} episodes in a row"):
        record(lambda obs: 0, env, path, only_successes=True)
    assert numbers(Demonstrations.load(path)) == [2]
    command = f"record builtins:any --env CartPole-v1 --only-successes --overwrite -o {path}"
    assert main(command.split()) == 1
    assert "no 'is_success'" in capsys.readouterr().err
    assert numbers(Demonstrations.load(path)) == [2]
