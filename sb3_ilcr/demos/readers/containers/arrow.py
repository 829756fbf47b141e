"""Parquet files, and the Arrow folders of Hugging Face's ``datasets``, which imitation writes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from sb3_ilcr.demos.readers.common import Budget, require
from sb3_ilcr.demos.readers.plain import Table, flattened

_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}


def open_parquet(file: IO[bytes] | Path, budget: Budget, where: str) -> Any:
    """Read a file as an Arrow table, once its declared size has passed."""
    parquet = require("pyarrow.parquet", "pyarrow", where)
    metadata = parquet.read_metadata(file)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    sizes = (max(c.total_uncompressed_size, c.num_values * _BYTES.get(c.physical_type, 8)) for c in chunks)
    budget.check(sum(sizes), where)
    # Repeated text is stored once, and stays so.
    texts = list({chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"})
    return parquet.ParquetFile(file, read_dictionary=texts).read(use_threads=False)


def read_parquet(file: IO[bytes], budget: Budget, where: str) -> Table:
    return as_table(open_parquet(file, budget, where), budget, where)


def read_saved_dataset(folder: Path, budget: Budget) -> Table:
    """Read what ``Dataset.save_to_disk`` wrote."""
    pa = require("pyarrow", "pyarrow", str(folder))
    shards = []
    for entry in json.loads((folder / "state.json").read_bytes())["_data_files"]:
        with pa.memory_map(str(folder / Path(entry["filename"]).name)) as file:
            shards.append(pa.ipc.open_stream(file).read_all())
    whole = pa.concat_tables(shards)
    table = as_table(whole.select([name for name in whole.column_names if name != "infos"]), budget, str(folder))
    if {"obs", "acts", "terminal"} <= table.keys():  # imitation's rows are episodes, however short
        table["lengths"] = np.array([len(actions) for actions in table["acts"]])
    return table


def as_table(table: Any, budget: Budget, where: str) -> Table:
    """Copy an Arrow table into arrays, with no Python object per step."""
    budget.spend([table.nbytes], np.uint8, where)
    columns = flattened({name: _joined(table[name]) for name in table.column_names})
    return Table(columns, columns.values(), nested=len(columns) > table.num_columns)


def _joined(column: Any) -> Any:
    return _values(column.combine_chunks())


def _values(array: Any) -> Any:
    array = getattr(array, "storage", array)
    if hasattr(array, "dictionary"):
        labels = np.array([*array.dictionary.to_pylist(), None], dtype=object)
        return labels[array.indices.fill_null(-1).to_numpy()]
    if hasattr(array, "field"):
        return {field.name: _values(part) for field, part in zip(array.type, array.flatten(), strict=True)}
    if hasattr(array, "value_lengths"):
        return _grouped(_values(array.flatten()), array.value_lengths().fill_null(0).to_numpy())
    return array.to_numpy(zero_copy_only=False, writable=True)  # A copy, since a mapped file may be overwritten


def _grouped(values: Any, lengths: np.ndarray) -> Any:
    """Gather the items of each row's list."""
    if isinstance(values, dict):
        return {key: _grouped(part, lengths) for key, part in values.items()}
    if len(lengths) and (lengths == lengths[0]).all():
        return values.reshape(len(lengths), lengths[0], *values.shape[1:])
    stops = lengths.cumsum()
    rows: Iterator[Any] = (values[stop - n : stop] if n else None for n, stop in zip(lengths, stops, strict=True))
    return np.fromiter(rows, object, len(lengths))
