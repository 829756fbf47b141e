"""Episodes and games, checked as far as they can be without an env."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.readers.plain import flattened

Observations = np.ndarray | dict[str, np.ndarray]
End = Literal["terminated", "truncated", "unknown"]


def obs_name(key: str) -> str:
    """How messages name one of the :func:`parts`."""
    return f"obs[{key!r}]" if key else "obs"


def first_step(wrong: np.ndarray) -> int:
    """The first row of a mask that holds a true value."""
    return int(np.unravel_index(wrong.argmax(), wrong.shape)[0])


def _without_objects(values: Any) -> Any:
    """Turn arrays of objects, which may hold more of them, into lists."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    if isinstance(values, list) and values and getattr(values[0], "dtype", None) == np.dtype(object):
        return [_without_objects(value) for value in values]
    return values


def as_numbers(values: Any, name: str, where: str) -> np.ndarray:
    """Turn one value per step into a numeric array, without a copy where it is one already."""
    values = _without_objects(values)
    try:
        array = np.asarray(values)
    except ValueError:
        shapes = [np.asarray(value, dtype=object).shape for value in values]
        step = next((step for step, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(
            f"{where}: {name} is uneven at step {step}, which has shape {shapes[step]} (step 0 has {shapes[0]}). "
            "Give every step the same shape, and pass separate episodes as a list of dicts."
        ) from None
    if array.ndim == 0:
        raise ValueError(f"{where}: {name} is a single {type(values).__name__}. Give an array with one row per step.")
    if array.size and array.dtype.kind in "US":
        raise ValueError(
            f"{where}: {name} holds text, such as {str(array.flat[0])!r}. Store numbers; if these are paths of "
            "image files, as Stable-Baselines 2 writes them, read the images into a uint8 array."
        )
    if array.size and array.dtype.kind not in "biuf":
        raise ValueError(f"{where}: {name} holds values that are not numbers ({array.dtype}), such as None. Fix them.")
    return array


def as_observations(obs: Any, where: str) -> dict[str, np.ndarray]:
    """The :func:`parts` of an array, a dict of arrays or a list with one dict per step."""
    if isinstance(obs, list | tuple | np.ndarray) and np.iterable(obs) and len(obs) and isinstance(obs[0], Mapping):
        for step, value in enumerate(obs):
            if not isinstance(value, Mapping) or value.keys() != obs[0].keys():
                raise ValueError(f"{where}: obs has other keys at step {step} than at step 0. Use the same keys.")
        steps = [flattened(value) for value in obs]
        obs = {key: [value.get(key) for value in steps] for key in steps[0]}
    arrays = {key: as_numbers(values, obs_name(key), where) for key, values in parts(obs).items()}
    lengths = {key: len(array) for key, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"{where}: the entries of obs have lengths {lengths}. Give each one row per step.")
    return arrays


@dataclass(eq=False)
class Episode:
    """
    One episode as the env reports it, which is one life under ``AtariWrapper``.

    :param obs: T or T+1 observations: an array, or a dict of arrays
    :param actions: T actions
    :param rewards: T rewards. They are only reported, never trained on.
    :param end: "terminated", "truncated" or "unknown"
    :param source: Where the episode came from, for messages
    :param success: Whether the task was solved, as the env's ``is_success`` says, or None if that is unknown
    """

    obs: Observations
    actions: np.ndarray
    rewards: np.ndarray | None = None
    end: End = "unknown"
    source: str = "expert_data"
    success: bool | None = None

    def __post_init__(self) -> None:
        obs = as_observations(self.obs, self.source)
        self.obs, self.actions = whole(obs), as_numbers(self.actions, "actions", self.source)
        self.success = None if self.success is None else bool(self.success)
        if len(self) == 0:
            raise ValueError(f"{self.source}: the episode is empty. Remove it, or record at least one step.")
        if self.n_obs - len(self) not in (0, 1):
            raise ValueError(
                f"{self.source}: {self.n_obs} observations do not go with {len(self)} actions. "
                "Give one observation per action, and optionally the final one."
            )
        if self.end not in get_args(End):
            raise ValueError(f"{self.source}: end is {self.end!r}. Use one of {get_args(End)}.")
        arrays = {obs_name(key): array for key, array in obs.items()} | {"actions": self.actions}
        if self.rewards is not None:
            self.rewards = arrays["rewards"] = as_numbers(self.rewards, "rewards", self.source).reshape(-1)
            if len(self.rewards) != len(self):
                raise ValueError(
                    f"{self.source}: {len(self.rewards)} rewards do not go with {len(self)} actions. "
                    "Give one reward per action, or none."
                )
        for name, array in arrays.items():
            if array.size == 0:
                raise ValueError(f"{self.source}: {name} has the empty shape {array.shape}. Give each step a value.")
            if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                step = first_step(~np.isfinite(array))
                raise ValueError(f"{self.source}: {name} is NaN or infinite at step {step}. Fix or remove that step.")

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def n_obs(self) -> int:
        """The number of observations: one more than the steps if the final one was kept."""
        return len(next(iter(parts(self.obs).values())))

    @property
    def total_reward(self) -> float | None:
        """The sum of the rewards, if there are any."""
        return None if self.rewards is None else float(self.rewards.sum(dtype=np.float64))


@dataclass(eq=False)
class Game:
    """
    The episodes from one true reset to the next: all the lives of an Atari game, and elsewhere just one.

    :param episodes: The episodes, in order
    :param score: The true return. The default is the sum of the episodes' rewards, if all have some.
    :param env: The env that it was played in, if known
    :param any_env: Whether to train on it without comparing its content with the env's
    """

    episodes: list[Episode]
    score: float | None = None
    env: EnvInfo | None = None
    any_env: bool = False

    def __post_init__(self) -> None:
        if not self.episodes:
            raise ValueError("A game needs at least one episode.")
        totals = [total for episode in self.episodes if (total := episode.total_reward) is not None]
        if self.score is not None:
            self.score = float(self.score)
        elif len(totals) == len(self.episodes):
            self.score = sum(totals)

    def with_episodes(self, episodes: list[Episode]) -> "Game":
        """A copy that keeps the score, even an unknown one, where the constructor would add up the rewards."""
        game = copy(self)
        game.episodes = episodes
        return game
