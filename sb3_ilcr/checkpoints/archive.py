"""
A checkpoint's zip. It is SB3's, with three differences:

- an entry names the algorithm;
- networks other than the policy are ``.pt`` entries, which ``PPO.load`` passes over;
- pickled functions do not name the folders of their source files.
"""

import base64
import io
import json
import os
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from stable_baselines3.common.save_util import data_to_json, json_to_data

ZipSource: TypeAlias = str | os.PathLike | io.BufferedIOBase

_ALGORITHM = "sb3_ilcr_algorithm"
_FIXES = {"gym": "Run `pip install gym shimmy`.", "numpy": "Run `pip install --upgrade numpy`."}
_STOCK_ENTRIES = ("policy.pth", "policy.optimizer.pth", "pytorch_variables.pth")
#: The entry that gives away the algorithm of a zip from version 0.1
_MARKS = {"contrastive.pth": "ILCR", "discriminator.pth": "GAIL", "ensemble.pth": "DRIL"}


class Archive:
    """
    The entries of any SB3 zip, in memory. Nothing is unpickled until :meth:`attributes` is called.

    :param source: A path, with or without ``.zip``, or an open file
    """

    def __init__(self, source: ZipSource) -> None:
        self.path = find_zip(source) if isinstance(source, str | os.PathLike) else None
        self.name = str(self.path or "The file")
        try:
            with zipfile.ZipFile(self.path or source) as archive:  # type: ignore[arg-type]
                self._entries = {re.sub(r"\.pt$", ".pth", name): archive.read(name) for name in archive.namelist()}
            self._data: dict[str, Any] = json.loads(self._entries.pop("data", "{}"))
        except (zipfile.BadZipFile, json.JSONDecodeError) as error:
            raise ValueError(f"{self.name} is not a whole zip of a model: {error}.") from error
        if "policy.pth" not in self._entries:
            raise ValueError(f"{self.name} is not a Stable-Baselines3 model. Name a zip that model.save() wrote.")

    def __contains__(self, attribute: str) -> bool:
        return attribute in self._data

    @property
    def names_algorithm(self) -> bool:
        """False for the zips of stock SB3 and of version 0.1."""
        return _ALGORITHM in self._entries

    @property
    def algorithm(self) -> str | None:
        """The name of this package's class that wrote the zip, or None if another library's did."""
        if self.names_algorithm:
            return self._entries[_ALGORITHM].decode()
        if marked := [name for entry, name in _MARKS.items() if entry in self._entries]:
            return marked[0]
        # PPO keeps our attributes when it loads a zip of ours, and adds its own.
        if "pretrained" not in self or "clip_range_vf" in self:
            return None
        return "SQIL" if "expert_reward" in self else "OnPolicyImitation" if "n_steps" in self else "BC"

    def attributes(
        self, names: Iterable[str] | None = None, custom_objects: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """
        The saved model's attributes.

        :param names: Those that are wanted, by default all
        :param custom_objects: Values to use in place of saved ones, as in SB3's ``load``
        """
        wanted = {name: self._data[name] for name in (self._data if names is None else names) if name in self}
        try:
            return json_to_data(json.dumps(wanted), custom_objects)
        except ModuleNotFoundError as error:
            fix = _FIXES.get(str(error.name).partition(".")[0], "Install it, or put it on PYTHONPATH.")
            raise ImportError(f"{self.name} was saved with the module {error.name}, which is missing. {fix}") from error

    def for_sb3(self) -> io.BytesIO:
        """The zip as SB3's ``save`` would have written it."""
        file = io.BytesIO()
        _write(file, self._data, self._entries)
        file.seek(0)
        return file

    def write(self, file: BinaryIO, algorithm: str, attributes: dict[str, Any]) -> None:
        """
        Write the zip as a checkpoint of this package.

        :param file: Where to
        :param algorithm: The name of the class
        :param attributes: More attributes to save
        """
        data = self._data | json.loads(data_to_json(attributes))
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                pickled = _without_source_folders(base64.b64decode(value[":serialized:"]))
                value[":serialized:"] = base64.b64encode(pickled).decode()
        entries = {
            name if name in _STOCK_ENTRIES else re.sub(r"\.pth$", ".pt", name): content
            for name, content in self._entries.items()
        }
        _write(file, data, entries | {_ALGORITHM: algorithm.encode()})


def find_zip(path: str | os.PathLike) -> Path:
    """The file that a path names, with or without ``.zip``."""
    for candidate in (Path(path).expanduser(), Path(f"{path}.zip").expanduser()):
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(f"There is no model at {path}.")


def _write(file: BinaryIO, data: dict[str, Any], entries: dict[str, bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("data", json.dumps(data, indent=4))
        for name, content in entries.items():
            archive.writestr(name, content)


def _without_source_folders(pickled: bytes) -> bytes:
    """A lambda, or a class of the user's script, is pickled with the path of its source, which only tracebacks use."""
    steps = list(pickletools.genops(pickled))
    pieces = []
    for (code, argument, start), stop in zip(steps, [*(step[2] for step in steps[1:]), None], strict=True):
        if code.name.endswith("BINUNICODE") and str(argument).endswith(".py") and os.path.isabs(str(argument)):
            name = Path(str(argument)).name.encode()
            pieces.append(pickle.BINUNICODE + len(name).to_bytes(4, "little") + name)
        elif code.name != "FRAME":  # Frames are optional, and their lengths would now be wrong
            pieces.append(pickled[start:stop])
    return b"".join(pieces)
