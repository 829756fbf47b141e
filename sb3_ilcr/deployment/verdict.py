"""One table that says how the demonstrator and each policy did."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.benchmark.data import true_scores
from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.demos import Demonstrations
from sb3_ilcr.deployment.measures import States, action_error, constant_error
from sb3_ilcr.evaluation import EVALUATION_SEED, N_EPISODES, EnvSource, play_episodes


class Row(NamedTuple):
    """
    How the demonstrator or one policy did. What is empty or None is unknown.

    :param name: Who played
    :param scores: The true return of each episode, or whole Atari game
    :param successes: Whether each succeeded
    :param lengths: The steps of each
    :param ends: How each ended
    :param state_distance: See :meth:`sb3_ilcr.deployment.measures.States.distance`
    :param action_error: See :func:`sb3_ilcr.deployment.measures.action_error`
    """

    name: str
    scores: Sequence[float] = ()
    successes: Sequence[bool] = ()
    lengths: Sequence[int] = ()
    ends: Sequence[str] = ()
    state_distance: float | None = None
    action_error: float | None = None

    def cells(self) -> dict[str, str]:
        """The text under each heading."""
        ends = ", ".join(f"{count} {end}" for end, count in Counter(self.ends).most_common())
        return {
            "": self.name,
            "Return": _mean_and_spread(self.scores) if self.scores else "",
            "Success": f"{np.mean(self.successes):.0%}" if self.successes else "",
            "Length": f"{np.mean(self.lengths):.1f}" if self.lengths else "",
            "State distance": "" if self.state_distance is None else f"{self.state_distance:.3f}",
            "Action error": "" if self.action_error is None else f"{self.action_error:.3g}",
            "Episodes": ends,
        }


def _mean_and_spread(scores: Sequence[float]) -> str:
    digits = 1 if max(map(abs, scores)) >= 10 else 2
    return f"{np.mean(scores):.{digits}f} +/- {np.std(scores):.{digits}f}"


def demonstrator_row(demos: Demonstrations, env_id: str | None = None, env_kwargs: dict[str, Any] | None = None) -> Row:
    """What the recordings say. Their returns are left out if they may not be the env's true scores."""
    scores = demos.returns if env_id is None else true_scores(demos, env_id, env_kwargs or {})
    lasts = [game.episodes[-1] for game in demos.games]
    successes = [bool(each.success) for each in lasts] if all(each.success is not None for each in lasts) else []
    lengths = [sum(map(len, game.episodes)) for game in demos.games]
    return Row("Expert", scores if isinstance(scores, list) else (), successes, lengths, [each.end for each in lasts])


class Judge:
    """
    Compares policies under the same conditions.

    :param env: Where they play, if anywhere. This and the next three are the arguments of ``play_episodes``.
    :param demonstrated: The demonstrations whose states they should visit
    :param tested: Those whose actions they should take, ideally held out from training
    """

    def __init__(
        self,
        env: EnvSource | None,
        n_episodes: int = N_EPISODES,
        seed: int = EVALUATION_SEED,
        env_kwargs: dict[str, Any] | None = None,
        demonstrated: ExpertBuffer | None = None,
        tested: ExpertBuffer | None = None,
    ) -> None:
        self.env, self.n_episodes, self.seed, self.env_kwargs = env, n_episodes, seed, env_kwargs
        self.demonstrated, self.tested = demonstrated, tested

    def row(self, name: str, model: BaseAlgorithm) -> Row:
        """Play a policy and measure it."""
        row = Row(name, action_error=None if self.tested is None else action_error(model, self.tested))
        if self.env is None:
            return row
        visited = None if self.demonstrated is None else States(model)
        outcomes = play_episodes(model, self.env, self.n_episodes, self.seed, self.env_kwargs, visited)
        scores, lengths, ends, successes = map(list, zip(*outcomes, strict=True))
        if visited is not None and self.demonstrated is not None:
            row = row._replace(state_distance=visited.distance(States.of(model, self.demonstrated)))
        # Some envs say so only when they succeed.
        successes = [bool(each) for each in successes] if any(each is not None for each in successes) else []
        return row._replace(scores=scores, successes=successes, lengths=lengths, ends=ends)

    def report(self, rows: list[Row], action_space: spaces.Space, tested_on: str) -> str:
        """
        The table, with a line on how to read each measure that needs no reward.

        :param tested_on: Which demonstrations ``tested`` holds, in words
        """
        cells = [row.cells() for row in rows]
        columns = [
            [title, *(each[title] or "-" for each in cells)] for title in cells[0] if any(each[title] for each in cells)
        ]
        padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
        lines = ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]
        if self.env is not None and self.demonstrated is not None:
            lines += [
                "",
                "State distance: from each demonstrated state to the nearest that the policy visited. Lower is better.",
            ]
        if self.tested is not None:
            unit = "the mean difference" if isinstance(action_space, spaces.Box) else "the share of other choices"
            lines += [""] * (self.env is None) + [
                f"Action error: {unit} on {tested_on}. The best constant action has "
                f"{constant_error(self.tested, action_space):.3g}."
            ]
        if self.env is None:
            lines.append("Only playing shows whether the policy does the task: `sb3-ilcr evaluate MODEL --env ID`.")
        return "\n".join(lines)
