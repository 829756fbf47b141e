import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from toy_envs import homing_demos, homing_env, quick

from sb3_ilcr import ILCR, ExpertBuffer, VecEnergyReward
from sb3_ilcr.baselines import BC, DRIL, GAIL, SQIL
from sb3_ilcr.rewards.wrappers import VecActionReward, energy_threshold


def test_the_threshold_is_a_low_quantile_of_the_reward():
    assert energy_threshold(np.arange(101), 0.05) == 95


@pytest.mark.parametrize("observation", ["box", "image", "dict", "discrete"])
def test_the_reward_is_the_sign_of_the_next_states_energy(observation):
    model, env = quick(ILCR, observation).learn(32), homing_env(observation, n_envs=1)
    wrapped = VecEnergyReward(env, model, homing_demos(observation), quantile=0.9)
    buffer = ExpertBuffer(homing_demos(observation), env)
    assert wrapped.threshold == pytest.approx(
        np.quantile(model.energy(buffer.observations(slice(None))), 0.1), abs=1e-3
    )
    # A threshold that random play falls on both sides of
    wrapped.threshold = np.unique(model.energy(homing_env(observation, n_envs=50).reset())).mean().item()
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


@pytest.mark.parametrize("algo", [ILCR, GAIL, DRIL])
def test_callbacks_see_the_rewards_that_training_uses(algo):
    class Watch(BaseCallback):
        def _on_rollout_start(self):
            self.steps = []

        def _on_step(self):
            self.steps.append(self.locals["rewards"].copy())
            return True

        def _on_rollout_end(self):
            self.rollout = self.model.rollout_buffer.rewards.copy()

    model = quick(algo, n_steps=8).learn(16, watch := Watch())
    assert np.array_equal(watch.steps, watch.rollout)
    assert np.array_equal(watch.rollout, model.rollout_buffer.rewards)
    assert watch.rollout.any()


def test_an_action_is_scored_in_the_state_that_it_was_taken_in():
    env = VecActionReward(homing_env(n_envs=1), lambda obs, actions: obs[:, 0] - actions, th.device("cpu"), smooth=True)
    obs = env.reset()
    for action in [0, 8, 4, 2] * 4:  # Past an episode's end
        expected = np.tanh(obs[0, 0] - action)
        obs, rewards, _, _ = env.step(np.array([action]))
        assert rewards[0] == pytest.approx(expected)


@pytest.mark.parametrize("algo", [ILCR, BC, GAIL, DRIL, SQIL])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_observation_never_becomes_an_action(algo, value):
    with pytest.raises(ValueError, match="not finite"):
        quick(algo).predict(np.array([1, value], np.float32))
