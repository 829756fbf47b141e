from copy import deepcopy
from functools import partial

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from demo_writers import RandomEnv
from gymnasium import spaces
from gymnasium.wrappers import (
    AtariPreprocessing,
    FlattenObservation,
    FrameStackObservation,
    ReshapeObservation,
    TransformObservation,
)
from numpy.testing import assert_equal
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from sb3_ilcr import ExpertBuffer
from sb3_ilcr.common.observations import parts, whole
from sb3_ilcr.recording import record

gym.register_envs(ale_py)

VECTOR = spaces.Box(1, 5, (3,))  # Gymnasium pads with the lower bound where zero is outside the space
GREY = spaces.Box(0, 255, (8, 7), np.uint8)
UNSORTED = spaces.Dict([("z", VECTOR), ("a", spaces.Discrete(3, start=1)), ("m", GREY)])
ALL = slice(None)
stack = partial(FrameStackObservation, stack_size=3)
zero_stack = partial(stack, padding_type="zero")


def batch(steps):
    return whole({key: np.array([parts(step)[key] for step in steps]) for key in parts(steps[0])})


@pytest.mark.parametrize(
    ("space", "wrappers"),
    [
        (VECTOR, [stack]),
        (VECTOR, [zero_stack, Monitor]),
        (VECTOR, [partial(stack, padding_type=np.float32([2, 3, 4]))]),
        (GREY, [stack]),
        (GREY, [zero_stack]),
        (spaces.Box(0, 255, (8, 7, 1), np.uint8), [zero_stack, partial(ReshapeObservation, shape=(3, 8, 7))]),
        (spaces.Discrete(5), [stack]),
        (UNSORTED, [zero_stack]),
        (UNSORTED, [FlattenObservation]),
        (UNSORTED, [FlattenObservation, stack]),
        (UNSORTED, [zero_stack, FlattenObservation]),
        (VECTOR, [stack, FlattenObservation]),
        (spaces.Box(0, 255, (4, 5, 3), np.uint8), [FlattenObservation]),
        (spaces.MultiDiscrete([2, 3]), [FlattenObservation]),
        (spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]), [FlattenObservation]),
    ],
)
@pytest.mark.parametrize("vec_stack", [False, True])
def test_raw_and_wrapped_data_give_what_the_env_gave(space, wrappers, vec_stack):
    env = inner = RandomEnv(deepcopy(space), spaces.Discrete(2))
    for wrapper in wrappers:
        env = wrapper(env)
    venv = DummyVecEnv([lambda: env])
    if vec_stack and isinstance(env.observation_space, spaces.Box):
        venv = VecFrameStack(venv, 2)
    seen = []
    wrapped = record(lambda obs: seen.append(obs) or 0, venv, n_episodes=5, verbose=0)
    for data in (inner.recording(), wrapped, wrapped.without_env()):
        served = ExpertBuffer(data, venv).observations(ALL)
        assert_equal(served, batch(seen))
        assert {part.dtype for part in parts(served).values()} == {part.dtype for part in parts(batch(seen)).values()}


def test_a_stack_in_another_process():
    env = SubprocVecEnv([lambda: Monitor(FrameStackObservation(gym.make("CartPole-v1"), 2))], start_method="fork")
    try:
        buffer = ExpertBuffer({"obs": np.float32([[0.1] * 4, [0.2] * 4]), "actions": [0, 1]}, env)
    finally:
        env.close()
    assert buffer.n_stack == 2
    assert_equal(buffer.observations(ALL)[..., 0], np.float32([[0.1, 0.1], [0.1, 0.2]]))


def test_raw_data_is_not_stacked_under_a_wrapper_of_unknown_effect():
    stacked = stack(RandomEnv(VECTOR, spaces.Discrete(2)))
    env = TransformObservation(stacked, lambda obs: 6 - obs, stacked.observation_space)
    assert ExpertBuffer({"obs": np.ones((2, 3, 3)), "actions": [0, 1]}, env).n_stack == 3
    with pytest.raises(ValueError, match="Give the env the wrappers that the recording had"):
        ExpertBuffer({"obs": np.ones((2, 3)), "actions": [0, 1]}, env)


def test_pong_under_gymnasiums_wrappers():
    env = FrameStackObservation(AtariPreprocessing(gym.make("ALE/Pong-v5"), noop_max=0, frame_skip=1), 4)
    stacks, screens = [env.reset(seed=0)[0]], [env.unwrapped.ale.getScreenRGB()]
    for _ in range(20):
        stacks.append(env.step(2)[0])
        screens.append(env.unwrapped.ale.getScreenRGB())
    stacks = np.array(stacks)
    for obs in (stacks, stacks[:, -1], np.moveaxis(stacks, 1, -1), np.array(screens)):
        buffer = ExpertBuffer({"obs": obs, "actions": [2] * 21}, env)
        assert (buffer.n_stack, buffer.is_atari) == (4, True)
        assert_equal(buffer.observations(ALL), stacks)
