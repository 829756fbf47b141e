"""A run's learning curve, and a film of its policy."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_ilcr.common.files import atomic_write
from sb3_ilcr.common.gif import save_gif
from sb3_ilcr.deployment.verdict import Row
from sb3_ilcr.evaluation import EVALUATION_SEED, env_for_playing

GIF_FRAMES = 500
SMOOTHING = 16  # episodes


def plot_curve(path: Path, cloning: list[list[float]], episodes: list[list[float]], rows: list[Row]) -> None:
    """
    Draw the action error during cloning, and the return and length of the episodes of training.

    :param path: The PNG file
    :param cloning: The gradient step, the error on the training data and, if there is any, on the held-out data
    :param episodes: The env step, the true return and the length
    :param rows: The verdict, which is drawn as level lines
    """
    figure = Figure(figsize=(13, 4) if episodes else (6, 4), layout="constrained")
    first, *others = figure.subplots(1, 3 if episodes else 1, squeeze=False)[0]
    first.set(title="Cloning", xlabel="Gradient steps", ylabel="Action error")
    if cloning:
        steps, *errors = np.array(cloning).T
        for values, label in zip(errors, ("Training data", "Held-out data"), strict=False):
            first.plot(steps, values, ".-", label=label)
        first.legend(frameon=False)
    for number, axes in enumerate(others):
        steps, values = np.array(episodes).T[[0, number + 1]]
        sums = np.concatenate([[0], values.cumsum()])
        stops = np.arange(1, len(sums))
        starts = np.maximum(0, stops - SMOOTHING)
        axes.plot(steps, values, ".", color="C0", alpha=0.15)
        axes.plot(steps, (sums[stops] - sums[starts]) / (stops - starts), color="C0", label="While exploring")
        for row, color in zip(rows, ("black", "C1", "C3"), strict=False):
            if levels := (row.scores, row.lengths)[number]:
                axes.axhline(float(np.mean(levels)), color=color, linestyle="--", label=row.name)
        axes.set(title=("True return, which training never sees", "Episode length")[number], xlabel="Env steps")
        axes.legend(frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def film(path: Path, model: BaseAlgorithm, env_id: str, env_kwargs: dict[str, Any]) -> str | None:
    """Write the start of one greedy episode as a GIF. If the env does not render here, return the reason."""
    try:
        # Without this, pygame looks for a display and prints an error on a machine that has none.
        with patch.dict(os.environ, SDL_VIDEODRIVER="dummy"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            frames = list(_frames(model, env_id, env_kwargs))
    except Exception as error:  # Renderers fail in ways of their own, and the model is already safe.
        return f"the env's renderer failed ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
    if not frames:
        return "the env does not render"
    save_gif(frames, path, fps=25)
    return None


def _frames(model: BaseAlgorithm, env_id: str, env_kwargs: dict[str, Any]) -> Iterator[np.ndarray]:
    with env_for_playing(model, env_id, env_kwargs) as env:
        env.seed(EVALUATION_SEED)
        obs: Any = env.reset()
        for _ in range(GIF_FRAMES if env.render_mode == "rgb_array" else 0):
            if (frame := env.get_images()[0]) is None:
                return
            yield np.array(frame, np.uint8)
            obs, _, _, infos = env.step(model.predict(obs, deterministic=True)[0])
            if "episode" in infos[0]:
                return
