"""
Pickles and PyTorch's files, read without importing or calling anything that they name.

``torch.load(weights_only=True)`` would refuse the NumPy arrays and named tuples that most recordings hold.
"""

import io
import pickle
import pickletools
from typing import IO, Any
from zipfile import ZipFile

import numpy as np

from sb3_ilcr.demos.readers.common import Budget

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"Double": "f8", "Float": "f4", "Half": "f2", "BFloat16": "u2", "Long": "i8", "Int": "i4"}
_STORAGES |= {"Short": "i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
# Any other call is refused, although none is ever made, since the file is then no plain recording.
_DATA_MODULES = ("numpy", "torch", "collections", "datetime", "pathlib", "argparse", "types", "copyreg", "copy_reg")
_DATA_NAMES = ("encode", "bytes", "bytearray", "set", "frozenset", "range", "slice", "complex")


class _Kind(type):
    """The type of the stand-ins for a pickle's classes and functions."""

    module: str
    where: str

    def __call__(cls, *args: Any) -> Any:
        if cls.module.partition(".")[0] not in _DATA_MODULES and cls.__name__ not in _DATA_NAMES:
            raise cls.refusal()
        return super().__call__(*args)

    def refusal(cls) -> ValueError:
        return ValueError(
            f"{cls.where}: the pickle refers to {cls.module}.{cls.__name__}, which is not allowed because loading it "
            "could run code. If you trust the file, unpickle it yourself and pass its arrays, DataFrame or "
            "ReplayBuffer."
        )


class _Record(metaclass=_Kind):
    """Stands in for an object, and only keeps what the pickle passes to it."""

    args: tuple
    items: list
    entries: dict
    state: Any = None

    def __new__(cls, *args: Any) -> "_Record":
        record = super().__new__(cls)
        record.args, record.items, record.entries = args, [], {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, items: list) -> None:
        self.items.extend(items)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], where: str, storages: dict[str, Any]) -> None:
        super().__init__(file, encoding="latin-1")  # Python 2 keeps the bytes of arrays in strings
        self._where, self._storages = where, storages

    def find_class(self, module: str, name: str) -> type:
        kind = _Kind(name, (_Record,), {"module": module, "where": self._where})
        if module.startswith(("stable_baselines3", "pandas", "joblib")):  # Their attributes are not what they seem
            raise kind.refusal()
        return kind

    def persistent_load(self, reference: Any) -> dict[str, Any]:
        _, kind, key, *_ = reference
        return self._storages.setdefault(key, {"dtype": np.dtype(_STORAGES[kind.__name__.removesuffix("Storage")])})


def _load(file: io.BytesIO, where: str, storages: dict[str, Any]) -> Any:
    """Read one pickle, and stop at its end."""
    start, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(start)
    # The unpickler allocates whatever lengths and memo slots a file declares. This pass only reads.
    for opcode, argument, _ in pickletools.genops(_Latin1Safe(file)):  # type: ignore[arg-type]
        if opcode.name.endswith("PUT") and argument > size:  # type: ignore[operator]
            raise pickle.UnpicklingError(f"memo slot {argument}")
    stop = file.tell()
    file.seek(start)
    content = _Unpickler(file, where, storages).load()
    file.seek(stop)
    return content


class _Latin1Safe:
    """A file for ``pickletools``, which refuses the escaped bytes in the strings of Python 2's default protocol."""

    def __init__(self, file: io.BytesIO) -> None:
        self.read, self._file = file.read, file

    def readline(self) -> bytes:
        return self._file.readline().replace(b"\\", b"/")


def read_pickle(file: IO[bytes], budget: Budget, where: str) -> Any:
    """Read a pickle, several in a row as a list, or the format of ``torch.save`` before PyTorch 1.6."""
    size = file.seek(0, io.SEEK_END)
    budget.check(size, where)
    file.seek(0)
    stream, storages = io.BytesIO(file.read()), dict[str, Any]()
    contents = [_load(stream, where, storages)]
    if contents == [_TORCH_MAGIC]:
        _, _, content, keys = (_load(stream, where, storages) for _ in range(4))
        for key in keys:
            count = int.from_bytes(stream.read(8), "little")
            storages[key]["data"] = stream.read(count * storages[key]["dtype"].itemsize)
        contents = [content]
    while stream.tell() < size:
        contents.append(_load(stream, where, storages))
    return _Builder(budget, where).build(contents if len(contents) > 1 else contents[0])


def read_torch(archive: ZipFile, pickle_name: str, budget: Budget, where: str) -> Any:
    """Read the zip that ``torch.save`` writes."""
    budget.check(sum(member.file_size for member in archive.infolist()), where)
    storages: dict[str, Any] = {}
    content = _load(io.BytesIO(archive.read(pickle_name)), where, storages)
    for key, storage in storages.items():
        storage["data"] = archive.read(f"{pickle_name.removesuffix('.pkl')}/{key}")
    return _Builder(budget, where).build(content)


class _Builder:
    """Turns records into the plain data that they describe."""

    def __init__(self, budget: Budget, where: str) -> None:
        self._budget, self._where = budget, where
        self._built: dict[int, tuple[Any, Any, int]] = {}

    def build(self, value: Any) -> Any:
        if not isinstance(value, dict | list | tuple | _Record):
            return value
        if id(value) in self._built:  # A pickle can refer to one object many times, and each will be a copy
            _, result, n_bytes = self._built[id(value)]
            self._budget.spend([n_bytes], np.uint8, self._where)
            return result
        before = self._budget.spent
        if isinstance(value, _Record):
            result = self._object(value)
        else:
            self._budget.spend([len(value)], np.int64, self._where)
            if isinstance(value, dict):
                result = {self._key(key): self.build(item) for key, item in value.items()}
            else:
                result = type(value)(map(self.build, value))
        self._built[id(value)] = value, result, self._budget.spent - before
        return result

    def _key(self, key: Any) -> Any:
        return self.build(key).item() if type(key).__name__ == "scalar" else key

    def _object(self, record: _Record) -> Any:
        name, args, state = type(record).__name__, record.args, record.state
        module = type(record).module
        if module.startswith("numpy"):
            return self._array(record) if name in ("_reconstruct", "_frombuffer", "scalar") else None
        if name == "_rebuild_tensor_v2":
            return self._tensor(*args[:4])
        if name == "_rebuild_parameter":
            return self.build(args[0])
        if name == "_load_from_bytes":  # The storage of a tensor in an ordinary pickle
            return read_pickle(io.BytesIO(_as_bytes(args[0])), self._budget, self._where)
        if name == "deque":
            return self.build(record.items or next(iter(args), []))
        if name == "_reconstructor":  # How protocols 0 and 1 make an object
            name, module, args = args[0].__name__, args[0].module, args[2] or ()
        if record.entries or record.items:
            return self.build(record.entries or record.items)
        if isinstance(state, dict):
            return self.build(state["_d"] if name == "DictObs" else state)
        if (module.partition(".")[0], name) == ("imitation", "Trajectory"):  # A pickle omits a named tuple's fields
            return dict(zip(("acts", "obs", "rews"), self.build(args[:3]), strict=True))
        return None if module.partition(".")[0] in _DATA_MODULES else self.build(args)

    def _array(self, record: _Record) -> Any:
        order: Any = "C"
        axes = None  # Set for an array that is contiguous in another order than C or F
        if type(record).__name__ == "_reconstruct":
            *_, shape, dtype, fortran, data = record.state
            order = "F" if fortran else "C"
        elif type(record).__name__ == "_frombuffer":
            data, dtype, shape, order = record.args[:4]
            if order == "K":
                order, axes = "C", record.args[4]
        else:
            (dtype, data), shape = record.args, ()
        if isinstance(data, list):  # An array of objects, always listed in C order
            return np.fromiter(self.build(data), object, len(data)).reshape(shape).tolist()
        dtype = np.dtype(dtype.args[0]).newbyteorder(dtype.state[1])
        self._budget.spend(shape, dtype, self._where)
        array = np.frombuffer(_as_bytes(data), dtype).reshape(shape, order=order)
        return array if axes is None else array.transpose(axes)

    def _tensor(self, storage: Any, offset: int, shape: tuple, strides: tuple) -> np.ndarray:
        storage = self.build(storage) if isinstance(storage, _Record) else storage
        dtype = storage["dtype"]
        self._budget.spend(shape, dtype, self._where)
        steps = [stride * dtype.itemsize for stride in strides]
        array: np.ndarray = np.ndarray(shape, dtype, storage["data"], offset * dtype.itemsize, steps)
        return (array.astype(np.uint32) << 16).view(np.float32) if dtype == np.uint16 else array  # bfloat16


def _as_bytes(data: Any) -> Any:
    if isinstance(data, _Record):  # Protocol 2 spells bytes as text
        data = data.args[0] if data.args else b""
    return data.encode("latin-1") if isinstance(data, str) else data
