"""Demonstrations: reading, storing and fitting them to an env. Importing this package does not import PyTorch."""

from sb3_ilcr.demos.demonstrations import Demonstrations, ExpertData
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, Game

__all__ = ["Demonstrations", "EnvInfo", "Episode", "ExpertData", "Game"]
