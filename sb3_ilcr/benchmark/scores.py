"""A policy's scores under the protocol, and those of random play and of a demonstrator to compare them with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.benchmark.demonstrators import play_demonstrator
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.evaluation import EVALUATION_SEED, evaluate_random, play_episodes

#: The protocol's scores of random play. Those of other envs are measured.
RANDOM_SCORES = {
    "PongNoFrameskip-v4": -20.5,
    "BreakoutNoFrameskip-v4": 1.7,
    "SpaceInvadersNoFrameskip-v4": 192.3,
    "QbertNoFrameskip-v4": 205.0,
    "MsPacmanNoFrameskip-v4": 237.0,
    "SeaquestNoFrameskip-v4": 64.0,
    "FishingDerbyNoFrameskip-v4": -94.0,
    "SkiingNoFrameskip-v4": -17_252.0,
}


def _mean(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 4)


def _success_rate(successes: Sequence[bool | None]) -> float | None:
    """Some envs report only a success, so among others that do report, an episode with no word has failed."""
    return None if all(each is None for each in successes) else _mean([bool(each) for each in successes])


def score(model: BaseAlgorithm, run: Run) -> dict[str, Any]:
    """Play a run's evaluation games, and return the entries of its row."""
    games = play_episodes(model, run.env, run.eval_episodes, env_kwargs=run.env_kwargs)
    return {
        "score": _mean([game.score for game in games]),
        "scores": [round(game.score, 4) for game in games],
        "success_rate": _success_rate([game.success for game in games]),
        "n_cut": sum(game.end == "cut" for game in games),
    }


def measure_reference(run: Run) -> dict[str, float | None]:
    """The score of random play on a run's env and, if the run has a demonstrator, its score and success rate."""
    known = run.env in RANDOM_SCORES and not run.env_kwargs
    random = RANDOM_SCORES[run.env] if known else _mean(evaluate_random(run.env, env_kwargs=run.env_kwargs))
    if not isinstance(run.expert_data, dict):
        return {"random": random}
    games = play_demonstrator(run, EVALUATION_SEED, run.eval_episodes)
    rate = _success_rate([episode.success for episode in games.episodes])
    return {"random": random, "expert": _mean(games.returns or []), "expert_success_rate": rate}
