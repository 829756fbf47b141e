import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import quick

from sb3_ilcr import ILCR
from sb3_ilcr.rewards.ends import VecEpisodeEnds


class Timed(gym.Env):
    """Pays the given rewards in turn, and ends after as many steps as ``length`` draws."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, length, rewards=(0.5,), terminates=True):
        self.length, self.rewards, self.terminates = length, rewards, terminates

    def reset(self, seed=None, options=None):
        self.steps, self.limit = 0, self.length()
        return 0, {}

    def step(self, action):
        self.steps += 1
        over, reward = self.steps == self.limit, self.rewards[(self.steps - 1) % len(self.rewards)]
        return 0, reward, over and self.terminates, over and not self.terminates, {}


def last_rewards(env, n_episodes, *settings):
    """What the last step of each episode earns, with a discount of 0.9."""
    wrapped, earned = VecEpisodeEnds(DummyVecEnv([lambda: env]), 0.9, *settings), []
    wrapped.reset()
    while len(earned) < n_episodes:
        _, rewards, dones, _ = wrapped.step(np.zeros(1, int))
        earned += rewards[dones].tolist()
    return np.array(earned)


@pytest.mark.parametrize(
    ("terminates", "expert_end_rates", "for_ever"),
    [
        (True, (0, 0), 0.5 - 3),  # The expert never terminates.
        (True, (1 / 4, 1 / 4), 0.5),  # It does as often as the learner.
        (True, (1 / 8, 1 / 8), 0.5 - 1.5),  # It lasts twice as long.
        (True, (0, 1 / 2), 0.5),  # Its ends have no flags, and the learner's are not too many.
        (True, (1 / 3, 1 / 3), 0.5 + 1),
        (True, (1, 1), 0.5 + 3),  # The limit
        (True, None, 0),
        (False, (0, 0), 0),
    ],
)
def test_a_termination_earns_what_the_experts_rate_says(terminates, expert_end_rates, for_ever):
    earned = last_rewards(Timed(lambda: 4, terminates=terminates), 1, expert_end_rates, 3, 4)
    assert earned == pytest.approx([0.1 * (0.5 + 9 * for_ever)])


def test_an_end_repeats_the_episodes_last_few_rewards_and_not_one_alone():
    recent = (1 - 0.75) / (1 + 0.75)
    assert last_rewards(Timed(lambda: 2, (-1, 1)), 2, (0.5, 0.5), 3) == pytest.approx([0.1 * (1 + 9 * recent)] * 2)


@pytest.mark.parametrize("length", [3, 2_000])
def test_a_perfect_imitator_of_equal_episodes_gets_no_bonus_from_its_first_end(length):
    assert last_rewards(Timed(lambda: length, (0,)), 3, (1 / length,) * 2, 4) == pytest.approx([0] * 3, abs=1e-6)


@pytest.mark.parametrize(("mean", "spread", "n_episodes"), [(4, 3, 4_000), (2_000, 300, 40)])
def test_a_perfect_imitators_ends_are_unbiased(mean, spread, n_episodes):
    random = np.random.default_rng(0)
    env = Timed(lambda: random.integers(mean - spread, mean + spread + 1), (0,))
    bonuses = last_rewards(env, n_episodes, (1 / mean,) * 2, 1) / 0.9
    standard_error = spread / 3**0.5 / mean / n_episodes**0.5
    assert abs(bonuses.mean()) < 3 * standard_error


def test_a_checkpoint_remembers_how_long_the_learner_lasts(tmp_path):
    def env():
        return DummyVecEnv([lambda: Timed(lambda: 2)] * 2)

    demos = {"obs": np.zeros(8, int), "actions": np.zeros(8, int), "terminations": np.arange(8) == 7}
    bonuses = []
    for interrupted in (False, True):
        model = quick(ILCR, env=env(), expert_data=demos).learn(32)
        if interrupted:
            model.save(tmp_path / "model")
            model = ILCR.load(tmp_path / "model", env(), expert_data=demos)
        bonuses.append(model.learn(32)._reward_envs[1].end_bonus)
    assert bonuses[0] == bonuses[1] < -0.5 * model.end_coef
