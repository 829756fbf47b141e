"""A vector env that shares its copies among a few processes, this one included."""

import multiprocessing
import signal
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import (
    CloudpickleWrapper,
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
)

from sb3_ilcr.common.observations import map_obs
from sb3_ilcr.common.processes import start_without_main

#: Each process costs about 275 MB, and past this many the network takes most of the time
MAX_PROCESSES = 3
#: With fewer envs to a process, the messages cost as much as they save
MIN_ENVS = 2

EnvMakers = list[Callable[[], gym.Env]]


def default_processes(n_envs: int) -> int:
    """As many as PyTorch has threads, so that ``OMP_NUM_THREADS=1`` keeps a run on one core."""
    if multiprocessing.current_process().daemon:  # Which may not have children
        return 1
    return max(1, min(th.get_num_threads(), MAX_PROCESSES, n_envs // MIN_ENVS))


class _Group(DummyVecEnv):
    """The envs of one process."""

    def reset_with(self, seeds: list[Any], options: list[Any]) -> tuple[VecEnvObs, list[Any]]:
        self._seeds, self._options = seeds, options
        return self.reset(), self.reset_infos

    def step_with(self, actions: np.ndarray) -> tuple[Any, ...]:
        return *self.step(actions), self.reset_infos


def _serve(connection: Connection, makers: CloudpickleWrapper) -> None:
    """Call a group's methods on request, until the parent sends None or ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    group = _Group(makers.var)
    with suppress(EOFError, ConnectionError):
        for name, args, kwargs in iter(connection.recv, None):
            try:
                connection.send((getattr(group, name)(*args, **kwargs), None))
            except Exception as error:
                connection.send((None, error))
    group.close()


def _stop(process: BaseProcess, connection: Connection) -> None:
    with suppress(OSError), connection:
        connection.send(None)
    process.join()


class _Worker:
    """A ``_Group`` in another process."""

    def __init__(self, makers: EnvMakers) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, CloudpickleWrapper(makers)), daemon=True)
        with theirs:
            start_without_main(process)
        self._n_unanswered = 0
        self.close = weakref.finalize(self, _stop, process, self._connection)

    def ask(self, name: str, *args: Any, **kwargs: Any) -> None:
        with suppress(ConnectionError):  # answer() reports it
            self._connection.send((name, args, kwargs))
        self._n_unanswered += 1

    def answer(self) -> Any:
        """The result of the last request. Earlier ones, which an error or Ctrl-C left unread, are dropped."""
        while self._n_unanswered:
            try:
                result, error = self._connection.recv()
            except (EOFError, ConnectionError) as ended:
                raise RuntimeError(
                    "A process that runs some of the envs has ended. With OMP_NUM_THREADS=1, all run in this one."
                ) from ended
            self._n_unanswered -= 1
        if error is not None:
            raise error
        return result


class ParallelVecEnv(VecEnv):
    """
    Gives the same results as ``DummyVecEnv``, on several cores. Pass it to ``make_vec_env`` as ``vec_env_cls``.

    Unlike ``SubprocVecEnv``, it has a few processes for many envs, keeps the first envs in this one, and needs no
    ``if __name__ == "__main__"`` guard. The envs must not draw from global random generators.

    :param env_fns: Functions that each make an env
    :param n_processes: The number of processes, this one included. By default it is :func:`default_processes`.
    """

    def __init__(self, env_fns: EnvMakers, n_processes: int | None = None) -> None:
        n_processes = min(n_processes or default_processes(len(env_fns)), len(env_fns))
        self._shares: list[list[int]] = [each.tolist() for each in np.array_split(range(len(env_fns)), n_processes)]
        self._makers = [[env_fns[index] for index in share] for share in self._shares]
        self._own = _Group(self._makers[0])
        self._started: list[_Worker] = []
        super().__init__(len(env_fns), self._own.observation_space, self._own.action_space)
        self.metadata = self._own.metadata

    @property
    def _workers(self) -> list[_Worker]:
        """They take seconds to start, so an env that only lends its spaces to a model never starts them."""
        if not self._started:
            self._started = [_Worker(each) for each in self._makers[1:]]
        return self._started

    def _everywhere(self, name: str, *values: Any) -> list[Any]:
        """Call a method in all groups at once, each with its share of the values. Return the results by position."""
        own, *others = ([each[share[0] : share[-1] + 1] for each in values] for share in self._shares)
        for worker, arguments in zip(self._workers, others, strict=True):
            worker.ask(name, *arguments)
        return list(zip(getattr(self._own, name)(*own), *(worker.answer() for worker in self._workers), strict=True))

    def _each(self, indices: VecEnvIndices, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method that takes ``indices`` for these envs, one by one."""
        results: list[Any] = []
        for index in map(range(self.num_envs).__getitem__, self._get_indices(indices)):
            group = next(number for number, share in enumerate(self._shares) if index in share)
            arguments = kwargs | {"indices": self._shares[group].index(index)}
            if group == 0:
                results += getattr(self._own, name)(*args, **arguments) or []
            else:
                self._workers[group - 1].ask(name, *args, **arguments)
                results += self._workers[group - 1].answer() or []
        return results

    def reset(self) -> VecEnvObs:
        observations, infos = self._everywhere("reset_with", self._seeds, self._options)
        self.reset_infos = list(chain(*infos))
        self._reset_seeds()
        self._reset_options()
        return _joined(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos, reset_infos = self._everywhere("step_with", self._actions)
        self.reset_infos = list(chain(*reset_infos))
        return _joined(observations), _joined(rewards), _joined(dones), list(chain(*infos))

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env_method("render")

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":  # Every VecEnv wrapper asks for it, and needs it to be the same in all
            return [self._own.render_mode for _ in self._get_indices(indices)]
        return self._each(indices, "get_attr", attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return self._own.has_attr(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._each(indices, "set_attr", attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._each(indices, "env_method", method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._each(indices, "env_is_wrapped", wrapper_class)

    def close(self) -> None:
        self._own.close()
        for worker in self._started:
            worker.close()


def _joined(batches: Sequence[Any]) -> Any:
    return map_obs(lambda *each: np.concatenate(each), *batches)


@contextmanager
def cores_left_to(env: VecEnv) -> Iterator[None]:
    """Keep PyTorch to one thread while a ``ParallelVecEnv`` plays. Idle threads would spin on the workers' cores."""
    if not isinstance(env.unwrapped, ParallelVecEnv):
        yield
        return
    n_threads = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(n_threads)


def parallel_if_it_pays(env_fns: EnvMakers) -> VecEnv:
    """A ``vec_env_cls`` that is ``ParallelVecEnv`` where there are cores and envs enough, and else ``DummyVecEnv``."""
    return ParallelVecEnv(env_fns) if default_processes(len(env_fns)) > 1 else DummyVecEnv(env_fns)
