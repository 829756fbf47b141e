"""The demonstrations of a grid, and what they say about the expert's score."""

import hashlib
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.benchmark.demonstrators import find_demonstrator, play_demonstrator
from sb3_ilcr.benchmark.fingerprints import source_fingerprint
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.rows import digest
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Demonstrations, Game
from sb3_ilcr.demos.bundled import bundled_scores, load_bundled, read_tape
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.envs import env_spec, is_atari

#: The seed of a demonstrator's first episode, far from those of training and of evaluation
DEMONSTRATION_SEED = 2_000_000


def _content(game: Game) -> list[Any]:
    """What training can see of a game: neither its rewards nor the name or format of its file."""
    content: list[Any] = [game.env and game.env.preprocessing]
    for episode in game.episodes:
        for key, array in [*sorted(parts(episode.obs).items()), ("actions", episode.actions)]:
            content.append([key, array.shape, array.dtype.str, hashlib.sha256(array.tobytes()).hexdigest()])
        content.append(episode.end)
    return content


def true_scores(demos: Demonstrations, env_id: str, env_kwargs: dict[str, Any]) -> list[float] | str:
    """The expert's score in each whole game, or the reason why the data does not tell."""
    if demos.returns is None:
        return "the demonstrations hold no rewards"
    if is_atari(env_id):
        # Only a recording of a live game says how lives were treated, and its scores come from under the wrappers.
        if all(game.env is not None and "terminal_on_life_loss" in game.env.preprocessing for game in demos.games):
            return demos.returns
        return "the demonstrations' rewards may be clipped, and their episodes may be single lives"
    limit = env_kwargs.get("max_episode_steps") or env_spec(env_id).max_episode_steps
    *episodes, last = demos.episodes
    if limit is not None and max(map(len, demos.episodes)) > limit > 0:
        return f"the demonstrations run past the env's limit of {limit} steps"
    if episodes and last.end == "unknown" and len(last) != limit and all(each.end != "unknown" for each in episodes):
        return [each.total_reward or 0.0 for each in episodes]  # The recording stopped in mid-episode
    if demos.n_episodes == len(demos.games):
        return demos.returns
    return [each.total_reward or 0.0 for each in demos.episodes]


class Source:
    """
    The demonstrations that some runs each take a few from.

    :param expert_data: "bundled", ``{"demonstrator": "module:function"}``, or what ``Demonstrations.load`` takes
    :param env_id: The env that they are for
    :param env_kwargs: Its arguments
    :param columns: What the columns of a table mean
    :param env: A description of the env, which settles ambiguous layouts
    """

    def __init__(
        self,
        expert_data: str | list[str] | dict[str, str],
        env_id: str,
        env_kwargs: dict[str, Any] | None = None,
        columns: dict[str, Any] | None = None,
        env: EnvInfo | None = None,
    ) -> None:
        self._demos: Demonstrations | None = None
        self._digests: list[str] = []
        self._script: str | None = None
        self._env_id = env_id
        scores: list[float] | str = []
        if isinstance(expert_data, dict):
            self.names = [expert_data["demonstrator"]]
            self._script = digest([self.names, source_fingerprint([find_demonstrator(self.names[0]).__module__])])
        elif expert_data == "bundled":
            self.names = ["bundled"]
            # The tapes and not their frames, which vary with OpenCV's version
            self._digests = [digest([game["seed"], game["actions"]]) for game in read_tape(env_id)[1]]
            scores = "the bundled games were played without these env_kwargs" if env_kwargs else bundled_scores(env_id)
        else:
            self.names = [Path(path).name for path in ([expert_data] if isinstance(expert_data, str) else expert_data)]
            self._demos = Demonstrations.load(expert_data, columns=columns, env=env)
            self._digests = [digest([_content(game) for game in demo]) for demo in self._demos.demos()]
            scores = true_scores(self._demos, env_id, env_kwargs or {})
        #: Why there is no expert's score
        self.unknown_because = scores if isinstance(scores, str) else None
        #: The mean over all the demonstrations, so that every number of them is held to the same expert.
        #: A demonstrator's is measured by each run.
        self.expert_score = round(float(np.mean(scores)), 4) if scores and isinstance(scores, list) else None

    def digest(self, run: Run) -> str:
        """A name for the content that a run learns from or, if each seed takes other demonstrations, for them all."""
        if self._script is not None:
            return self._script
        if run.demos.stop > len(self._digests):
            fresh = f", and with fresh_demos seed {run.seed} needs {run.demos.stop}" if run.demos.start else ""
            raise ValueError(
                f"n_demos is {run.n_demos}{fresh}, but the data for {self._env_id} ({', '.join(self.names)}) holds "
                f"only {len(self._digests)}"
            )
        return digest(self._digests if run.fresh_demos else self._digests[: run.n_demos])

    def pickled(self, run: Run) -> bytes:
        """A run's demonstrations to send to a worker, or None for those that :func:`make_demonstrations` makes."""
        return pickle.dumps(None if self._demos is None else self._demos.select(run.demos))


def make_demonstrations(run: Run) -> Demonstrations:
    """Replay a run's bundled demonstrations, or have its demonstrator play them."""
    if isinstance(run.expert_data, dict):
        return play_demonstrator(run, DEMONSTRATION_SEED + run.demos[0], run.n_demos)
    return load_bundled(run.env, run.n_demos, skip=run.demos.start)
