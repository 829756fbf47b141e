"""The demonstrations of a grid, and the reference scores that go with them."""

import hashlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.rows import digest
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Demonstrations, Game
from sb3_ilcr.demos.bundled import bundled_scores, read_tape
from sb3_ilcr.evaluation import evaluate_random

#: The protocol's scores of random play. Those of other envs are measured.
RANDOM_SCORES = {"PongNoFrameskip-v4": -20.5, "BreakoutNoFrameskip-v4": 1.7, "SpaceInvadersNoFrameskip-v4": 192.3}


def random_score(run: Run) -> float:
    """The score that counts as 0 on the run's env."""
    if run.env in RANDOM_SCORES and not run.env_kwargs:
        return RANDOM_SCORES[run.env]
    return round(float(np.mean(evaluate_random(run.env, env_kwargs=run.env_kwargs))), 4)


def _content(game: Game) -> list[Any]:
    """What training can see of a game: neither its rewards nor the name or format of its file."""
    content: list[Any] = [game.env and game.env.preprocessing]
    for episode in game.episodes:
        for key, array in [*sorted(parts(episode.obs).items()), ("actions", episode.actions)]:
            content.append([key, array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()])
        content.append(episode.end)
    return content


class Source:
    """
    The demonstrations that some runs take their first few from.

    :param expert_data: "bundled", or what ``Demonstrations.load`` takes
    :param env_id: The env that they are for
    """

    def __init__(self, expert_data: str | list[str], env_id: str) -> None:
        self._demos: list[list[Game]] | None = None
        self._env_id = env_id
        self.names = [Path(path).name for path in ([expert_data] if isinstance(expert_data, str) else expert_data)]
        returns: list[float] | None
        if expert_data == "bundled":
            # The tapes and not their frames, which vary with OpenCV's version
            self._digests = [digest([game["seed"], game["actions"]]) for game in read_tape(env_id)[1]]
            returns = bundled_scores(env_id)
        else:
            demos = Demonstrations.load(expert_data)
            self._demos, returns = list(demos.demos()), demos.returns
            self._digests = [digest([_content(game) for game in demo]) for demo in self._demos]
        #: The mean over all the demonstrations, so that every number of them is held to the same expert
        self.expert_score = round(float(np.mean(returns)), 4) if returns else None

    def digest(self, n_demos: int) -> str:
        """A name for the content of the first ``n_demos``."""
        if n_demos > len(self._digests):
            raise ValueError(
                f"n_demos is {n_demos}, but the data for {self._env_id} ({', '.join(self.names)}) holds only "
                f"{len(self._digests)}"
            )
        return digest(self._digests[:n_demos])

    def pickled(self, n_demos: int) -> bytes:
        """The ``expert_data`` to send to a worker, which replays bundled demonstrations by itself."""
        if self._demos is None:
            return pickle.dumps("bundled")
        kept = self._demos[:n_demos]
        return pickle.dumps(Demonstrations([game for demo in kept for game in demo], [len(demo) for demo in kept]))
