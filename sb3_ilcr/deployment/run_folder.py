"""The folder of one ``train`` command, and the callback that keeps it up to date."""

import json
import os
import time
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.common.files import atomic_write, check_writable
from sb3_ilcr.deployment.measures import action_error

#: The least seconds between checkpoints
SAVE_INTERVAL = 10.0
#: Training goes on at least this many times as long as the last save took before the next
_WORK_PER_SAVE = 50
_CURVE_POINTS, _CURVE_SAMPLES = 20, 256
_FORMAT = "sb3-ilcr-run"


class RunFolder:
    """
    Nothing is written until :meth:`begin`.

    :param path: The folder
    :param settings: What must be the same for an interrupted run to go on
    :param overwrite: Whether to start again, in place of an earlier run
    """

    def __init__(self, path: str | os.PathLike, settings: dict[str, Any], overwrite: bool) -> None:
        self.path = Path(path).expanduser()
        names = ("run.json", "checkpoint.zip", "clone.zip", "model.zip", "curve.png", "agent.gif")
        self._files = [self.path / name for name in names]
        self.record, self.checkpoint, self.clone, self.model, self.curve, self.film = self._files
        if self.path.is_file():
            raise NotADirectoryError(f"{self.path} is a file. Name a folder for the run.")
        for file in self._files:
            check_writable(file)
        settings = json.loads(json.dumps(settings, default=str))
        #: The content of ``run.json``: the settings, the curve's points and, once the run is over, its verdict
        self.state: dict[str, Any] = {"format": _FORMAT, "settings": settings, "cloning": [], "episodes": []}
        self.resumes = not overwrite and any(file.exists() for file in self._files)
        if self.resumes:
            self.state = self._interrupted(settings)

    def _interrupted(self, settings: dict[str, Any]) -> dict[str, Any]:
        advice = "Choose another folder, or pass --overwrite to start again."
        try:
            state = json.loads(self.record.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            state = None
        if not isinstance(state, dict) or state.get("format") != _FORMAT:
            raise FileExistsError(f"{next(file for file in self._files if file.exists())} exists. {advice}")
        if "verdict" in state:
            raise FileExistsError(f"{self.path} holds a finished run. {advice}")
        if differing := [name for name, value in settings.items() if state["settings"].get(name) != value]:
            raise FileExistsError(f"{self.path} holds an interrupted run with other {', '.join(differing)}. {advice}")
        return state

    def begin(self) -> None:
        """Clear away the files of a run that is not resumed."""
        if not self.resumes:
            for file in self._files:
                file.unlink(missing_ok=True)
        self.write()

    def write(self) -> None:
        """Bring ``run.json`` up to date."""
        with atomic_write(self.record) as file:
            file.write(json.dumps(self.state).encode())


class Progress(BaseCallback):
    """
    Notes the curve's points and saves checkpoints, during cloning and after it.

    :param folder: The run's folder
    :param model: The model, whose ``on_cloning_step`` this sets
    """

    model: ImitationAlgorithm

    def __init__(self, folder: RunFolder, model: ImitationAlgorithm) -> None:
        super().__init__()
        self.folder, self.model, self._due = folder, model, time.monotonic() + SAVE_INTERVAL
        model.on_cloning_step = self._on_cloning_step
        # A kill can leave points from after the checkpoint.
        folder.state["episodes"] = [each for each in folder.state["episodes"] if each[0] <= model.num_timesteps]

    def _on_cloning_step(self) -> None:
        points, n_done, n_steps = self.folder.state["cloning"], self.model.n_cloned, self.model.pretrain_steps
        last = points[-1][0] if points else 0
        if n_done > last and (n_done - last >= n_steps / _CURVE_POINTS or n_done == n_steps):
            buffers = [each for each in (self.model.expert_buffer, self.model.held_out_buffer) if each is not None]
            points.append([n_done, *(action_error(self.model, each, _CURVE_SAMPLES) for each in buffers)])
        self._save_if_due()

    def _on_step(self) -> bool:
        ended = [info["episode"] for info in self.locals["infos"] if "episode" in info]
        self.folder.state["episodes"] += [[self.num_timesteps, float(each["r"]), int(each["l"])] for each in ended]
        return True

    def _on_rollout_start(self) -> None:
        self._save_if_due()

    def _save_if_due(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self.save()
            self._due = time.monotonic() + max(SAVE_INTERVAL, _WORK_PER_SAVE * (time.monotonic() - start))

    def save(self) -> None:
        """Write a checkpoint."""
        self.folder.write()
        self.model.save(self.folder.checkpoint)
