"""Choosing the comparisons that an env allows."""

import warnings

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_ilcr.demos.conversion.checks.dynamics import ORDER, PHYSICS, check_dynamics
from sb3_ilcr.demos.conversion.checks.findings import Findings, Steps, spread
from sb3_ilcr.demos.conversion.checks.screens import GAME, SKIP, check_screens
from sb3_ilcr.demos.conversion.observations import white_level
from sb3_ilcr.demos.conversion.to_env import Converted
from sb3_ilcr.demos.demonstrations import Demonstrations
from sb3_ilcr.demos.live_env import describe_env, wrapper_names

# Any other env may drive a robot or hold a connection, so no second one is made unasked.
_SIMULATORS = ("gymnasium.envs.", "ale_py.")
# The wrappers that leave frames and actions as the bare env has them, or change them in ways that are allowed for
_KNOWN_WRAPPERS = {
    *("Monitor", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo"),
    *("ClipReward", "NormalizeReward", "TransformReward", "FrameStackObservation", "ReshapeObservation"),
    *("AtariPreprocessing", "AtariWrapper", "FastAtariWrapper", "ClipRewardEnv", "EpisodicLifeEnv", "FireResetEnv"),
    *("NoopResetEnv", "StickyActionEnv", "MaxAndSkipEnv", "_LazyMaxAndSkip", "WarpFrame", "_LazyWarpFrame"),
    "PatchedTimeLimit",  # RL Zoo's
}
_EVERY_SCREEN = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "rgb"}
# How many episodes are compared, and how many steps of each
_VECTOR_SAMPLE, _SCREEN_SAMPLE = (20, 200), (3, 60)


def check_origin(demos: Demonstrations, converted: Converted, run_env: bool = False) -> Findings:
    """
    Compare some of the episodes with a new copy of the env. The env itself is neither reset nor stepped.

    :param converted: The same demonstrations in the env's terms
    :param run_env: Allow a copy of an env that is not one of Gymnasium's or Atari's
    :raises ValueError: With the cause, if the data is of another game or was logged wrongly
    """
    pipeline, live = converted.pipeline, describe_env(converted.pipeline.env)
    findings = Findings(["shapes, types and ranges"])
    named = live.env_id is not None and all(game.env and game.env.env_id for game in demos.games)
    findings.add("the env's name, which the recording gives" if named else "which env the data comes from", named)
    if _look_normalised(converted.actions, live.action_space) and not all(game.env for game in demos.games):
        findings.doubts.append(
            f"The actions fill the range from -1 to 1, while the env has {live.action_space}. If they are normalised, "
            "rescale them to the env's units."
        )
    white, skip = white_level(pipeline.frame_space), live.preprocessing.get("frame_skip")
    on_screens = skip is not None and white is not None
    games = [game for game in demos.games for _ in game.episodes]
    numbers = [number for number, game in enumerate(games) if not game.any_env]
    if on_screens:
        findings.add(ORDER, False)
        if named and all(game.env and "frame_skip" in game.env.preprocessing for game in demos.games):
            findings.add(SKIP, True)
            return findings

    spec = gym.registry.get(live.env_id or "")
    is_vector = isinstance(pipeline.frame_space, spaces.Box | spaces.Discrete) and white is None and skip is None
    if not (
        numbers
        and (on_screens or is_vector)
        and spec is not None
        and (run_env or str(spec.entry_point).startswith(_SIMULATORS))
        and set(wrapper_names(pipeline.env)[:-1]) <= _KNOWN_WRAPPERS
        and pipeline.frame_env is pipeline.env.unwrapped
    ):
        findings.unchecked += [GAME, SKIP] if on_screens else [ORDER, PHYSICS]
        return findings

    sources = [episode.source for episode in demos.episodes]
    n_episodes, n_steps = _SCREEN_SAMPLE if on_screens else _VECTOR_SAMPLE
    chosen = np.array(numbers)[spread(len(numbers), n_episodes)]
    episodes = [Steps(sources[number], *converted.first_steps(number, n_steps)) for number in chosen]
    kwargs = pipeline.frame_env.get_attr("spec", indices=0)[0].kwargs | (_EVERY_SCREEN if on_screens else {})
    kwargs.pop("render_mode", None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The real env has given them already
        with gym.make(spec.id, **kwargs) as env:
            if white == 1:
                episodes = [steps._replace(obs=np.rint(255 * steps.obs).astype(np.uint8)) for steps in episodes]
            if skip is not None:
                check_screens(episodes, env.unwrapped, skip, findings)
            elif env.observation_space == pipeline.frame_space:
                check_dynamics(episodes, env.unwrapped, live.task, findings)
            else:
                findings.unchecked += [ORDER, PHYSICS]
    return findings


def _look_normalised(actions: np.ndarray, space: spaces.Space | None) -> bool:
    if not (isinstance(space, spaces.Box) and space.is_bounded()) or max(space.high.max(), -space.low.min()) <= 1.1:
        return False
    return bool(np.isclose([actions.min(), actions.max()], [-0.99, 0.99], atol=0.011).all())
