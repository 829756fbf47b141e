"""Working out all that decides a run's result, before it starts."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

from sb3_ilcr.benchmark.data import Source
from sb3_ilcr.benchmark.grid import Run
from sb3_ilcr.benchmark.hyperparams import find_algorithm
from sb3_ilcr.benchmark.rows import digest, plain
from sb3_ilcr.benchmark.training import resolve, train
from sb3_ilcr.benchmark.workers import Job
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.live_env import describe_env
from sb3_ilcr.envs import is_atari, make_env

T = TypeVar("T")


@dataclass
class Plan:
    """A run with all that decides its result, or with the reason why it cannot start."""

    run: Run
    settings: dict[str, Any]
    source: Source
    error: str | None

    @property
    def id(self) -> str:
        """The same for two runs only if they are the same experiment."""
        return digest(self.settings)


def _build(run: Run) -> tuple[dict[str, Any], EnvInfo | None, str | None]:
    """What a run's settings resolve to, and its env. An env or a model that cannot be built fails only its runs."""
    info = None
    try:
        with closing(make_env(run.env, run.n_envs, env_kwargs=run.env_kwargs)) as env:
            info = describe_env(env)
            return resolve(run, env), info, None
    except Exception:
        return {}, info, traceback.format_exc().strip()


class Planner:
    """Plans runs, doing only once whatever several of them share."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def _once(self, compute: Callable[[], T], *key: Any) -> T:
        if (name := digest(plain(key))) not in self._known:
            self._known[name] = compute()
        return self._known[name]

    def plan(self, run: Run) -> Plan:
        """Raises a ``ValueError`` for an unknown algorithm or env, and for bad demonstrations."""
        find_algorithm(run.algo)
        if is_atari(run.env) and isinstance(run.expert_data, dict):
            raise ValueError(f"A demonstrator cannot play {run.env}: record Atari games with `sb3-ilcr record`.")
        model = (run.algo, run.env, run.env_kwargs, run.n_envs, run.steps, run.policy, run.hyperparams)
        resolved, env, error = self._once(partial(_build, run), "model", *model)
        data = (run.expert_data, run.env, run.env_kwargs, run.columns)
        source = self._once(lambda: Source(*data, env), "source", *data)
        settings = asdict(run) | resolved | {"data": source.digest(run), "expert_score": source.expert_score}
        # The content of the data counts, and not where or how it is stored.
        del settings["expert_data"], settings["columns"]
        return Plan(run, settings, source, error)

    def job(self, plan: Plan, device: str, keep_model: bool) -> Job:
        """The work of a run. Runs on the same demonstrations share one copy of them."""
        run = plan.run
        data = self._once(partial(plan.source.pickled, run), "data", id(plan.source), run.demos[0], run.n_demos)
        return pickle.dumps(partial(train, run, plan.settings, device, keep_model)), data
