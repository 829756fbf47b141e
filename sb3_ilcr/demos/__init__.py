"""Demonstrations: reading, storing and converting them to an env. Importing this package does not import PyTorch."""

from sb3_ilcr.demos.demonstrations import Demonstrations, ExpertData
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.readers.columns import Columns, parse_columns

__all__ = ["Columns", "Demonstrations", "EnvInfo", "Episode", "ExpertData", "Game", "parse_columns"]
