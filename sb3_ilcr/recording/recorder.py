"""Recording an expert's play."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv
from tqdm import tqdm

from sb3_ilcr.common.checks import check_count
from sb3_ilcr.demos import Demonstrations
from sb3_ilcr.recording.actors import Actor, function_actor, model_actor
from sb3_ilcr.recording.games import GameLog, logging_games
from sb3_ilcr.recording.keyboard import Keyboard
from sb3_ilcr.recording.models import EnvSource, NormalizerSource, as_vec_env, env_for, load_with_env
from sb3_ilcr.recording.outputs import RecordingFile
from sb3_ilcr.recording.signals import StopSignals

#: A recording of successes alone gives up after this many failures in a row
MAX_FAILURES = 100
_OUTCOMES = {None: "", True: ", a success", False: ", a failure"}


def record(
    expert: Any,
    env: EnvSource = None,
    path: str | os.PathLike | None = None,
    n_episodes: int = 10,
    *,
    seed: int = 0,
    deterministic: bool = True,
    only_successes: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    vec_normalize: NormalizerSource = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
    verbose: int = 1,
) -> Demonstrations:
    """
    Record raw single frames, actions, true scores and success.

    Every finished episode is saved, whatever stops the recording. Ctrl-C returns them. An exception is raised again
    after the save, and carries them as its attribute ``demonstrations``.

    :param expert: A model or anything else with SB3's ``predict``; the path of a model's zip or an RL Zoo folder;
        a Hugging Face Hub id; a function from one observation to one action; or a :class:`Keyboard` or "keyboard"
    :param env: A Gymnasium id, env or VecEnv. A zoo run and a model that has an env need none. A model's
        normalisation and frame stack are added if the env lacks them.
    :param path: Where to save the recording, if anywhere
    :param n_episodes: How many to record. An Atari game counts once, whatever its lives.
    :param seed: Seeds the env and the global random generators
    :param deterministic: Whether a model acts greedily
    :param only_successes: Keep only episodes that end with ``info["is_success"]``, and play until there are enough
    :param env_kwargs: Arguments for ``gym.make``, when the env is built from an id or a zoo run
    :param vec_normalize: The file of a model's ``VecNormalize``, or False for none. A zoo run and a
        checkpoint of this package know their own.
    :param trust_remote_code: Allow a download from the hub. Loading any model runs code from its file.
    :param overwrite: Allow replacing a file at ``path``. A recording that fails is saved beside it instead.
    :param verbose: From 1, show progress and print the returns
    """
    check_count("n_episodes", n_episodes)
    check_count("seed", seed, low=0)
    file = None if path is None else RecordingFile(path, overwrite)
    if isinstance(expert, str) and expert == "keyboard":
        expert = Keyboard()
    if env is None and isinstance(expert, BaseAlgorithm):
        env = expert.get_env()
    made_here = env is None or isinstance(env, str)
    if env_kwargs and not made_here:
        raise ValueError("env_kwargs cannot change an env that is already made. Pass its id as env.")

    if isinstance(expert, str | os.PathLike):
        _, model, venv = load_with_env(expert, env, env_kwargs, vec_normalize, trust_remote_code)
        expert = model.policy  # DQN itself would go on exploring at its last rate
    elif isinstance(expert, BaseAlgorithm):
        venv = env_for(expert, env, env_kwargs, vec_normalize)
    elif vec_normalize:
        raise ValueError("vec_normalize goes with an SB3 model. For another expert, wrap the env in VecNormalize.")
    else:
        shown = {"render_mode": "rgb_array"} if isinstance(expert, Keyboard) else {}
        venv = as_vec_env(env, shown | (env_kwargs or {}))

    with ExitStack() as stack:
        signals = stack.enter_context(StopSignals())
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
        venv, log = stack.enter_context(logging_games(venv, n_episodes, only_successes))
        try:
            with suppress(KeyboardInterrupt):
                try:
                    _play(actor, venv, log, file, seed, verbose)
                finally:
                    signals.hold()  # A second Ctrl-C would lose what the first one kept.
        except BaseException as error:
            if log.games:
                vars(error)["demonstrations"] = _finish(log, file, verbose, type(error).__name__)
            raise
        return _finish(log, file, verbose, signals.received[0].name if signals.received else None)


def _play(actor: Actor, env: VecEnv, log: GameLog, file: RecordingFile | None, seed: int, verbose: int) -> None:
    hidden = None if verbose >= 1 else True  # None shows the bar on a terminal only
    with tqdm(total=log.n_games, desc="Recording", unit="episode", miniters=0, leave=False, disable=hidden) as bar:
        set_random_seed(seed)
        env.seed(seed)
        env.action_space.seed(seed)
        obs, starts = env.reset(), np.ones(env.num_envs, dtype=bool)
        n_seen = n_kept = n_failures = n_steps = 0
        while log.n_finished < log.n_games:
            obs, _, starts, _ = env.step(actor(obs, starts))
            n_steps += env.num_envs
            for score, length, success in log.results[n_seen:]:
                kept = success or not log.only_successes
                n_seen, n_kept, n_failures = n_seen + 1, n_kept + bool(kept), 0 if kept else n_failures + 1
                if verbose >= 1:
                    name = f"Episode {n_kept} of {log.n_games}" if kept else "Left out"
                    bar.write(f"{name}: return {score:g} in {length} steps{_OUTCOMES[success]}")
                if not kept and success is None:
                    raise ValueError("Cannot keep only successes, since the env's info has no 'is_success'. Add it.")
                if n_failures == MAX_FAILURES:
                    raise ValueError(f"The expert failed {MAX_FAILURES} episodes in a row, so the recording gave up.")
            if file is not None and starts.any() and file.is_due and n_kept < log.n_games and (games := log.games):
                file.save(games)
            bar.set_postfix_str(f"{n_steps} steps", refresh=False)
            bar.update(n_kept - bar.n)


def _finish(log: GameLog, file: RecordingFile | None, verbose: int, stopped_by: str | None) -> Demonstrations:
    if not (games := log.games):
        raise ValueError("The recording stopped before it had an episode to keep, so nothing was saved.")
    demos = Demonstrations(games)
    if file is not None:
        file.finish(games, failed=stopped_by not in (None, "SIGINT"))
    with suppress(OSError):  # The terminal may be what went away
        if stopped_by is not None:
            print(f"{stopped_by} stopped the recording after {demos.n_episodes} episode(s).", file=sys.stderr)
        if verbose >= 1:
            if len(games) > log.n_finished:
                print("Kept the finished lives of the game in progress, with its score so far.")
            mean, std = np.mean(demos.returns or 0), np.std(demos.returns or 0)
            print(f"Mean return {mean:.2f} +/- {std:.2f} over {len(games)}, {len(demos)} steps in all")
            if any(result.success is not None for result in log.results):
                print(f"Succeeded in {sum(bool(result.success) for result in log.results)} of {len(log.results)}")
        if file is not None and file.path != file.requested:
            print(f"Saved to {file.path}, so as to keep the file at {file.requested}", flush=True)
        elif file is not None and (verbose >= 1 or stopped_by):
            print(f"Saved to {file.path}", flush=True)
    return demos
