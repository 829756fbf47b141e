import random

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_ilcr import evaluation
from sb3_ilcr.envs import is_atari, make_env
from sb3_ilcr.evaluation import evaluate, evaluate_random, play_episodes


class Scripted:
    """Stands in for a model, and counts the observations that it is shown."""

    def __init__(self, choose):
        self.choose, self.n_observations = choose, 0

    def predict(self, obs, deterministic):
        self.n_observations += len(obs)
        return self.choose(obs), None


def always(action):
    return Scripted(lambda obs: np.full(len(obs), action))


class Countdown(gym.Env):
    """Lasts as many steps as its seed, pays 2 for each, and succeeds if that number is even."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, obs=0.0, reward=2.0):
        self.obs, self.reward = np.float32([obs]), reward

    def reset(self, seed=None, options=None):
        self.left = self.length = seed or 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return self.obs, self.reward, self.left == 0, False, {"is_success": self.length % 2 == 0}


@pytest.mark.parametrize(
    "env",
    [Countdown, Countdown(), make_vec_env(Countdown, 2), VecNormalize(DummyVecEnv([Countdown] * 5))],
    ids=["function", "env", "monitored", "normalised"],
)
def test_every_kind_of_env_gives_each_seeds_outcome(env):
    seen = []
    outcomes = play_episodes(always(0), env, 3, seed=2, observe=seen.extend)
    assert outcomes == [(4, 2, "terminated", True), (6, 3, "terminated", False), (8, 4, "terminated", True)]
    assert len(seen) == 9
    if isinstance(env, VecNormalize):
        assert env.training and env.obs_rms.count < 1


@pytest.mark.parametrize(
    ("action", "env_kwargs", "cause"),
    [(0, {"obs": np.nan}, "observation"), (0, {"reward": np.inf}, "reward"), (np.nan, {}, "action")],
)
def test_nothing_that_is_not_finite_gets_a_score(action, env_kwargs, cause):
    with pytest.raises(ValueError, match=f"{cause}.* not finite"):
        evaluate(always(action), Countdown, 1, seed=1, env_kwargs=env_kwargs)


def test_the_stack_and_statistics_of_training_are_added_in_their_order():
    env = VecFrameStack(VecNormalize(make_env("CartPole-v1", 1)), 3)
    env.venv.obs_rms.mean[:], env.venv.obs_rms.var[:] = [1, -1, 0.1, 0.5], [1, 4, 0.01, 1]
    model, found, wanted = PPO("MlpPolicy", env, seed=0, device="cpu"), [], []
    play_episodes(model, "CartPole-v1", 1, observe=found.append)
    play_episodes(model, env, 1, observe=wanted.append)
    np.testing.assert_array_equal(found, wanted)
    with pytest.raises(ValueError, match=r"shape \(12,\).*env has \(6,\)"):
        evaluate(PPO("MlpPolicy", VecFrameStack(make_env("CartPole-v1", 1), 3), device="cpu"), "Acrobot-v1")


def test_action_masks_are_kept_to():
    class OnlyOne(Countdown):
        def action_masks(self):
            return np.array([self.left % 2 == 0, self.left % 2 == 1])

        def step(self, action):
            self.reward = float(self.action_masks()[action])
            return super().step(action)

    assert evaluate(MaskablePPO("MlpPolicy", OnlyOne(), device="cpu"), OnlyOne, 1, seed=6) == [6]


def play_alone(act, seed):
    env = gym.make("CartPole-v1")
    obs, _ = env.reset(seed=seed)
    score, done = 0.0, False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        score, done = score + reward, terminated or truncated
    return score


def test_batched_scores_are_those_of_single_greedy_games():
    model = PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")
    expected = [play_alone(lambda obs: model.predict(obs, deterministic=True)[0], 7 + game) for game in range(35)]
    assert evaluate(model, "CartPole-v1", 35, seed=7) == expected


def test_the_models_normalisation_is_applied():
    env = VecNormalize(make_env("CartPole-v1", 1))
    env.obs_rms.mean[:], env.obs_rms.var[:] = [1, -1, 0.1, 0.5], [1, 4, 0.01, 1]
    model = PPO("MlpPolicy", env, seed=0, device="cpu")
    expected = [play_alone(lambda o: model.predict(env.normalize_obs(o), deterministic=True)[0], s) for s in range(4)]
    assert evaluate(model, "CartPole-v1", 4, seed=0) == expected


def test_random_streams_are_left_alone():
    def draw(_=None):
        return random.random(), np.random.rand(), th.rand(1).item()

    def draws_after(action):
        random.seed(1), np.random.seed(1), th.manual_seed(1)
        action()
        return draw()

    noisy = Scripted(lambda obs: np.full(len(obs), sum(draw()) > 1.5, dtype=int))
    assert draws_after(lambda: evaluate(noisy, "CartPole-v1", 2)) == draws_after(lambda: None)


def test_an_endless_env_is_cut_off(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_STEPS", 50)
    cliff = "CliffWalking-v1" if "CliffWalking-v1" in gym.registry else "CliffWalking-v0"
    assert play_episodes(always(0), cliff, 1) == [(-50, 50, "cut", None)]
    with pytest.warns(UserWarning, match="1 of 1 episodes were cut at 50 steps"):
        assert evaluate(always(0), cliff, 1) == [-50]
    limited = play_episodes(always(0), cliff, 1, env_kwargs={"max_episode_steps": 60})
    assert limited == [(-60, 60, "truncated", None)]


def test_atari_scores_are_unclipped_whole_games():
    env = make_env("SpaceInvadersNoFrameskip-v4", 1, seed=3)
    env.reset()
    lives, info = 0, {}
    while "episode" not in info:
        _, _, (done,), (info,) = env.step(np.array([1]))
        lives += done
    assert lives == 3
    always_fire = Scripted(lambda obs: np.ones(len(obs), int))
    assert evaluate(always_fire, "SpaceInvadersNoFrameskip-v4", 1, seed=3) == [info["episode"]["r"]]
    env.step(np.array([1]))  # A game that is under way is not continued
    assert evaluate(always_fire, env, 1, seed=3) == [info["episode"]["r"]]


def test_a_stuck_game_ends_early(monkeypatch):
    # Tennis waits for ever for a serve.
    never_serve = Scripted(lambda obs: np.zeros(len(obs), int))
    monkeypatch.setattr(evaluation, "STALL_STEPS", 200)
    evaluate(never_serve, "TennisNoFrameskip-v4", 1)
    assert 200 <= never_serve.n_observations < 1000


def test_random_play_repeats():
    scores = evaluate_random("CartPole-v1")
    assert scores == evaluate_random("CartPole-v1")
    assert 15 < np.mean(scores) < 35


def test_every_atari_id_skips_four_frames():
    env = make_env("ALE/Pong-v5", 1, seed=0)
    env.reset()
    first, second = (env.step(np.array([0]))[3][0]["episode_frame_number"] for _ in range(2))
    assert second - first == 4


def test_an_unknown_env_is_named():
    with pytest.raises(ValueError, match="Unknown env 'Pnog-v0'"):
        is_atari("Pnog-v0")
