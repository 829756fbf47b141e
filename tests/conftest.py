import os

import pytest
import torch as th

# The networks here are small, and one thread each leaves room for parallel workers and subprocesses.
os.environ.setdefault("OMP_NUM_THREADS", "1")
th.set_num_threads(1)


@pytest.fixture(params=["cpu", "cuda"] if th.cuda.is_available() else ["cpu"])
def device(request):
    return request.param
