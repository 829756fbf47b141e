import pickle
import traceback

import pytest

from sb3_ilcr.benchmark import runner


@pytest.fixture
def in_process(monkeypatch, tmp_path):
    """Work in an empty folder, and do a grid's runs in this process, which saves seconds on each."""

    def run_here(jobs, workers):
        for index, (function, argument) in enumerate(jobs):
            try:
                yield index, pickle.loads(function)(pickle.loads(argument))
            except Exception:
                yield index, {"error": traceback.format_exc().strip()}

    monkeypatch.setattr(runner, "run_locally", run_here)
    monkeypatch.chdir(tmp_path)
