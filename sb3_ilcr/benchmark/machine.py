"""The software and hardware that a result came from."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch as th

_PACKAGES = ("sb3_ilcr", "stable_baselines3", "torch", "gymnasium", "numpy", "ale_py", "cv2", "mujoco")


def n_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def current_commit() -> str | None:
    """The commit of the checkout that holds the package, with ``+`` if the package has changed since; else None."""

    def git(*args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=Path(__file__).parents[1], stderr=subprocess.PIPE, text=True)

    try:
        # A virtual environment may lie inside somebody else's repository.
        git("ls-files", "--error-unmatch", "__init__.py")
        return git("rev-parse", "--short=12", "HEAD").strip() + "+" * bool(git("status", "--porcelain", "."))
    except (OSError, subprocess.CalledProcessError):
        return None


def describe_machine(device: th.device) -> dict[str, Any]:
    """The versions of the packages that this process has loaded, and its hardware."""
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    versions = {name: str(sys.modules[name].__version__) for name in _PACKAGES if name in sys.modules}
    return {
        "versions": {"python": platform.python_version(), **versions},
        "hardware": {
            "system": f"{platform.system()} {platform.machine()}",
            "cpu": cpu,
            "cores": n_cores(),
            "threads": th.get_num_threads(),
            "device": th.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        },
    }
