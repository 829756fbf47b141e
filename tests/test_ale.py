import ale_py
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_ilcr.ale import FastAtariWrapper
from sb3_ilcr.demos.live_env import describe_env

gym.register_envs(ale_py)


def make(game, wrapper, wrapper_kwargs=None, **env_kwargs):
    env_kwargs["repeat_action_probability"] = 0.25
    env_id = f"{game}NoFrameskip-v4"
    env = make_vec_env(env_id, 1, 3, wrapper_class=wrapper, wrapper_kwargs=wrapper_kwargs, env_kwargs=env_kwargs)
    return VecFrameStack(env, 4)


@pytest.mark.parametrize(
    ("game", "wrapper_kwargs", "env_kwargs"),
    [
        ("Breakout", {}, {}),  # Lives, and FIRE after each
        ("SpaceInvaders", {}, {}),  # Flicker, and clipped rewards
        ("Pong", {}, {"max_num_frames_per_episode": 403}),  # A time limit in the middle of a step
        ("MsPacman", {"screen_size": 64, "frame_skip": 3, "noop_max": 0}, {"max_episode_steps": 700}),  # No FIRE
    ],
)
def test_is_identical_to_atari_wrapper(game, wrapper_kwargs, env_kwargs):
    stock, fast = (make(game, wrapper, wrapper_kwargs, **env_kwargs) for wrapper in (AtariWrapper, FastAtariWrapper))
    assert (fast.observation_space, fast.action_space) == (stock.observation_space, stock.action_space)
    np.testing.assert_array_equal(fast.reset(), stock.reset())
    games = 0
    while games < 2:
        action = np.array([stock.action_space.sample()])
        expected, actual = stock.step(action), fast.step(action)
        if "episode" in expected[3][0]:
            games += 1
            del expected[3][0]["episode"]["t"], actual[3][0]["episode"]["t"]
        np.testing.assert_equal(actual, expected)
    np.testing.assert_array_equal(fast.render(), stock.render())
    assert fast.get_attr("episode_returns") == stock.get_attr("episode_returns")


def test_describes_itself_as_atari_wrapper_does():
    env = make("Pong", FastAtariWrapper)
    assert env.env_is_wrapped(AtariWrapper) == [True]
    assert describe_env(env) == describe_env(make("Pong", AtariWrapper))
    assert env.get_attr("spec")[0].id == "PongNoFrameskip-v4"


def test_refuses_what_it_would_bypass():
    dimmed = gym.wrappers.TransformObservation(gym.make("PongNoFrameskip-v4"), lambda obs: obs // 2, None)
    for env in (dimmed, gym.make("PongNoFrameskip-v4", obs_type="ram")):
        with pytest.raises(ValueError, match="Use AtariWrapper"):
            FastAtariWrapper(env)
