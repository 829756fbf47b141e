"""D4RL's flat HDF5 files, and robomimic's with a group per demonstration."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.demos.episodes import Episode
from sb3_ilcr.demos.readers.arrays import read_arrays, select
from sb3_ilcr.demos.readers.common import Budget, natural_order, require


def read_hdf5(path: Path, budget: Budget) -> Iterator[Episode]:
    h5py = require("h5py", "h5py", str(path))

    def load(node: Any) -> np.ndarray | dict[str, Any]:
        if isinstance(node, h5py.Group):
            return {key: load(child) for key, child in node.items()}
        budget.spend(node.shape, node.dtype, f"{path}, dataset {node.name}")
        return node[()]

    with h5py.File(path, "r") as file:
        if not isinstance(file.get("data"), h5py.Group):
            yield from read_arrays({role: load(node) for role, node in select(file, str(path)).items()}, str(path))
            return
        for name in sorted(file["data"], key=natural_order):
            where = f"{path}, data/{name}"
            nodes = select(file["data"][name], where)
            # robomimic's "dones" is set on every step at which the task is solved, and ends nothing.
            yield from read_arrays({role: load(node) for role, node in nodes.items() if role != "dones"}, where)
