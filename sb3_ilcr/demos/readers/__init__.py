"""Choosing the reader for a source. Each gives demonstrations one by one, as lists of games."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.readers.arrays import read_arrays
from sb3_ilcr.demos.readers.common import Budget
from sb3_ilcr.demos.readers.npz import Archive


def source_name(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "expert_data"


def read(source: Any, budget: Budget, where: str = "expert_data") -> Iterator[list[Game]]:
    from sb3_ilcr.demos.demonstrations import Demonstrations

    if isinstance(source, Demonstrations):
        yield from source.demos()
    elif isinstance(source, Mapping):
        yield from ([Game([e])] for e in read_arrays(source, where))
    elif isinstance(source, list | tuple):
        for n, item in enumerate(source):
            games = [game for demo in read(item, budget, f"{where}[{n}]") for game in demo]
            yield games if games[0].env else [Game([e for game in games for e in game.episodes])]
    else:
        with ZipFile(source) as archive:
            yield from ([Game([e])] for e in read_arrays(Archive(archive, budget), str(source)))
