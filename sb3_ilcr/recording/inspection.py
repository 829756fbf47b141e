"""Describing demonstrations in words and numbers."""

import itertools
from collections import Counter
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.buffers import ExpertBuffer
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Demonstrations, EnvInfo, Episode, Game
from sb3_ilcr.demos.conversion.checks.origin import check_origin
from sb3_ilcr.demos.conversion.to_env import convert_to_env
from sb3_ilcr.demos.episodes import obs_name
from sb3_ilcr.demos.live_env import describe_env
from sb3_ilcr.ilcr import ILCR
from sb3_ilcr.recording.models import SavedModel

_MAX_ROWS = 40
_BAR_WIDTH = 30
_BINS = 8
_BATCH = 256


def summarize(demos: Demonstrations) -> str:
    """The counts, lengths, returns, successes, reader's notes, episodes and action histogram, as text."""
    info, episodes = demos.env or EnvInfo(), demos.episodes
    settings = ", ".join(f"{name}={value}" for name, value in info.preprocessing.items())
    ends = Counter(episode.end for episode in episodes)
    facts = {
        "Contents": f"{demos.n_demos} demonstration(s), {demos.n_episodes} episode(s), {len(demos)} steps",
        "Recorded in": (info.env_id or "an unknown env") + (f" ({settings})" if settings else ""),
        "Observations": "; ".join(_observation_ranges(episodes)),
        "Lengths": _spread([len(episode) for episode in episodes]),
        "Returns": "unknown" if demos.returns is None else _spread(demos.returns),
        "Ends": ", ".join(f"{number} {end}" for end, number in ends.most_common()),
    }
    header = f"{'Demo':>4}{'Episode':>9}{'Steps':>8}  {'End':<10}{'Return':>11}"
    if known := [episode.success for episode in episodes if episode.success is not None]:
        unknown = f", and unknown in {len(episodes) - len(known)}" if len(known) < len(episodes) else ""
        facts["Success"] = f"{sum(known)} of {len(known)} episode(s) ({np.mean(known):.0%}){unknown}"
        header += "  Success"
    lines = [f"{name:<14}{text}" for name, text in facts.items()]
    if demos.notes:
        lines += ["", *demos.notes]
    lines += ["", header, *_capped([*_rows(demos)])]
    lines += _action_histograms(episodes, info)
    return _printable(lines)


def check_fit(demos: Demonstrations, env: VecEnv, run_env: bool = False) -> tuple[bool, str]:
    """
    Whether training in the env would accept the demonstrations, and text that says why not, or what that rests on.

    :param run_env: Also replay steps in a copy of an env that is not one of Gymnasium's or Atari's
    """
    name = describe_env(env).env_id or "the env"
    try:
        converted = convert_to_env(demos, env)
        findings = check_origin(demos, converted, run_env)
    except ValueError as error:
        return False, _printable([f"Does not fit {name}: {error}"])
    verdict = f"Loads into {name}, but may not be from it." if findings.doubts else f"Fits {name}, as far as checked."
    lines = [verdict, *(f"Doubtful: {doubt}" for doubt in findings.doubts)]
    topics = {"Converted": converted.conversions, "Checked": findings.checked, "Not checked": findings.unchecked}
    lines += [f"{topic}: {'; '.join(phrases)}." for topic, phrases in topics.items() if phrases]
    return True, _printable(lines)


def select_episode(demos: Demonstrations, number: int) -> Demonstrations:
    """One episode, counted from 0, with the record of its env."""
    if not 0 <= number < demos.n_episodes:
        raise ValueError(f"There is no episode {number}. Choose one from 0 to {demos.n_episodes - 1}.")
    episode, game = [(episode, game) for game in demos.games for episode in game.episodes][number]
    # One episode may not pass the comparisons with the env that the whole set did.
    return Demonstrations([Game([episode], env=game.env, any_env=True)])


def recorded_env_id(demos: Demonstrations) -> str | None:
    """The recording's env id if it is registered already. A file may not name a module to import."""
    env_id = (demos.env or EnvInfo()).env_id
    return env_id if env_id in gym.registry else None


def episode_energies(saved: SavedModel, episode: Demonstrations) -> tuple[np.ndarray, float]:
    """The energy of each step under a saved ILCR model, and the model's threshold."""
    model = saved.model
    if not isinstance(model, ILCR) or model.energy_threshold is None:
        raise ValueError(f"{saved.path} has no energy threshold. Name an ILCR model that has been trained.")
    buffer = ExpertBuffer(episode, saved.env)
    batches = (buffer.observations(slice(start, start + _BATCH)) for start in range(0, len(buffer), _BATCH))
    return np.concatenate([model.energy(batch) for batch in batches]), float(model.energy_threshold)


def _printable(lines: list[str]) -> str:
    """Names come from the file, and must not steer the terminal."""
    return "\n".join("".join(char if char.isprintable() else "?" for char in line).rstrip() for line in lines)


def _spread(values: list[int] | list[float]) -> str:
    return f"mean {np.mean(values):.1f} +/- {np.std(values):.1f}, from {min(values):g} to {max(values):g}"


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MAX_ROWS else [*lines[:_MAX_ROWS], f"... and {len(lines) - _MAX_ROWS} more"]


def _observation_ranges(episodes: list[Episode]) -> Iterator[str]:
    kinds: dict[str, list[np.ndarray]] = {}
    for episode in episodes:
        for key, obs in parts(episode.obs).items():
            kinds.setdefault(f"{obs_name(key) if key else ''} {obs.shape[1:]} {obs.dtype}".strip(), []).append(obs)
    for kind, arrays in kinds.items():
        yield f"{kind}, from {min(obs.min() for obs in arrays):.4g} to {max(obs.max() for obs in arrays):.4g}"


def _rows(demos: Demonstrations) -> Iterator[str]:
    """A row for each episode. A game's return stands beside its last."""
    numbers = itertools.count()
    for demo, games in enumerate(demos.demos()):
        for game in games:
            for episode in game.episodes:
                score = f"{game.score:g}" if game.score is not None and episode is game.episodes[-1] else ""
                success = {None: "", True: "yes", False: "no"}[episode.success]
                yield f"{demo:>4}{next(numbers):>9}{len(episode):>8}  {episode.end:<10}{score:>11}  {success}"


def _action_histograms(episodes: list[Episode], info: EnvInfo) -> list[str]:
    arrays = [episode.actions.reshape(len(episode), -1) for episode in episodes]
    if len({array.shape[1] for array in arrays}) > 1:
        return ["", "The episodes' actions differ in shape."]
    columns, lines = np.concatenate(arrays).astype(np.float64).T, []
    for index, column in enumerate(columns[:_MAX_ROWS]):
        counts = _counts(column, info)
        width, most = max(map(len, counts)), max(counts.values())
        lines += ["", "Actions" if len(columns) == 1 else f"Actions, dimension {index} of {len(columns)}"]
        lines += [
            f"  {label:<{width}}{count:>8}{count / len(column):>7.1%}  {'#' * round(_BAR_WIDTH * count / most)}"
            for label, count in counts.items()
        ]
    return lines


def _counts(column: np.ndarray, info: EnvInfo) -> dict[str, int]:
    """How often each value occurs, those of the space that never do included, or else a few bins."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1 or (len(values) <= _MAX_ROWS and (values == values.round()).all()):
        space, names = info.action_space, dict(enumerate(info.action_meanings or []))
        small = isinstance(space, gym.spaces.Discrete) and space.n <= _MAX_ROWS
        found = dict.fromkeys(space.start + np.arange(space.n) if small else [], 0)  # type: ignore[union-attr]
        found.update(zip(values, counts, strict=True))
        return {f"{value:g} {names.get(value, '')}": count for value, count in sorted(found.items())}
    counts, edges = np.histogram(column, _BINS)
    digits = max(0, 1 - int(np.floor(np.log10(edges[1] - edges[0]))))
    labels = (f"{low:+.{digits}f} to {high:+.{digits}f}" for low, high in itertools.pairwise(edges))
    return dict(zip(labels, counts, strict=True))
