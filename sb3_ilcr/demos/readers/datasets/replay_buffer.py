"""SB3's ``ReplayBuffer`` and ``DictReplayBuffer``."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.episodes import End, Episode


def read_replay_buffer(buffer: Any, where: str) -> Iterator[Episode]:
    """Read each env's column of the ring, from its oldest step to its newest."""
    size, shared = buffer.buffer_size, buffer.optimize_memory_usage
    # When next observations share the array, the newest of them has overwritten the oldest step's observation.
    rows = np.arange(buffer.pos + shared, buffer.pos + size) % size if buffer.full else np.arange(buffer.pos)
    if len(rows) == 0:
        return
    obs, space = parts(buffer.observations), buffer.action_space
    for column in range(buffer.n_envs):
        done = buffer.dones[rows, column].astype(bool)
        stops = {len(rows), *(np.flatnonzero(done) + 1)}
        for number, (start, stop) in enumerate(pairwise([0, *sorted(stops)])):
            steps = rows[start:stop]
            last = steps[-1]
            frames = {key: part[steps, column] for key, part in obs.items()}
            if not shared:
                finals = parts(buffer.next_observations)
                frames = {key: np.concatenate([part, finals[key][[last], column]]) for key, part in frames.items()}
            actions = buffer.actions[steps, column].reshape(len(steps), *space.shape)
            if isinstance(space, spaces.Box):  # Off-policy algorithms store actions scaled to [-1, 1]
                actions = space.low + 0.5 * (actions + 1) * (space.high - space.low)
            end: End = "unknown"
            if done[stop - 1] and buffer.handle_timeout_termination:
                end = "truncated" if buffer.timeouts[last, column] else "terminated"
            source = f"{where}, env {column}, episode {number}"
            yield Episode(whole(frames), actions, buffer.rewards[steps, column], end, source)
