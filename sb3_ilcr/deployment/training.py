"""One training run from recordings: what ``sb3-ilcr train`` and ``sb3-ilcr demo`` do."""

import hashlib
import os
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from sb3_ilcr.algorithms.data import is_bundled
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.algorithms.offline import offline_arguments
from sb3_ilcr.baselines import ALGORITHMS, BC
from sb3_ilcr.benchmark.hyperparams import default_policy
from sb3_ilcr.buffers.expert import BUNDLED_DEMOS
from sb3_ilcr.common.checks import check_count, check_number
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import Demonstrations, Episode, ExpertData
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.demos.env_info import EnvInfo
from sb3_ilcr.demos.live_env import describe_env
from sb3_ilcr.demos.readers.columns import Columns
from sb3_ilcr.deployment.pictures import film, plot_curve
from sb3_ilcr.deployment.run_folder import Progress, RunFolder
from sb3_ilcr.deployment.verdict import Judge, Row, demonstrator_row
from sb3_ilcr.envs import make_env, making_env
from sb3_ilcr.evaluation import N_EPISODES
from sb3_ilcr.loading import load_model
from sb3_ilcr.recording.signals import StopSignals

#: By default this share of the episodes is held out, once there are this many
HELD_OUT_SHARE, ENOUGH_TO_HOLD_OUT = 0.1, 5


def train(
    data: ExpertData,
    env_id: str | None,
    out: str | os.PathLike,
    *,
    algo: str | None = None,
    steps: int | None = None,
    n_demos: int | None = None,
    columns: Columns | None = None,
    held_out: float | None = None,
    env_kwargs: dict[str, Any] | None = None,
    n_envs: int = 8,
    n_stack: int | None = None,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    n_episodes: int = N_EPISODES,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    stop_early: bool = False,
    hyperparams: dict[str, Any] | None = None,
) -> list[Row]:
    """
    Train a policy, print its verdict, and leave ``model.zip``, ``clone.zip``, ``curve.png`` and ``agent.gif`` in a
    folder. If the folder holds the same run, interrupted, that goes on.

    :param data: The demonstrations, as ``expert_data`` takes them
    :param env_id: A Gymnasium id, or None to clone without a simulator
    :param out: The folder
    :param algo: A key of ``ALGORITHMS``: by default "ilcr", or "bc" with no env
    :param steps: The env steps, by default the algorithm's
    :param n_demos: Read only the first so many demonstrations
    :param columns: The data's own column names or positions
    :param held_out: The share or the number of episodes to set aside: by default a tenth, if there are at least five
    :param env_kwargs: Arguments for ``gym.make``
    :param n_envs: The copies of the env to train in
    :param n_stack: The frames to stack: by default 4 on Atari, and otherwise 1
    :param observation_space: With no env, the space to use in place of the recorded or inferred one
    :param action_space: Likewise
    :param n_episodes: The episodes behind each score
    :param seed: The seed of training and of the choice of held-out episodes
    :param device: Where to train
    :param overwrite: Whether to replace an earlier run in the folder
    :param stop_early: Whether Ctrl-C during the env steps ends the run with a verdict, rather than for resuming
    :param hyperparams: More arguments for the algorithm
    :return: The verdict's rows
    """
    algo, env_kwargs, hyperparams = algo or ("ilcr" if env_id else "bc"), env_kwargs or {}, hyperparams or {}
    _check_arguments(algo, env_id, steps, env_kwargs, observation_space is not None or action_space is not None)
    check_count("n_episodes", n_episodes), check_count("n_envs", n_envs), check_count("seed", seed, low=0)
    given = EnvInfo(None, observation_space, action_space)
    with ExitStack() as stack:
        env = stack.enter_context(closing(_training_env(env_id, n_envs, n_stack, seed, env_kwargs))) if env_id else None
        demos = read_demonstrations(data, given if env is None else describe_env(env), n_demos, columns)
        kept, spare = hold_out(demos, 0 if held_out is None and is_bundled(data) else held_out, seed)
        settings: dict[str, Any] = {"data": _digest(demos), "held-out data": spare and _digest(spare), "env": env_id}
        settings |= {"algo": algo, "steps": steps, "n_envs": n_envs, "n_stack": n_stack, "seed": seed}
        # These may name the user's folders.
        private = {"env_kwargs": env_kwargs, "hyperparams": hyperparams, "spaces": vars(given)}
        folder = RunFolder(
            out, settings | {name: _hash(sorted(each.items())) for name, each in private.items()}, overwrite
        )

        # With nothing held out, the checkpoint can name its data.
        sources: dict[str, Any] = {"expert_data": kept, "held_out_data": spare, "columns": columns}
        sources |= {"expert_data": data, "n_demos": n_demos} if spare is None else {}
        saved = next((each for each in (folder.model, folder.checkpoint) if folder.resumes and each.exists()), None)
        if saved is not None:
            model = ALGORITHMS[algo].load(saved, env, device, **sources)
        else:
            arguments = {"seed": seed, "device": device, **sources, **hyperparams}
            model = _new_model(ALGORITHMS[algo], env, demos, given, n_stack, arguments)
        print(_plan(model, demos, spare, saved is not None), flush=True)
        folder.begin()
        if saved != folder.model:
            _learn(model, folder, model.default_timesteps if steps is None else steps, stop_early)
        buffer, tested = model.expert_buffer, model.held_out_buffer

    judge = Judge(env_id, n_episodes, env_kwargs=env_kwargs, demonstrated=buffer, tested=tested or buffer)
    rows = [demonstrator_row(demos, env_id, env_kwargs)]
    print(f"Playing {n_episodes} episode(s) with each policy\n" if env_id else "", flush=True)
    if folder.clone.exists():
        rows.append(judge.row("BC", load_model(folder.clone, model.device)))
    rows.append(judge.row(type(model).__name__, model))
    tested_on = "the training data, which flatters it" if tested is None else "the held-out episodes"
    print(judge.report(rows, model.action_space, tested_on), flush=True)
    _finish(folder, model, rows, env_id, env_kwargs)
    return rows


def _check_arguments(algo: str, env_id: str | None, steps: int | None, env_kwargs: dict, has_spaces: bool) -> None:
    if algo not in ALGORITHMS:
        raise ValueError(f"The algorithm must be one of {', '.join(ALGORITHMS)}, not {algo!r}.")
    if not env_id and (algo != "bc" or steps or env_kwargs):
        raise ValueError("Only bc learns without an env, and it takes no env steps. Name an env with --env.")
    if env_id and has_spaces:
        raise ValueError("The env has spaces of its own. Give spaces only when there is no env.")
    if steps is not None:
        check_count("steps", steps, low=0)


def _training_env(env_id: str, n_envs: int, n_stack: int | None, seed: int, env_kwargs: dict[str, Any]) -> VecEnv:
    with making_env():
        env = make_env(env_id, n_envs, seed, env_kwargs)
    if n_stack is None:
        return env
    frames = env.venv if isinstance(env, VecFrameStack) else env
    return VecFrameStack(frames, n_stack) if check_count("n_stack", n_stack) > 1 else frames


def read_demonstrations(data: ExpertData, env: EnvInfo, n_demos: int | None, columns: Columns | None) -> Demonstrations:
    """``Demonstrations.load``, which here also takes "bundled"."""
    if not is_bundled(data):
        return Demonstrations.load(data, n_demos, columns, env=env)
    if env.env_id is None:
        raise ValueError("Name the env whose bundled demonstrations to use, with --env.")
    return load_bundled(env.env_id, BUNDLED_DEMOS if n_demos is None else n_demos)


def hold_out(demos: Demonstrations, held_out: float | None, seed: int) -> tuple[Demonstrations, Demonstrations | None]:
    """Set whole games aside. One that repeats an episode of the rest, as in a small fixed task, stays with them."""
    games = Demonstrations(demos.games, notes=demos.notes)
    if held_out is None:
        held_out = HELD_OUT_SHARE if games.n_demos >= ENOUGH_TO_HOLD_OUT else 0
    if check_number("held_out", held_out) == 0:
        return demos, None
    kept, aside = games.split(held_out, seed)
    known = set(map(_episode_digest, kept.episodes))
    spare = [game for game in aside.games if known.isdisjoint(map(_episode_digest, game.episodes))]
    if not spare:
        return demos, None
    identities = set(map(id, spare))
    return games.select([id(game) not in identities for game in games.games]), Demonstrations(spare)


def _episode_digest(episode: Episode) -> str:
    digest = hashlib.sha256()
    for array in (*(part[: len(episode)] for part in parts(episode.obs).values()), episode.actions):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _digest(demos: Demonstrations) -> str:
    return _hash([(_episode_digest(each), each.end) for each in demos.episodes])


def _hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _new_model(
    algorithm: type[ImitationAlgorithm],
    env: VecEnv | None,
    demos: Demonstrations,
    given: EnvInfo,
    n_stack: int | None,
    arguments: dict[str, Any],
) -> ImitationAlgorithm:
    if env is None:
        space = offline_arguments(demos, given, n_stack)[0]["observation_space"]
        arguments |= {"observation_space": space, "action_space": given.action_space, "n_stack": n_stack}
    policy = arguments.pop("policy", None) or default_policy(space if env is None else env.observation_space)
    try:
        return algorithm(policy, env, **arguments)  # type: ignore[arg-type]
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise ValueError(f"{algorithm.__name__} has no setting {str(error).split()[-1]}.") from error


def _plan(model: ImitationAlgorithm, demos: Demonstrations, spare: Demonstrations | None, resumes: bool) -> str:
    def brief(space: spaces.Space) -> str:
        return " ".join(str(space).split())

    held_out = "none" if spare is None else len(spare.games)
    inferred = " (inferred from the data; --action-space sets it)" * getattr(model, "inferred_actions", False)
    stack = f", {model.n_stack} frames stacked" * ((model.n_stack or 1) > 1)
    return "\n".join(
        [
            f"Data: {len(demos.games)} episode(s) of {len(demos):,} steps in all, {held_out} held out",
            *(f"  {note}" for note in [*demos.notes, *model.expert_buffer.conversions]),
            f"Observations: {brief(model.observation_space)}{stack}",
            f"Actions: {brief(model.action_space)}{inferred}",
            f"{'Resuming' if resumes else 'Training'} {type(model).__name__} with {model.policy_class.__name__}",
        ]
    )


def _learn(model: ImitationAlgorithm, folder: RunFolder, steps: int, stop_early: bool) -> None:
    """Clone, take the env steps, and save the model. Whatever stops this, a checkpoint is left."""
    progress, bar = Progress(folder, model), ProgressBarCallback()
    with StopSignals() as signals:
        try:
            model.learn(0, reset_num_timesteps=False, progress_bar=True)
            if not isinstance(model, BC):
                if model.num_timesteps == 0 and model.pretrain_steps > 0:
                    model.save(folder.clone)
                progress.save()
                if steps > model.num_timesteps:
                    model.learn(steps - model.num_timesteps, [progress, bar], reset_num_timesteps=False)
        except BaseException as error:
            signals.hold()
            if hasattr(bar, "pbar"):
                bar.pbar.close()
            if not (stop_early and isinstance(error, KeyboardInterrupt) and model.pretrained):
                progress.save()
                if isinstance(error, KeyboardInterrupt) and not stop_early:
                    print(f"\nSaved {folder.checkpoint}. The same command goes on from there.", flush=True)
                raise
        signals.hold()
        folder.write()
        model.save(folder.model)
        folder.checkpoint.unlink(missing_ok=True)


def _finish(
    folder: RunFolder, model: ImitationAlgorithm, rows: list[Row], env_id: str | None, env_kwargs: dict[str, Any]
) -> None:
    plot_curve(folder.curve, folder.state["cloning"], folder.state["episodes"], rows)
    folder.state["verdict"] = [row._asdict() for row in rows]
    folder.write()
    if env_id and (reason := film(folder.film, model, env_id, env_kwargs)):
        print(f"\nThere is no film, since {reason}.", end="")
    names = [each.name for each in (folder.model, folder.clone, folder.curve, folder.film) if each.exists()]
    print(f"\nWrote {', '.join(names)} to {folder.path}")
