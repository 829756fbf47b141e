"""Finding out whether Atari frames show the env's game, in its colours and at its speed."""

from collections.abc import Iterator
from itertools import islice, pairwise

import gymnasium as gym
import numpy as np

from sb3_ilcr.demos.conversion.checks.findings import ON_PURPOSE, Findings, Steps, spread
from sb3_ilcr.demos.conversion.observations import resize_screen

GAME = "that the frames show this game in its colours"
SKIP = "the frame skip"

_SAMPLES = 6
# The emulator frames that no-op starts and pressing FIRE may put before a recording's first
_MAX_OFFSET = 44
# Pixels this close in value are the same, whatever library or JPEG encoder made them.
_TOLERANCE = 8
# The share of what is drawn on two frames that agrees: less between different games, and more within one level
_UNLIKE, _ALIKE = 0.25, 0.4
# Another frame skip is taken as the true one if it replays with this share of the error.
_BETTER = 0.3


def check_screens(episodes: list[Steps], env: gym.Env, skip: int | list[int], findings: Findings) -> None:
    """
    Refuse frames of another game, with red and blue swapped, or at another frame skip.

    :param episodes: With frames from 0 to 255
    :param env: A bare game that gives every RGB screen, which this resets and steps
    :param skip: The emulator frames in a step of the real env, or their range
    """
    first = episodes[0]
    frames = np.concatenate([episode.obs[spread(len(episode.obs), _SAMPLES)] for episode in episodes])
    shown, swapped = _some_frames(env, first, skip if isinstance(skip, int) else skip[0])
    rgb, bgr = _likeness(frames, shown), _likeness(frames, swapped)
    if bgr > max(_ALIKE, rgb + _UNLIKE / 2):
        raise ValueError(
            f"{first.source}: the frames match the game's only with red and blue swapped, as OpenCV's BGR has them. "
            f"Reverse the colour channels, before making the frames grey. {ON_PURPOSE}"
        )
    # Where nearly all that is drawn moves, as in Asteroids, the game's own screens have little in common.
    steadiness = _likeness(shown[[-1]], shown[[len(shown) // 2 | 1]])
    if rgb < _UNLIKE * steadiness:
        problem = f"{first.source}: the frames look like none of the game's first screens."
        if _has_scenery(frames):
            raise ValueError(f"{problem} Check that they show this game, whole and from its start. {ON_PURPOSE}")
        findings.doubts.append(problem)
    findings.add(GAME, rgb > _ALIKE)
    if rgb < _UNLIKE * steadiness or not isinstance(skip, int):
        findings.add(SKIP, False)
        return

    errors = {other: _error(env, first, other) for other in sorted({1, 2, 3, 4, 5, 8} - {skip})}
    error, best = _error(env, first, skip), min(errors, key=errors.__getitem__)
    if errors[best] < _BETTER * error:
        raise ValueError(
            f"{first.source}: the actions give these frames at frame_skip={best}, but the env has frame_skip={skip}. "
            f"Give the env the recording's frame skip, or record again in this env. {ON_PURPOSE}"
        )
    findings.add(SKIP, error < _BETTER * errors[best])


def _play(env: gym.Env, actions: np.ndarray, skip: int) -> Iterator[np.ndarray]:
    """Every screen from a game's start, with each action held for ``skip`` frames and the last for some more."""
    yield env.reset()[0]
    for action in np.pad(actions.repeat(skip), (0, _MAX_OFFSET), mode="edge"):
        yield env.step(action)[0]


def _some_frames(env: gym.Env, episode: Steps, skip: int) -> tuple[np.ndarray, np.ndarray]:
    """Some frames from a replay of the episode, and the same with red and blue swapped."""
    rgb, bgr, shape = [], [], episode.obs.shape[1:]
    every = (len(episode.actions) * skip + _MAX_OFFSET) // (2 * _SAMPLES)
    for screen, following in islice(pairwise(_play(env, episode.actions, skip)), 0, None, every):
        # Some games draw their objects on alternate screens, which the usual wrappers pool.
        for shown in (screen, np.maximum(screen, following)):
            rgb.append(resize_screen(shown, shape))
            bgr.append(resize_screen(shown[..., ::-1], shape))
    return np.array(rgb), np.array(bgr)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first, second) - np.minimum(first, second) > _TOLERANCE


def _drawn(frame: np.ndarray) -> np.ndarray:
    """Where a frame differs from its commonest value, and from the black that most games share."""
    channels = frame.reshape(-1, 3 if frame.shape[-1] == 3 else 1).T
    background = np.array([np.bincount(channel).argmax() for channel in channels], dtype=np.uint8)
    return _differ(frame, background) & (frame > _TOLERANCE)


def _likeness(frames: np.ndarray, live: np.ndarray) -> float:
    """The largest share of what is drawn on one of the frames and one of the game's that is the same on both."""
    best, live_drawn = 0.0, np.array([_drawn(frame) for frame in live])
    for frame in frames:
        differ = _differ(live, frame).reshape(len(live), -1)
        drawn = (live_drawn | _drawn(frame)).reshape(len(live), -1) | differ
        best = max(best, np.max((drawn & ~differ).sum(axis=1) / np.maximum(drawn.sum(axis=1), 1)))
    return float(best)


def _has_scenery(frames: np.ndarray) -> bool:
    """Whether the frames could be a game's: something stays drawn on a plain background. Blanks and noise are not."""
    still = ~_differ(frames, np.median(frames, axis=0).astype(np.uint8))
    return still.mean() > 0.5 and (_drawn(frames[len(frames) // 2]) & (still.mean(axis=0) > 0.7)).mean() > 0.01


def _error(env: gym.Env, episode: Steps, skip: int) -> int:
    """The pixels in which a replay at this skip differs from the episode, from the best of its first screens on."""
    errors, times = np.ones(_MAX_OFFSET, dtype=int), skip * np.arange(len(episode.obs))
    for time, screen in enumerate(_play(env, episode.actions, skip)):
        steps = np.flatnonzero((times <= time) & (time < times + _MAX_OFFSET))
        differ = _differ(episode.obs[steps], resize_screen(screen, episode.obs.shape[1:]))
        errors[time - times[steps]] += np.array([np.count_nonzero(frame) for frame in differ], dtype=int)
    return int(errors.min())
