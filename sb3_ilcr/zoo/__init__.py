"""
Registration with RL Zoo.

``hook.py`` hands each function here the zoo's module that it extends. Nothing that the algorithms import may import
the zoo, since the zoo's import in turn imports the algorithms.
"""

from functools import wraps
from math import gcd
from pathlib import Path
from types import ModuleType
from typing import Any

ALGORITHM_NAMES = ("ilcr", "bc", "gail", "dril", "sqil")
#: The settings that say which demonstrations a run trains on
_DATA_SETTINGS = ("expert_data", "n_demos", "subsample", "columns", "held_out_data")


def default_config(algo: str) -> Path:
    """The YAML file of tuned settings for ``algo``: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    root = package if (package / "hyperparams").is_dir() else package.parent
    return root / "hyperparams" / f"{algo}.yml"


def add_algorithms(rl_zoo3: ModuleType) -> None:
    """Add the algorithms to the zoo's ``--algo`` choices."""
    from sb3_ilcr.baselines import ALGORITHMS

    rl_zoo3.ALGOS.update({name: ALGORITHMS[name] for name in ALGORITHM_NAMES})


def add_search_spaces(hyperparams_opt: ModuleType) -> None:
    """Add the search spaces that ``-optimize`` samples from."""
    from sb3_ilcr.zoo.search import SEARCH_SPACES, convert, sampler

    for name in ALGORITHM_NAMES:
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = sampler(SEARCH_SPACES[name])
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = convert


def _bc_evaluation_period(hyperparams: dict[str, Any]) -> int:
    """
    The step count that makes ``-optimize`` score a BC trial at its last gradient step.

    The zoo spaces its evaluations by env steps, which BC ignores. A trial that ended before the first would score -inf.
    """
    from sb3_ilcr.baselines import BC

    steps = hyperparams.get("pretrain_steps") or gcd(*BC.defaults["pretrain_steps"])
    return int(steps) * hyperparams.get("n_envs", 1)


def _keep_the_runs_data(manager: Any, hyperparams: dict[str, Any], saved: dict[str, Any]) -> None:
    """
    Under ``-i``, drop the data settings that the command does not name, so that the checkpoint's own hold.

    The zoo passes every setting of the YAML file to ``load``, where ``expert_data`` means "train on this instead".
    """
    from sb3_ilcr.checkpoints.archive import Archive
    from sb3_ilcr.checkpoints.references import absolute
    from sb3_ilcr.checkpoints.saving import saved_paths

    in_file = absolute(hyperparams.get("expert_data"))
    if in_file not in (None, "bundled", saved_paths(Archive(manager.trained_agent)).get("expert_data")):
        return
    for name in set(_DATA_SETTINGS) - set(manager.custom_hyperparams or ()):
        hyperparams.pop(name, None)
        saved.pop(name, None)


def _use_the_cores(manager: Any) -> None:
    """Run Atari games on several cores, as ``make_env`` does, unless the command chose another kind of VecEnv."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    from sb3_ilcr.parallel import parallel_if_it_pays

    if manager.vec_env_class is DummyVecEnv and manager.is_atari(manager.env_name.gym_id):
        manager.vec_env_class = parallel_if_it_pays


def add_default_configs(exp_manager: ModuleType) -> None:
    """Make the zoo find the algorithms' YAML files, and use their ``env_kwargs`` for every env that it builds."""
    manager = exp_manager.ExperimentManager
    read = manager.read_hyperparameters
    zoo_folder = Path(str(exp_manager.__file__)).parent

    @wraps(read)
    def read_hyperparameters(self: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.algo not in ALGORITHM_NAMES:
            return read(self)
        hard_coded = [root / "hyperparams" / f"{self.algo}.yml" for root in (zoo_folder, zoo_folder.parent)]
        if Path(self.config) in hard_coded and not Path(self.config).exists():
            self.config = str(default_config(self.algo))
        hyperparams, saved = read(self)
        if env_kwargs := hyperparams.get("env_kwargs"):
            # The zoo takes these from the command line alone for its evaluation env and for record_video, which reads
            # the saved arguments. Both would lose the sticky actions.
            self.eval_env_kwargs = self.eval_env_kwargs or env_kwargs
            self.args.env_kwargs = dict(env_kwargs)
        _use_the_cores(self)
        if self.continue_training:
            _keep_the_runs_data(self, hyperparams, saved)
        if self.algo == "bc" and self.optimize_hyperparameters:
            self.n_timesteps = _bc_evaluation_period(hyperparams)
        return hyperparams, saved

    manager.read_hyperparameters = read_hyperparameters
