"""What ``sb3-ilcr demo`` does: one training run on bundled demonstrations, with its scores and pictures."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import BaseCallback, ProgressBarCallback

from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.gif import save_gif
from sb3_ilcr.demos.bundled import bundled_scores
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import EVALUATION_SEED, evaluate
from sb3_ilcr.ilcr import ILCR

GIF_FRAMES = 500
SMOOTHING = 16  # games


class _GameLog(BaseCallback):
    """Keeps the step and the true score of each game that ends in training."""

    def __init__(self) -> None:
        super().__init__()
        self.games: list[tuple[int, float]] = []

    def _on_step(self) -> bool:
        self.games += [(self.num_timesteps, info["episode"]["r"]) for info in self.locals["infos"] if "episode" in info]
        return True


def _new_folder(prefix: Path) -> Path:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    folders = (Path(f"{prefix}-{number}") for number in count(1))
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder


def _plot(path: Path, title: str, games: list[tuple[int, float]], steps: int, scores: dict[str, list[float]]) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.axhline(float(np.mean(scores["Expert"])), color="black", linestyle="--", label="Expert")
    axes.axhline(float(np.mean(scores["BC"])), color="C1", linestyle=":", label="BC, greedy")
    if games:
        ends, returns = np.array(games).T
        smooth = [returns[max(0, index + 1 - SMOOTHING) : index + 1].mean() for index in range(len(returns))]
        axes.plot(ends, returns, ".", color="C0", alpha=0.2)
        axes.plot(ends, smooth, color="C0", label=f"ILCR while it explores (last {SMOOTHING} games)")
    axes.plot(steps, np.mean(scores["ILCR"]), "*", color="C3", markersize=14, label="ILCR, greedy")
    axes.set(title=title, xlabel="Env steps", ylabel="True score, which training never sees")
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=130)


def _frames(model: ILCR, env_id: str) -> Iterator[np.ndarray]:
    # Without this, pygame looks for a display and prints an error on a machine that has none.
    with patch.dict(os.environ, SDL_VIDEODRIVER="dummy"), closing(make_env(env_id, 1, EVALUATION_SEED)) as env:
        obs: Any = env.reset()
        for _ in range(GIF_FRAMES):
            yield np.asarray(env.render())
            obs, _, _, infos = env.step(model.predict(obs, deterministic=True)[0])
            if "episode" in infos[0]:
                return


def run_demo(env_id: str, steps: int, n_episodes: int, prefix: Path, **kwargs: Any) -> None:
    """
    Train, print the scores, and write ``model.zip``, ``curve.png`` and ``agent.gif``. Ctrl-C ends training early.

    :param env_id: An env with bundled demonstrations
    :param steps: Env steps to train for
    :param n_episodes: Whole games behind each score
    :param prefix: The files go into a new folder, ``<prefix>-<number>``
    :param kwargs: Arguments for ``ILCR``, with ``policy``, ``n_demos`` and ``seed`` among them
    """
    folder = _new_folder(prefix)
    scores = {"Expert": bundled_scores(env_id)[: kwargs["n_demos"]]}
    log = _GameLog()
    with closing(make_env(env_id, seed=kwargs["seed"])) as env:
        print(f"1/3 Cloning {len(scores['Expert'])} recorded game(s) of {env_id} (BC)", flush=True)
        model = ILCR(env=env, expert_data="bundled", **kwargs)
        model.learn(0, progress_bar=True)
        scores["BC"] = evaluate(model, env_id, n_episodes)

        print(f"2/3 BC scores {np.mean(scores['BC']):.1f}. Training on with ILCR; Ctrl-C stops early", flush=True)
        bar = ProgressBarCallback()
        try:
            model.learn(steps, callback=[log, bar])
        except KeyboardInterrupt:
            bar.on_training_end()
        model.save(folder / "model.zip")

    print("3/3 Scoring and filming the agent", flush=True)
    scores["ILCR"] = evaluate(model, env_id, n_episodes)
    print()
    for name, values in scores.items():
        print(f"{name:<7}{np.mean(values):7.1f} +/- {np.std(values):5.1f}  over {len(values)} game(s)")
    _plot(folder / "curve.png", env_id, log.games, model.num_timesteps, scores)
    save_gif(_frames(model, env_id), folder / "agent.gif", fps=25)
    print(f"\nWrote model.zip, curve.png and agent.gif to {folder}")
