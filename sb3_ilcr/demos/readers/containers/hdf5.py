"""HDF5 files, as nested dicts of arrays that are read on demand."""

from typing import Any

from sb3_ilcr.demos.readers.common import Budget
from sb3_ilcr.demos.readers.plain import Stored


def read_hdf5(node: Any, budget: Budget, where: str) -> Any:
    """Describe an open ``h5py`` file, group or dataset."""
    if hasattr(node, "keys"):
        budget.spend([len(node), 64], "u1", where)  # Links can list one group many times
        return {name: read_hdf5(child, budget, where) for name, child in node.items()}
    if getattr(node, "shape", None) is None:
        return None
    place = f"{where}, dataset {node.name}"

    def read(start: int, stop: int) -> Any:
        budget.spend((stop - start, *node.shape[1:]), node.dtype, place)
        return node[start:stop]

    if not node.shape:
        budget.spend((), node.dtype, place)
        return node[()]
    return read(0, len(node)) if node.dtype.names else Stored(node.shape, read)
