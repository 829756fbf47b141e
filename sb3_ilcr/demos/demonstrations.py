"""The in-memory form of a set of demonstrations."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate, islice
from typing import Any, TypeAlias

import numpy as np

from sb3_ilcr.common.checks import check_count, check_number
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.episodes import Episode, Game
from sb3_ilcr.demos.frames import FrameStore
from sb3_ilcr.demos.native import write_native
from sb3_ilcr.demos.readers.columns import Columns, as_choices
from sb3_ilcr.demos.readers.common import MAX_BYTES, Budget, OutOfMemoryError, Reading
from sb3_ilcr.demos.sources import read

ExpertData: TypeAlias = "str | os.PathLike | Demonstrations | Mapping[str, Any] | Sequence[Any]"


class Demonstrations:
    """
    Recorded games, as they were recorded. ``len()`` counts their steps. Most code starts from :meth:`load`.

    :param games: The games
    :param games_per_demo: How many consecutive games form each demonstration, as ``n_demos`` counts them.
        By default each game is one.
    :param notes: Sentences on how the source was read, and on anything that was left out
    """

    def __init__(
        self, games: Iterable[Game], games_per_demo: Sequence[int] | None = None, notes: Iterable[str] = ()
    ) -> None:
        self.games, self.notes = list(games), list(notes)
        self.games_per_demo = [1] * len(self.games) if games_per_demo is None else list(games_per_demo)
        if not self.games:
            raise ValueError("Demonstrations need at least one game.")
        if sum(self.games_per_demo) != len(self.games) or min(self.games_per_demo) < 1:
            raise ValueError(f"games_per_demo={self.games_per_demo} does not divide up {len(self.games)} games.")

    @classmethod
    def load(
        cls,
        source: ExpertData,
        n_demos: int | None = None,
        columns: Columns | None = None,
        *,
        env: Any = None,
        max_bytes: int = MAX_BYTES,
    ) -> "Demonstrations":
        """
        Read and check demonstrations in any supported format. No code in a file is ever run.

        :param source: A file, a folder, a Minari dataset or its id, a dict of arrays, a DataFrame, a list of steps,
            an SB3 ``ReplayBuffer``, a ``Demonstrations``, or a list of these, each of which is then one demonstration
        :param n_demos: Keep only the first so many demonstrations
        :param columns: The source's own names or positions for any of ``obs``, ``actions``, ``episode`` and the
            other roles, such as ``{"obs": ["position", "speed"], "actions": "push"}``
        :param env: An env or its ``EnvInfo``. Its spaces settle a layout that could be read in two ways.
        :param max_bytes: Refuse files that together declare more data than this
        """
        if n_demos is not None:
            check_count("n_demos", n_demos)
        reading = Reading(Budget(max_bytes), as_choices(columns), env, partial=n_demos is not None)
        name = source if isinstance(source, str | os.PathLike) else "expert_data"
        try:
            demos = _gather(islice(read(source, reading), n_demos))
        except MemoryError as error:
            raise OutOfMemoryError(
                f"{name}: there is not enough memory to load this. Load fewer demonstrations with n_demos."
            ) from error
        if not demos:
            raise ValueError(f"{name} holds no episodes. Pass a recording with at least one step.")
        if n_demos is not None and len(demos) < n_demos:
            raise ValueError(
                f"n_demos={n_demos}, but {name} holds only {len(demos)} demonstration(s). "
                "Lower n_demos, or record more."
            )
        return cls([game for demo in demos for game in demo], [len(demo) for demo in demos], reading.notes)

    def save(self, path: str | os.PathLike) -> None:
        """Write the native format under exactly this name. An interruption leaves any earlier file whole."""
        write_native(list(self.demos()), path)

    def demos(self) -> Iterator[list[Game]]:
        """The games of each demonstration."""
        for size, stop in zip(self.games_per_demo, accumulate(self.games_per_demo), strict=True):
            yield self.games[stop - size : stop]

    def without_env(self) -> "Demonstrations":
        """The same data with no record of its env, to train on purpose in another one."""
        games = [copy(game) for game in self.games]
        for game in games:
            game.env, game.any_env = None, True
        return Demonstrations(games, self.games_per_demo, self.notes)

    def select(self, indices: int | slice | Iterable[int]) -> "Demonstrations":
        """
        Keep some demonstrations. Like :meth:`filter` and :meth:`split`, this shares the arrays and changes nothing.

        :param indices: Their numbers from 0 in the order wanted, a slice, or one boolean for each
        """
        demos = list(self.demos())
        wanted = list(indices) if isinstance(indices, Iterable) else indices
        try:
            numbers = np.arange(len(demos))[wanted].reshape(-1)
        except IndexError as error:
            raise ValueError(f"Cannot select {wanted!r} from {len(demos)} demonstration(s): {error}") from None
        return self._with([demos[number] for number in numbers], f"{wanted!r} selects no demonstration.")

    def filter(self, keep: Callable[[Episode], Any]) -> "Demonstrations":
        """
        Keep some episodes, as in ``demos.filter(lambda episode: episode.success)``.

        :param keep: Says whether to keep an episode. A game that loses some of its episodes no longer has a score.
        """
        demos = [[kept for game in demo if (kept := _filtered(game, keep))] for demo in self.demos()]
        unknown = all(episode.success is None for episode in self.episodes)
        hint = " None of them records success." if unknown else ""
        return self._with(demos, f"The filter keeps none of the {self.n_episodes} episodes.{hint}")

    def split(self, held_out: float = 0.2, seed: int = 0) -> tuple["Demonstrations", "Demonstrations"]:
        """
        Set some demonstrations aside at random, and return the rest and those, each in their present order.

        :param held_out: A share below 1, which is rounded to at least one demonstration, or their number
        :param seed: The same seed gives the same split
        """
        if 0 < check_number("held_out", held_out) < 1:
            count = max(1, min(round(held_out * self.n_demos), self.n_demos - 1))
        else:
            count = check_count("held_out", held_out)
        if count >= self.n_demos:
            raise ValueError(
                f"Holding out {count} of {self.n_demos} demonstration(s) leaves none to train on. Each file of a list "
                "or folder is one; to split by game, call Demonstrations(demos.games).split()."
            )
        aside = np.random.default_rng(seed).permutation(self.n_demos) < count
        return self.select(~aside), self.select(aside)

    def _with(self, demos: list[list[Game]], if_empty: str) -> "Demonstrations":
        if not any(demos):
            raise ValueError(if_empty)
        sizes = [len(demo) for demo in demos if demo]
        return Demonstrations([game for demo in demos for game in demo], sizes, self.notes)

    @property
    def episodes(self) -> list[Episode]:
        """Every episode, in order."""
        return [episode for game in self.games for episode in game.episodes]

    @property
    def n_episodes(self) -> int:
        """The number of episodes as the env reports them."""
        return sum(len(game.episodes) for game in self.games)

    @property
    def n_demos(self) -> int:
        """The number of demonstrations."""
        return len(self.games_per_demo)

    @property
    def returns(self) -> list[float] | None:
        """The true score of each game, or None unless all are known."""
        scores = [game.score for game in self.games if game.score is not None]
        return scores if len(scores) == len(self.games) else None

    @property
    def env(self) -> EnvInfo | None:
        """The env of the first game that records one."""
        return next((game.env for game in self.games if game.env is not None), None)

    def __len__(self) -> int:
        return sum(map(len, self.episodes))

    def __repr__(self) -> str:
        return f"<Demonstrations: {self.n_demos} demonstrations, {self.n_episodes} episodes, {len(self)} steps>"


def _filtered(game: Game, keep: Callable[[Episode], Any]) -> Game | None:
    episodes = [episode for episode in game.episodes if keep(episode)]
    if len(episodes) in (0, len(game.episodes)):
        return game if episodes else None
    rest = game.with_episodes(episodes)
    rest.score = None
    return rest


def _gather(demos: Iterable[list[Game]]) -> list[list[Game]]:
    """Move the observations into one array as they are read, which ``ExpertBuffer`` can then share."""
    stores: dict[tuple, FrameStore] = defaultdict(FrameStore)
    gathered, places = [], []
    for demo in demos:
        games = [game.with_episodes([copy(episode) for episode in game.episodes]) for game in demo]
        for episode in (episode for game in games for episode in game.episodes):
            place = {}
            for key, frames in parts(episode.obs).items():
                kind = (key, frames.shape[1:], frames.dtype)
                start = stores[kind].add(frames)
                place[key] = (kind, slice(start, start + len(frames)))
            episode.obs = {}  # Lets go of the reader's array
            places.append((episode, place))
        gathered.append(games)
    arrays = {kind: store.finish() for kind, store in stores.items()}
    for episode, place in places:
        episode.obs = whole({key: arrays[kind][rows] for key, (kind, rows) in place.items()})
    return gathered
