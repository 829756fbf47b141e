"""Plain arrays that have the env's shapes, but are not its steps."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from sb3_ilcr import Demonstrations, ExpertBuffer
from sb3_ilcr.envs import make_env
from sb3_ilcr.recording import record
from sb3_ilcr.recording.inspection import check_fit


def play(env_id, n_episodes=3, n_steps=30, repeats=1, **kwargs):
    env, episodes = gym.make(env_id, **kwargs), []
    env.action_space.seed(0)
    for seed in range(100, 100 + n_episodes):
        obs, actions, terminated = [env.reset(seed=seed)[0]], [], False
        while len(actions) < n_steps and not terminated:
            actions.append(env.action_space.sample())
            following, _, terminated, _, _ = [env.step(actions[-1]) for _ in range(repeats)][-1]
            obs.append(following)
        episodes.append({"obs": np.array(obs), "actions": np.array(actions)})
    return episodes


def shifted(episodes):
    return [episode | {"obs": episode["obs"][1:]} for episode in episodes]


def verdict(data, env, **kwargs):
    return check_fit(Demonstrations.load(data), env, **kwargs)[1]


@pytest.mark.parametrize(
    "env_id",
    ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "CliffWalking-v1", "Hopper-v5", "Reacher-v5"],
)
def test_observations_logged_after_the_step_are_refused(env_id):
    if env_id.endswith("v5"):
        pytest.importorskip("mujoco")
    if env_id not in gym.registry:
        pytest.skip("not in this version of Gymnasium")
    episodes, env = play(env_id), make_env(env_id, 1)
    text = verdict(episodes, env)
    assert text.startswith("Fits") and "comes before its action" in text.split("Not checked")[0]
    with pytest.raises(ValueError, match=r"logged after.*obs\[:-1\] with actions\[1:\]"):
        ExpertBuffer(shifted(episodes), env)
    mended = [{"obs": each["obs"][:-1], "actions": each["actions"][1:]} for each in shifted(episodes)]
    clips = [{name: values[5:] for name, values in each.items()} for each in episodes]
    for data in (clips, Demonstrations.load(shifted(episodes)).without_env(), *[mended] * (env_id != "Reacher-v5")):
        assert verdict(data, env).startswith("Fits")


def test_a_shift_that_mislabels_few_steps_is_reported_and_loads():
    (episode,) = record(lambda obs: 2 * (obs[1] >= 0), "MountainCar-v0", n_episodes=1, verbose=0).episodes
    share = np.mean(np.diff(episode.actions) != 0)
    with pytest.warns(UserWarning, match=f"logged after.*affects {share:.1%} of the steps"):
        ExpertBuffer({"obs": episode.obs[1:], "actions": episode.actions}, gym.make("MountainCar-v0"))


def test_one_shifted_file_among_others_is_named():
    episodes = play("CartPole-v1")
    with pytest.raises(ValueError, match=r"expert_data\[2\]"):
        ExpertBuffer(episodes[:2] + shifted(episodes[2:]), gym.make("CartPole-v1"))


def test_the_zoos_time_limit_does_not_stop_the_checks():
    from rl_zoo3.gym_patches import PatchedTimeLimit

    with pytest.raises(ValueError, match="logged after"):
        ExpertBuffer(shifted(play("CartPole-v1")), PatchedTimeLimit(gym.make("CartPole-v1"), 500))


def test_other_units_and_other_step_lengths_are_refused():
    env = make_env("Pendulum-v1", 1)
    halved = [episode | {"actions": episode["actions"] / 2} for episode in play("Pendulum-v1")]
    assert "normalised to the range from -1 to 1" in verdict(halved, env)
    assert "span 3 steps" in verdict(play("Pendulum-v1", repeats=3), env)
    still = {"obs": np.zeros((9, 3)), "actions": np.linspace(-1, 1, 9)}
    assert verdict(still, env).startswith("Loads into Pendulum-v1, but may not be from it.\nDoubtful: The actions fill")


def test_steps_are_replayed_with_the_envs_own_arguments():
    episodes = play("Pendulum-v1", g=2.0)
    with pytest.warns(UserWarning, match="may have other arguments"):
        ExpertBuffer(episodes, gym.make("Pendulum-v1"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(ExpertBuffer(episodes, gym.make("Pendulum-v1", g=2.0))) == 90


def test_no_env_is_driven_unasked(monkeypatch):
    resets = []

    class Robot(CartPoleEnv):
        def reset(self, **kwargs):
            resets.append(self)
            return super().reset(**kwargs)

    monkeypatch.setitem(gym.registry, "Robot-v0", gym.envs.registration.EnvSpec("Robot-v0", Robot))
    data, env = shifted(play("CartPole-v1")), make_env("Robot-v0", 1)
    assert "comes before its action" in verdict(data, env).split("Not checked")[1]
    assert not resets
    assert "logged after" in verdict(data, env, run_env=True)
    assert resets and env.envs[0].unwrapped not in resets


def test_atari_frames_are_compared_with_the_games():
    pong, invaders = (make_env(f"{game}NoFrameskip-v4", 1) for game in ("Pong", "SpaceInvaders"))
    (screens,) = play("ALE/Pong-v5", 1, 40, repeat_action_probability=0.0)
    assert "this game in its colours; the frame skip.\nNot checked" in verdict(screens, pong)
    for data, env, message in [
        (screens, invaders, "look like none of the game's"),
        (screens | {"obs": screens["obs"][..., ::-1]}, pong, "red and blue swapped"),
        (play("PongNoFrameskip-v4", 1, 40), pong, "at frame_skip=1, but the env has frame_skip=4"),
    ]:
        with pytest.raises(ValueError, match=message):
            ExpertBuffer(data, env)
        assert len(ExpertBuffer(Demonstrations.load(data).without_env(), env)) == 40
