"""
Running jobs, each in a fresh process with one thread, on this machine or on Dask's workers.

A process of its own keeps a run's random streams apart from its neighbours', and a crash from stopping them.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

#: A picklable function with no arguments but its shared input, and that input, already pickled
Job = tuple[Callable[[Any], dict[str, Any]], bytes]
Outcome = tuple[int, dict[str, Any]]

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


def _isolated(index: int, function: bytes, argument: bytes) -> Outcome:
    environment = {**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", __name__]
    with (
        suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process,
    ):
        assert process.stdin is not None and process.stdout is not None
        process.stdin.writelines([function, argument])
        process.stdin.flush()
        with suppress(EOFError, pickle.UnpicklingError):
            return index, pickle.load(process.stdout)
    return index, {"error": f"The run's process died with status {process.returncode}. Did it run out of memory?"}


def _serve() -> None:
    """Run the job on standard input and answer on standard output. Stop as soon as nobody waits for the answer."""

    def exit_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        function, argument = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
        threading.Thread(target=exit_with_parent, daemon=True).start()
        result = function(argument)
    except Exception:
        result = {"error": traceback.format_exc().strip()}
    sys.stdout.flush()
    with answer:
        pickle.dump(result, answer)


def run_locally(jobs: Sequence[Job], workers: int) -> Iterator[Outcome]:
    """Start the jobs in order, ``workers`` at a time, and yield each one's index and result as it finishes."""
    calls = [partial(_isolated, index, pickle.dumps(function), data) for index, (function, data) in enumerate(jobs)]
    with ThreadPool(workers) as pool:
        yield from pool.imap_unordered(lambda call: call(), calls)


def run_on_dask(jobs: Sequence[Job], scheduler: str) -> Iterator[Outcome]:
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
            client.submit(_isolated, index, pickle.dumps(function), shared[data], priority=-index, pure=False): index
            for index, (function, data) in enumerate(jobs)
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = futures[future], {"error": f"Dask lost the run: {error!r}"}
            future.release()
            yield outcome


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _serve()
