"""imitation's ``.pkl`` files, read without importing or calling anything that they name."""

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.demos.episodes import Episode
from sb3_ilcr.demos.readers.arrays import read_arrays
from sb3_ilcr.demos.readers.common import Budget

_ALLOWED = {
    "imitation.data.types": ("Trajectory", "TrajectoryWithRew", "DictObs"),
    "numpy": ("ndarray", "dtype"),
    **dict.fromkeys(("numpy.core.multiarray", "numpy._core.multiarray"), ("_reconstruct", "scalar")),
    **dict.fromkeys(("numpy.core.numeric", "numpy._core.numeric"), ("_frombuffer",)),
    "_codecs": ("encode",),
    "__builtin__": ("bytes",),
}


class _Record:
    """Stands in for an allowed name, and only keeps what the pickle passes to it."""

    args: tuple
    state: Any = None

    def __new__(cls, *args: Any) -> "_Record":
        record = super().__new__(cls)
        record.args = args
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        # The unpickler allocates whatever lengths and memo slots a file declares. This pass only reads.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and argument > len(data):  # type: ignore[operator]
                raise pickle.UnpicklingError(f"memo slot {argument}")
        super().__init__(io.BytesIO(data))
        self._path = path

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if name not in _ALLOWED.get(module, ()):
            raise ValueError(
                f"{self._path}: the pickle refers to {module}.{name}, which is not allowed because loading it could "
                "run code. If you trust the file, unpickle it yourself and pass its arrays or its ReplayBuffer."
            )
        return type(name, (_Record,), {})


def read_pickle(path: Path, budget: Budget) -> Iterator[Episode]:
    """Read a sequence of trajectories or of dicts of arrays, or one of these."""
    budget.spend([path.stat().st_size], np.uint8, str(path))
    budget = Budget(budget.max_bytes)  # A pickle can refer to one array many times
    content = _Unpickler(path).load()
    for number, item in enumerate(content if isinstance(content, list | tuple) else [content]):
        where = f"{path}, episode {number}"
        if isinstance(item, dict):
            arrays = {key: _build(value, budget, where) for key, value in item.items() if key != "infos"}
            yield from read_arrays(arrays, f"{path}, item {number}")
        elif type(item).__name__.startswith("Trajectory"):
            # "terminal" is true at time limits too, so the end stays unknown.
            obs, actions, rewards = (_build(item.state.get(name), budget, where) for name in ("obs", "acts", "rews"))
            yield Episode(obs, actions, rewards, source=where)
        else:
            raise ValueError(f"{where}: found a {type(item).__name__}. Pickle a list of trajectories or of dicts.")


def _build(value: Any, budget: Budget, where: str) -> Any:
    """Turn records into the arrays that they describe."""
    if isinstance(value, dict):
        return dict(zip(value, _build(list(value.values()), budget, where), strict=True))
    if isinstance(value, list | tuple):
        budget.spend([len(value), 8], np.int64, where)
        return [_build(item, budget, where) for item in value]
    if not isinstance(value, _Record):
        return value
    name = type(value).__name__
    if name == "DictObs":
        return _build(value.state["_d"], budget, where)
    if name == "_reconstruct":
        _, shape, dtype, fortran, data = value.state
        order: Any = "F" if fortran else "C"
    elif name == "_frombuffer":
        data, dtype, shape, order = value.args[:4]
    elif name == "scalar":
        (dtype, data), shape, order = value.args, (), "C"
    else:
        raise pickle.UnpicklingError(f"{name} in place of an array")
    if isinstance(data, list):  # An array of objects
        return _build(data, budget, where)
    if isinstance(data, _Record):  # Protocol 2 spells bytes as text
        data = data.args[0].encode("latin-1") if data.args else b""
    dtype = np.dtype(dtype.args[0]).newbyteorder(dtype.state[1])
    budget.spend(shape, dtype, where)
    return np.frombuffer(data, dtype).reshape(shape, order=order)
