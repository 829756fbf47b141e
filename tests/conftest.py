import os
import signal

import pytest
import torch as th

# The networks here are small, and one thread each leaves room for parallel workers and subprocesses.
os.environ.setdefault("OMP_NUM_THREADS", "1")
th.set_num_threads(1)
# A shell starts background jobs with Ctrl-C ignored, and the tests that press it would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["cpu", "cuda"] if th.cuda.is_available() else ["cpu"])
def device(request):
    return request.param
