import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import play

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import GAIL


class Slider(gym.Env):
    """Observes a position, a goal, a constant, and a latch that starts anywhere and only a hard push moves."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)

    def __init__(self, strong=False):
        self.strong = strong

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = np.array([0, self.np_random.uniform(-1, 1), 5, self.np_random.random()]), 0
        return np.float32(self.state), {}

    def step(self, action):
        self.state += [0.2 * action - 0.1, 0, 0, 0.1 * self.strong]
        self.steps += 1
        return np.float32(self.state), 0.0, False, self.steps == 10, {}


def trained(algo, normalize=False, **kwargs):
    demos = play(Slider(strong=True), lambda obs: int(obs[1] > obs[0]), 3)
    env = make_vec_env(Slider, 8, seed=50)
    model = algo("MlpPolicy", VecNormalize(env) if normalize else env, demos, pretrain_steps=2, seed=0, **kwargs)
    return model.learn(1024)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_goal_differs_between_episodes_and_neither_side_changes_it(normalize, device):
    assert trained(ILCR, normalize, device=device).goals.features.tolist() == [1]


@pytest.mark.parametrize("algo", [ILCR, GAIL])
def test_negatives_have_the_experts_goals(algo):
    def mean_gap(model):
        expert = model.expert_buffer.sample(128).observations
        return th.mean((model.negatives(expert)[0] - expert)[:, 1].abs())

    assert mean_gap(trained(algo)) < 0.05
    assert mean_gap(trained(algo, match_goals=False)) > 0.4
