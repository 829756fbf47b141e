"""Recording an expert's play."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_ilcr.common.checks import check_count
from sb3_ilcr.demos import Demonstrations, Game
from sb3_ilcr.recording.actors import Actor, function_actor, model_actor
from sb3_ilcr.recording.games import logging_games
from sb3_ilcr.recording.keyboard import Keyboard
from sb3_ilcr.recording.models import EnvSource, NormalizerSource, as_vec_env, env_for, load_model
from sb3_ilcr.recording.outputs import check_output


def record(
    expert: Any,
    env: EnvSource = None,
    path: str | os.PathLike | None = None,
    n_episodes: int = 10,
    *,
    seed: int = 0,
    deterministic: bool = True,
    env_kwargs: dict[str, Any] | None = None,
    vec_normalize: NormalizerSource = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
    verbose: int = 1,
) -> Demonstrations:
    """
    Record raw single frames, actions and true scores. Ctrl-C stops early, and keeps every finished episode.

    :param expert: A model or anything else with SB3's ``predict``; the path of a model's zip or an RL Zoo folder;
        a Hugging Face Hub id; a function from one observation to one action; or a :class:`Keyboard` or "keyboard"
    :param env: A Gymnasium id, env or VecEnv. A zoo run and a model that has an env need none. A model's
        normalisation and frame stack are added if the env lacks them.
    :param path: Where to save the recording, if anywhere
    :param n_episodes: How many to record. An Atari game counts once, whatever its lives.
    :param seed: Seeds the env and the global random generators
    :param deterministic: Whether a model acts greedily
    :param env_kwargs: Arguments for ``gym.make``, when the env is built from an id or a zoo run
    :param vec_normalize: The file of a model's ``VecNormalize``, or False for none. A zoo run knows its own.
    :param trust_remote_code: Allow a download from the hub. Loading any model runs code from its file.
    :param overwrite: Allow replacing a file at ``path``
    :param verbose: From 1, show progress and print the returns
    """
    check_count("n_episodes", n_episodes)
    if seed < 0:
        raise ValueError(f"seed must not be negative, and is {seed}.")
    target = None if path is None else check_output(path, overwrite)
    if isinstance(expert, str) and expert == "keyboard":
        expert = Keyboard()
    if env is None and isinstance(expert, BaseAlgorithm):
        env = expert.get_env()
    made_here = env is None or isinstance(env, str)
    if env_kwargs and not made_here:
        raise ValueError("env_kwargs cannot change an env that is already made. Pass its id as env.")

    if isinstance(expert, str | os.PathLike):
        _, expert, venv = load_model(expert, env, env_kwargs, vec_normalize, trust_remote_code)
    elif isinstance(expert, BaseAlgorithm):
        normalizer = expert.get_vec_normalize_env() if vec_normalize is None else vec_normalize
        venv = env_for(expert.policy, vars(expert), env, env_kwargs, normalizer)
    elif vec_normalize:
        raise ValueError("vec_normalize goes with an SB3 model. For another expert, wrap the env in VecNormalize.")
    else:
        shown = {"render_mode": "rgb_array"} if isinstance(expert, Keyboard) else {}
        venv = as_vec_env(env, shown | (env_kwargs or {}))

    with ExitStack() as stack:
        if made_here:
            stack.callback(venv.close)
        if isinstance(expert, Keyboard):
            actor = stack.enter_context(expert.playing(venv))
        elif hasattr(expert, "predict"):
            actor = model_actor(expert, venv, deterministic)
        elif callable(expert):
            actor = function_actor(expert, venv)
        else:
            raise ValueError(f"Cannot record from {expert!r}. Pass a model, its path, a function or 'keyboard'.")
        games = _play(actor, venv, n_episodes, seed, verbose)
        # From here on, a second Ctrl-C would lose what the first one kept.
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        return _finish(games, target, overwrite, verbose)


def _play(actor: Actor, env: VecEnv, n_games: int, seed: int, verbose: int) -> list[Game]:
    hidden = None if verbose >= 1 else True  # None shows the bar on a terminal only
    with (
        logging_games(env, n_games) as (env, log),
        tqdm(total=n_games, desc="Recording", unit="episode", miniters=0, leave=False, disable=hidden) as bar,
        suppress(KeyboardInterrupt),
    ):
        set_random_seed(seed)
        env.seed(seed)
        env.action_space.seed(seed)
        obs, starts = env.reset(), np.ones(env.num_envs, dtype=bool)
        n_reported = n_steps = 0
        while n_reported < n_games:
            obs, _, starts, _ = env.step(actor(obs, starts))
            n_steps += env.num_envs
            for game in log.finished[n_reported:]:
                n_reported += 1
                if verbose >= 1:
                    length = sum(map(len, game.episodes))
                    bar.write(f"Episode {n_reported} of {n_games}: return {game.score:g} in {length} steps")
            bar.set_postfix_str(f"{n_steps} steps", refresh=False)
            bar.update(n_reported - bar.n)
    if verbose >= 1 and len(log.games) > len(log.finished):
        print("Kept the finished lives of the game in progress, with its score so far.")
    return log.games


def _finish(games: list[Game], path: Path | None, overwrite: bool, verbose: int) -> Demonstrations:
    if not games:
        raise ValueError("The recording stopped before any episode had finished, so nothing was saved.")
    demos = Demonstrations(games)
    if verbose >= 1:
        returns = np.array(demos.returns)
        print(f"Mean return {returns.mean():.2f} +/- {returns.std():.2f} over {len(games)}, {len(demos)} steps in all")
    if path is not None:
        free = path
        if path.exists() and not overwrite:
            free = next(name for n in count(1) if not (name := path.with_stem(f"{path.stem}-{n}")).exists())
        demos.save(free)
        if verbose >= 1 or free != path:
            print(f"Saved to {free}" + ("" if free == path else f", since {path} appeared during the recording"))
    return demos
