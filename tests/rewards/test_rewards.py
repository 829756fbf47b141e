import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from toy_envs import homing_demos, homing_env, quick

from sb3_ilcr import ILCR, VecEnergyReward
from sb3_ilcr.baselines import DRIL
from sb3_ilcr.rewards.ends import VecEpisodeEnds
from sb3_ilcr.rewards.wrappers import energy_threshold


def test_the_threshold_is_a_low_quantile_of_the_reward():
    assert energy_threshold(np.arange(101), 0.05) == 95


@pytest.mark.parametrize("observation", ["box", "image", "dict", "discrete"])
def test_the_reward_is_the_sign_of_the_next_states_energy(observation):
    model, env = quick(ILCR, observation).learn(32), homing_env(observation, n_envs=1)
    wrapped = VecEnergyReward(env, model, homing_demos(observation), quantile=0.9)
    wrapped.reset()
    env.action_space.seed(0)
    seen = set()
    for _ in range(60):
        obs, rewards, dones, infos = wrapped.step(np.array([env.action_space.sample()]))
        energy = model.energy(infos[0]["terminal_observation"] if dones[0] else obs)
        assert rewards.dtype == np.float32
        assert rewards[0] == (1 if energy <= wrapped.threshold else -1)
        seen.add(rewards[0])
    assert seen == {1, -1}


def test_a_smooth_reward_scales_by_the_spread_of_earlier_steps():
    model = quick(ILCR).learn(32)
    wrapped = VecEnergyReward(homing_env(n_envs=4), model, threshold=0.5, smooth=True)
    wrapped.reset()
    margins = 0.5 - model.energy(wrapped.step(np.full(4, 4))[0])
    wrapped.update_spread()
    assert wrapped.step(np.full(4, 4))[1] == pytest.approx(np.tanh(margins / np.sqrt(np.mean(margins**2))))


def test_ppo_learns_from_the_wrapper_alone_and_monitors_true_scores():
    model = quick(ILCR).learn(32)
    env = VecEnergyReward(homing_env(reward=lambda _: 100.0), model)
    ppo = PPO("MlpPolicy", env, n_steps=11, batch_size=22, device="cpu").learn(22)
    assert set(np.abs(ppo.rollout_buffer.rewards).flat) == {1}
    ppo.learn(22, reset_num_timesteps=False)
    assert ppo.ep_info_buffer[0]["r"] == 1200


def test_the_wrapper_needs_a_threshold():
    with pytest.raises(ValueError, match="trained ILCR model, expert_data or a threshold"):
        VecEnergyReward(homing_env(), quick(ILCR))


class Ends(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.5, self.terminates, not self.terminates, {}


@pytest.mark.parametrize(
    ("terminates", "expert_end_rates", "for_ever"),
    [
        (True, (0, 0), -3),  # The expert never terminates.
        (True, (1, 1), 0.5),  # It does as often as the learner.
        (True, (0, 2), 0.5),  # Its ends have no flags, and the learner's are not too many.
        (True, (0, np.exp(-1 / 8)), -0.25),
        (True, (0, np.exp(-1 / 2)), -2),
        (True, (9, 9), 0.875),
        (True, None, 0),
        (False, (0, 0), 0),
    ],
)
def test_a_termination_earns_what_the_experts_rate_says(terminates, expert_end_rates, for_ever):
    env = VecEpisodeEnds(make_vec_env(lambda: Ends(terminates)), 0.9, expert_end_rates, least_pull=-3)
    env.reset()
    assert env.step(np.zeros(1, int))[1] == pytest.approx(0.1 * (0.5 + 9 * for_ever))


@pytest.mark.parametrize(("observation", "pull"), [("box", -1), ("image", -3)])
def test_an_end_that_the_expert_never_meets_costs_more_on_images(observation, pull):
    model = quick(ILCR, observation).learn(32)
    ends = model._reward_envs[1]
    ends.expert_end_rates, ends.n_ends = (0, 0), 1
    assert ends.end_pull == pull


def test_one_pass_serves_the_reward_and_the_next_action():
    model, passes = quick(ILCR, n_steps=8).learn(0), []
    _, callback = model._setup_learn(16)
    model.policy.action_net.register_forward_hook(lambda *_: passes.append(1))
    model.collect_rollouts(model.env, callback, model.rollout_buffer, 8)
    assert len(passes) == 8 + 1
    buffer = model.rollout_buffer
    batch = [th.as_tensor(each).flatten(0, 1) for each in (buffer.observations, buffer.actions)]
    values, log_probs, _ = model.policy.evaluate_actions(*batch)
    assert values.flatten().tolist() == pytest.approx(buffer.values.ravel(), abs=1e-5)
    assert log_probs.tolist() == pytest.approx(buffer.log_probs.ravel(), abs=1e-5)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_rollout_scored_afterwards_earns_what_it_would_step_by_step(terminates):
    class Always(DRIL):
        def score(self, obs, actions):
            return th.zeros(len(actions))

    demos = {"obs": np.zeros(4, int), "actions": np.zeros(4, int), "terminations": np.ones(4, bool)}
    model = quick(
        Always, env=make_vec_env(lambda: Ends(terminates), 2), expert_data=demos, gamma=0.9, learning_rate=0.0
    )
    buffer = model.learn(32).rollout_buffer
    assert buffer.returns == pytest.approx(0.1 + 0.9 * (1.0 if terminates else buffer.values), abs=1e-5)
