"""
Running jobs, each in a fresh process with one thread, on this machine or on Dask's workers.

A process of its own keeps a run's random streams apart from its neighbours', and a crash from stopping them.
"""

import multiprocessing
import os
import pickle
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from sb3_ilcr.common.processes import start_without_main

#: A function that returns a dict, and its one argument, which many jobs may share. Both are pickled, so that a new
#: process can limit its threads before it imports PyTorch.
Job = tuple[bytes, bytes]
Outcome = tuple[int, dict[str, Any]]

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(job: Job, results: Connection) -> None:
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, "1"))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            function, argument = map(pickle.loads, job)
            result = function(argument)
        except Exception:
            result = {"error": traceback.format_exc().strip()}
        results.send(result)


def _start(job: Job) -> tuple[Any, BaseProcess]:
    """Start a job, and return the connection on which its result arrives, and its process."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, sender))
    with sender:
        start_without_main(process)
    return receiver, process


def _finish(receiver: Any, process: BaseProcess) -> dict[str, Any]:
    try:
        with receiver:
            result = receiver.recv()
    except (EOFError, OSError):
        result = None
    process.join(timeout=10)
    process.kill()  # An env's own threads may keep it alive
    return result or {"error": f"The run's process died with status {process.exitcode}. Did it run out of memory?"}


def run_locally(jobs: Sequence[Job], workers: int) -> Generator[Outcome, None, None]:
    """Start the jobs in order, ``workers`` at a time, and yield each one's index and result as it finishes."""
    waiting = deque(enumerate(jobs))
    running: dict[Any, tuple[int, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                index, job = waiting.popleft()
                receiver, process = _start(job)
                running[receiver] = index, process
            for receiver in wait(running):
                index, process = running.pop(receiver)
                yield index, _finish(receiver, process)
    finally:
        for _, process in running.values():
            process.kill()


def _dask_task(function: bytes, argument: bytes) -> dict[str, Any]:
    # Dask's workers are daemons, which may not start processes lest those outlive them. These never do.
    multiprocessing.current_process().daemon = False
    return _finish(*_start((function, argument)))


def run_on_dask(jobs: Sequence[Job], scheduler: str) -> Generator[Outcome, None, None]:
    """The same on a Dask cluster, which starts a lost worker's jobs again on another."""
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise ImportError("A scheduler needs Dask: pip install 'dask[distributed]'") from error

    with Client(scheduler, set_as_default=False) as client:
        with warnings.catch_warnings():
            # Scattered data would be lost with its worker. As a task it stays on the scheduler, which is the point.
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = {data: client.submit(bytes, data) for data in {data for _, data in jobs}}
        futures = {
            client.submit(_dask_task, function, shared[data], priority=-index, pure=False): index
            for index, (function, data) in enumerate(jobs)
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = {"error": f"Dask lost the run: {error!r}"}
            future.release()
            yield futures[future], result
