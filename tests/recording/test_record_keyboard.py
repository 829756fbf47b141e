"""A person's recording, played by xdotool in a real window under Xvfb."""

import ctypes
import ctypes.util
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from sb3_ilcr import Demonstrations
from sb3_ilcr.envs import make_env
from sb3_ilcr.recording import record
from sb3_ilcr.recording.keyboard import default_keys


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


class Player:
    def __init__(self, display, process):
        self.display, self.process = display, process
        assert any(line.startswith("Keys:") for line in process.stdout)
        self.window = self.wait_for("press a key")
        self.xdotool("windowfocus", "--sync", self.window)

    def xdotool(self, *arguments):
        env = os.environ | {"DISPLAY": self.display}
        return subprocess.check_output(["xdotool", *arguments], env=env, text=True, timeout=30).strip()

    def wait_for(self, status):
        for _ in range(300):
            # xdotool cannot search by the titles that SDL sets, and SDL replaces its first window.
            with suppress(subprocess.CalledProcessError):
                window = self.xdotool("search", "--onlyvisible", "--pid", str(self.process.pid))
                if status in self.xdotool("getwindowname", window):
                    return window
            time.sleep(0.1)
        pytest.fail(f"No window says {status!r}")

    def hold_for_an_episode(self, *keys):
        self.xdotool("keydown", "--delay", "0", *keys)
        assert any(line.startswith("Episode") for line in self.process.stdout)
        self.xdotool("keyup", *keys)

    def click_close(self):
        """Send the message with which a window manager closes a window."""
        x11, long = ctypes.CDLL(ctypes.util.find_library("X11")), ctypes.c_long
        x11.XOpenDisplay.restype = ctypes.c_void_p
        server = ctypes.c_void_p(x11.XOpenDisplay(self.display.encode()))
        protocols, delete = (x11.XInternAtom(server, name, 0) for name in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
        # An XClientMessageEvent: type, serial, send_event, display, window, message_type, format and data
        event = (long * 24)(33, 0, 1, 0, int(self.window), protocols, 32, delete)
        x11.XSendEvent(server, long(int(self.window)), 0, long(0), event)
        x11.XCloseDisplay(server)


@contextmanager
def playing(display, path, options):
    command = [sys.executable, "-u", "-m", "sb3_ilcr", "record", "keyboard", "-o", str(path), *options.split()]
    env = os.environ | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11", "SDL_AUDIODRIVER": "dummy"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Player(display, process)
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize("stop", ["close", "ctrl-c"])
def test_stopping_keeps_the_finished_episodes(stop, display, tmp_path):
    with playing(display, tmp_path / "demos.npz", "--env CartPole-v1 --fps 30") as player:
        player.hold_for_an_episode("Left")
        player.hold_for_an_episode("Right")
        player.xdotool("key", "--delay", "0", "Left")
        player.wait_for("recording")
        if stop == "close":
            player.click_close()
        else:
            player.process.send_signal(signal.SIGINT)
    episodes = Demonstrations.load(tmp_path / "demos.npz").episodes
    assert [(set(episode.actions), episode.end) for episode in episodes] == [({0}, "terminated"), ({1}, "terminated")]


def test_key_combinations_play_atari_until_escape(display, tmp_path):
    options = "--env SpaceInvadersNoFrameskip-v4 --env-kwargs max_episode_steps=160 --fps 30"
    with playing(display, tmp_path / "demos.npz", options) as player:
        player.hold_for_an_episode("Right", "space")
        player.xdotool("key", "Escape")
    demos = Demonstrations.load(tmp_path / "demos.npz")
    (episode,) = demos.episodes
    assert demos.env.action_meanings[episode.actions[-1]] == "RIGHTFIRE"


def test_atari_keys_follow_the_games_own_actions():
    assert default_keys(make_env("BreakoutNoFrameskip-v4", 1)) == {"none": 0, "space": 1, "right": 2, "left": 3}


def test_without_a_display_it_says_so_instead_of_waiting(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(OSError, match="no display"):
        record("keyboard", "CartPole-v1")
