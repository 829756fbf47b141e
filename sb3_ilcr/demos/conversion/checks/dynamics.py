"""Finding out whether recorded steps are the env's, by replaying them or by where episodes start."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.conversion.checks.findings import ON_PURPOSE, Findings, Steps, spread

ORDER = "that each observation comes before its action"
PHYSICS = "that the steps follow the env's dynamics"
# The state of each task that shows angles by their cosines and sines
_STATES: dict[str | None, Callable[[np.ndarray], Any]] = {
    "Acrobot": lambda obs: [np.arctan2(obs[1], obs[0]), np.arctan2(obs[3], obs[2]), *obs[4:]],
    "Pendulum": lambda obs: [np.arctan2(obs[1], obs[0]), obs[2]],
}

_SHIFTED = (
    "Each observation seems to have been logged after its row's action. Pair it with the action that was chosen from "
    "it: within each episode, obs[:-1] with actions[1:]."
)
_REPLAYED_STEPS, _RESETS = 7, 50
# Errors of a replay, as shares of a typical step. Rounding stays under the first, and another env's steps seldom come
# under the second.
_EXACT, _CLOSE = 1e-3, 0.3
# Another reading of the data is taken as its true one if it replays with this share of the error.
_BETTER = 0.2
# A shift by one row mislabels only the steps at which the action changes. Under this share, the data still serves.
_FEW_CHANGES = 0.05
# Hopper and Walker2d show any higher speed as this one, so that the state is lost.
_CLIPPED_SPEED = 10

Replay = Callable[[np.ndarray, list[Any]], np.ndarray]


def state_of(obs: np.ndarray, task: str | None) -> np.ndarray:
    """The ``state`` in which a classic control task gives this observation."""
    return np.array(_STATES[task](obs) if task in _STATES else obs, dtype=np.float64)


def check_dynamics(episodes: list[Steps], env: gym.Env, task: str | None, findings: Findings) -> None:
    """
    Refuse episodes that replay only when read another way, or that begin one step after the env's episodes do.

    :param env: A bare env of vectors or whole numbers, which this resets and steps
    """
    if (replay := _replayer(env, task)) is None:
        findings.add(ORDER, _check_starts(episodes, env))
        findings.add(PHYSICS, False)
        return
    replayable = [episode for episode in episodes if len(episode.actions) > 3 and np.ptp(episode.obs, axis=0).any()]
    doubts = []
    for episode in replayable:
        error, cause = _replay_episode(episode, replay, env.action_space)
        problem = f"{episode.source}: the steps do not replay in the env."
        if cause == _SHIFTED and (share := _changes(episode.actions).mean()) < _FEW_CHANGES:
            doubts.append(f"{problem} {cause} The action seldom changes, so this affects {share:.1%} of the steps.")
        elif cause is not None:
            raise ValueError(f"{problem} {cause} {ON_PURPOSE}")
        elif error > _CLOSE:
            doubts.append(f"{problem} It may have other arguments, or the observations another order or other units.")
    findings.doubts += doubts[:1]
    for topic in (ORDER, PHYSICS):
        findings.add(topic, bool(replayable) and not doubts)


def _changes(actions: np.ndarray) -> np.ndarray:
    """Whether each action but the last differs from the next."""
    return (actions[1:] != actions[:-1]).reshape(len(actions) - 1, -1).any(axis=1)


def _replayer(env: gym.Env, task: str | None) -> Replay | None:
    """A function from an observation and actions to where they lead, if the observation holds the env's state."""
    core: Any = env
    first = np.ravel(env.reset(seed=0)[0]).copy()
    size = len(first)
    if hasattr(core, "set_state") and hasattr(core, "init_qpos"):
        # MuJoCo's tasks show positions, less any along the floor, then velocities, then contact forces.
        n_hidden = next((n for n in range(3) if np.array_equal(first[:2], core.data.qpos[n : n + 2])), 0)
        n_shown = core.model.nq - n_hidden
        size = n_shown + core.model.nv

        def restore(obs: np.ndarray) -> None:
            core.set_state(np.concatenate([np.zeros(n_hidden), obs[:n_shown]]), obs[n_shown:size])

    elif task in _STATES or np.shape(getattr(core, "state", 0)) == first.shape:

        def restore(obs: np.ndarray) -> None:
            core.state = state_of(obs, task)

    elif hasattr(core, "s") and np.array_equal(first, [core.s]):  # Gymnasium's toy text tasks

        def restore(obs: np.ndarray) -> None:
            core.s = int(obs[0])

    else:
        return None

    def replay(obs: np.ndarray, actions: list[Any]) -> np.ndarray:
        env.reset()
        restore(np.ravel(obs))
        return np.ravel([env.step(action)[0] for action in actions][-1])[:size]

    # Any state that the observation lacks, and any chance in a step, shows in the env's own steps.
    env.action_space.seed(0)
    gentle = isinstance(env.action_space, spaces.Box)  # Some tasks clip the high speeds that they show
    actions = [env.action_space.sample() / 20 if gentle else env.action_space.sample() for _ in range(_REPLAYED_STEPS)]
    seen = [first, *(np.ravel(env.step(action)[0]).copy() for action in actions)]
    exact = size <= len(first) and all(
        np.allclose(replay(seen[step], [action]), seen[step + 1][:size], atol=1e-4)
        for step, action in enumerate(actions)
    )
    return replay if exact else None


def _replay_episode(episode: Steps, replay: Replay, space: spaces.Space) -> tuple[float, str | None]:
    """The error with which some of an episode's steps replay, and its cause if another reading removes it."""
    obs, actions = episode.obs.reshape(len(episode.obs), -1).astype(np.float64), episode.actions
    typical = np.sqrt(np.mean(np.diff(obs, axis=0) ** 2, axis=0)) + 1e-6
    # Only a move at a change of action tells which of two rows a step belongs to.
    telling = _changes(actions) & (obs[1:] != obs[:-1]).any(axis=1) & (abs(obs[:-1]) != _CLIPPED_SPEED).all(axis=1)
    steps = np.flatnonzero(telling) if telling.sum() >= 2 else np.arange(len(telling))
    steps = steps[spread(len(steps), _REPLAYED_STEPS)]

    def error(reading: np.ndarray, repeats: int) -> float:
        reached = np.array([replay(obs[step], [reading[step]] * repeats) for step in steps])
        size = reached.shape[1]
        return float(np.median(np.sqrt(np.mean(((reached - obs[steps + 1, :size]) / typical[:size]) ** 2, axis=1))))

    if (as_given := error(actions, 1)) > _EXACT:
        for reading, repeats, cause in _other_readings(actions, space):
            if error(reading, repeats) < min(_CLOSE, _BETTER * as_given):
                return as_given, cause
    return as_given, None


def _other_readings(actions: np.ndarray, space: spaces.Space) -> Iterator[tuple[np.ndarray, int, str]]:
    """Common ways to log wrongly: the actions that the env then received, how many times each, and the cause."""
    yield actions[1:], 1, _SHIFTED
    if isinstance(space, spaces.Box) and space.is_bounded():
        rescaled = space.low + (actions + 1) / 2 * (space.high - space.low)
        yield rescaled, 1, f"The actions seem to be normalised to the range from -1 to 1. Rescale them to {space}."
    for skip in range(2, 6):
        yield actions, skip, f"Each row seems to span {skip} steps. Give the env the recording's frame skip."


def _check_starts(episodes: list[Steps], env: gym.Env) -> bool:
    """Say whether the episodes begin in start states, and a step later would not have."""
    starts = np.array([np.array(env.reset(seed=seed)[0], dtype=np.float64) for seed in range(_RESETS)])
    later = []
    for seed in range(_RESETS):
        env.reset(seed=seed)
        later.append(np.array(env.step(episodes[seed % len(episodes)].actions[0])[0], dtype=np.float64))
    firsts = np.array([episode.obs[0] for episode in episodes], dtype=np.float64)
    strays = ~_among(firsts, starts)
    if strays.mean() >= 0.25 and _among(firsts, np.array(later)).all():
        raise ValueError(
            f"{episodes[strays.argmax()].source}: the first observation is no start state of the env, but lies one "
            f"step after one. {_SHIFTED} {ON_PURPOSE}"
        )
    return not strays.any() and _among(np.array(later), starts).mean() ** len(episodes) < 0.05


def _among(values: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Which values lie within the range of the samples, widened by half its size each way."""
    margin = np.ptp(samples, axis=0) / 2 + 1e-5 * (1 + abs(samples).max(axis=0))
    inside = (values >= samples.min(axis=0) - margin) & (values <= samples.max(axis=0) + margin)
    return inside.reshape(len(values), -1).all(axis=1)
