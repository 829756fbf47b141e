"""The folders that imitation 1.0 writes: Arrow stream shards with a row per episode."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_ilcr.demos.episodes import Episode
from sb3_ilcr.demos.readers.common import Budget, require


def read_imitation_folder(folder: Path, budget: Budget) -> Iterator[Episode]:
    pa = require("pyarrow", "pyarrow", str(folder))

    def to_numpy(values: Any, name: str, where: str) -> Any:
        """Turn one cell's nested lists into an array, with no Python object per step."""
        shape = [len(values)]
        while hasattr(values, "value_lengths"):
            lengths = np.unique(values.value_lengths().to_numpy(zero_copy_only=False))
            if len(lengths) > 1:
                raise ValueError(f"{where}: {name} is uneven, with lengths {lengths}. Give each step the same shape.")
            shape.append(int(lengths.max(initial=0)))
            values = values.flatten()
        budget.spend([values.nbytes], np.uint8, where)
        # A copy, since the file is mapped and may be overwritten later.
        return values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)

    number = 0
    for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]:
        shard = folder / Path(entry["filename"]).name
        with pa.memory_map(str(shard)) as file:
            for batch in pa.ipc.open_stream(file):
                if not {"obs", "acts"} <= set(batch.schema.names):
                    raise ValueError(
                        f"{shard}: the columns are {batch.schema.names}. Save trajectories, which have 'obs' and "
                        "'acts', with imitation.data.serialize.save."
                    )
                # "terminal" is true at time limits too, so the ends stay unknown. "infos" is jsonpickle.
                names = [name for name in ("obs", "acts", "rews") if name in batch.schema.names]
                for row in range(batch.num_rows):
                    where = f"{folder}, episode {number}"
                    cells = {name: to_numpy(batch[name][row].values, name, where) for name in names}
                    yield Episode(cells["obs"], cells["acts"], cells.get("rews"), source=where)
                    number += 1
