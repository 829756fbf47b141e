"""Finding a model that RL Zoo trained, and rebuilding its env."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.envs import check_vectorizable, env_spec


@dataclass
class ZooRun:
    """
    A model with the settings that the zoo saved beside it.

    :param model: The model's zip
    :param settings: The folder that holds ``args.yml`` and ``config.yml``
    """

    model: Path
    settings: Path

    @property
    def normalizer(self) -> Path | None:
        """The ``VecNormalize`` file, if the run used one."""
        if not _read(self.settings / "config.yml").get("normalize"):
            return None
        on_hub = self.settings == self.model.parent
        return self.settings / ("vec_normalize.pkl" if on_hub else "vecnormalize.pkl")

    def make_env(self, env_id: str | None = None, env_kwargs: dict[str, Any] | None = None) -> VecEnv:
        """
        Make one copy of the run's env with its wrappers, short of normalisation and stacking.

        :param env_id: An id to use in place of the run's
        :param env_kwargs: Arguments for ``gym.make``, on top of the run's
        """
        from rl_zoo3.utils import get_wrapper_class

        args, config = _read(self.settings / "args.yml"), _read(self.settings / "config.yml")
        for package in ["rl_zoo3.import_envs", *(args.get("gym_packages") or [])]:
            import_module(package)
        wrap: Any = get_wrapper_class(config)
        env = make_vec_env(
            env_spec(env_id or getattr(args["env"], "gym_id", args["env"])).id,
            env_kwargs={**(args.get("env_kwargs") or config.get("env_kwargs") or {}), **(env_kwargs or {})},
            wrapper_class=lambda env: check_vectorizable(wrap(env) if wrap else env),
        )
        vec_wrapper: Any = get_wrapper_class(config, "vec_env_wrapper")
        return env if vec_wrapper is None else vec_wrapper(env)


def find_run(path: Path, env_id: str | None = None) -> ZooRun | None:
    """
    Find the run that a path names. None means that the path is a model that the zoo did not save.

    :param path: A zip in a run's folder, a run's folder (for its final model), a copy of a hub repository,
        or a log folder (for the latest run)
    :param env_id: The env whose runs to choose from in a log folder
    """
    if path.is_file():
        settings = _settings(path.parent)
        return None if settings is None else ZooRun(path, settings)
    if (settings := _settings(path)) is None:
        path, settings = _latest_run(path, env_id)
    args = _read(settings / "args.yml")
    name = _file_name(args["env"])
    model = path / (f"{args['algo']}-{name}.zip" if settings == path else f"{name}.zip")
    if not model.is_file():
        others = ", ".join(sorted(zip_file.name for zip_file in path.glob("*.zip"))) or "none"
        raise FileNotFoundError(f"{path} has no final model, {model.name}. Name another of its zips ({others}).")
    return ZooRun(model, settings)


def download_run(repo_id: str) -> Path:
    """Download a run that the zoo pushed to the Hugging Face Hub, and return its folder."""
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise ImportError(f"Downloading {repo_id} needs `pip install huggingface_hub`.") from error
    return Path(snapshot_download(repo_id, allow_patterns=["*-*.zip", "*.yml", "vec_normalize.pkl"]))


def _latest_run(logs: Path, env_id: str | None) -> tuple[Path, Path]:
    pattern = f"{_file_name(env_id) if env_id else '*'}_[0-9]*"
    folders = [*logs.glob(pattern), *logs.glob(f"*/{pattern}")]
    runs = [(folder, settings) for folder in folders if (settings := _settings(folder))]
    if not runs:
        raise FileNotFoundError(f"{logs} holds no RL Zoo run of {env_id or 'any env'}. Name a run or a model's zip.")
    if len({(folder.parent, settings.name) for folder, settings in runs}) > 1:
        names = ", ".join(sorted(str(folder) for folder, _ in runs))
        raise ValueError(f"{logs} holds runs of several algorithms or envs. Name one of: {names}.")
    # A run's folder is <env>_<number>, or <env>_<number>_<uuid>.
    return max(runs, key=lambda run: int(run[0].name.removeprefix(run[1].name).split("_")[1]))


def _settings(folder: Path) -> Path | None:
    """The zoo keeps a run's settings in a subfolder named after the env, and on the hub beside the model."""
    for args in [*folder.glob("args.yml"), *folder.glob("*/args.yml")]:
        # Read as plain text: until it proves to be this model's, the file gets no say in what is run.
        words = args.read_text(encoding="utf-8").replace("/", "-").replace(":", " ").split()
        if args.with_name("config.yml").is_file() and ("algo" if args.parent == folder else args.parent.name) in words:
            return args.parent
    return None


def _file_name(env_id: str) -> str:
    return env_id.rpartition(":")[2].replace("/", "-")


def _read(path: Path) -> dict[str, Any]:
    # The zoo dumps Python objects. They are trusted as far as the model's zip, which is a pickle.
    return yaml.unsafe_load(path.read_text(encoding="utf-8"))
