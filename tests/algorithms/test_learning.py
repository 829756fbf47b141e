"""Agents that really learn."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from toy_envs import homing_demos, homing_env, play

from sb3_ilcr import ILCR, PAPER_FORM
from sb3_ilcr.baselines import BC, DRIL, GAIL, SQIL
from sb3_ilcr.benchmark.hyperparams import default_policy
from sb3_ilcr.benchmark.tasks import go_round
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import evaluate
from sb3_ilcr.handover import to_ppo

CARTPOLE, TWO_WAYS = "CartPole-v1", "ilcr/TwoWays-v0"
SPACES = [
    *(("box", action) for action in ("discrete", "box", "multi_discrete", "multi_binary")),
    *((observation, "discrete") for observation in ("discrete", "image", "dict")),
]


def homing_score(algo, observation, action, steps, device="cpu", **kwargs):
    env = homing_env(observation, action, n_envs=8)
    model = algo(
        default_policy(env.observation_space), env, homing_demos(observation, action), seed=0, device=device, **kwargs
    )
    return evaluate_policy(model.learn(steps), homing_env(observation, action, n_envs=8), 24)[0]


@pytest.mark.parametrize(("observation", "action"), SPACES)
def test_every_space_is_cloned(observation, action, device):
    assert homing_score(BC, observation, action, 0, device, pretrain_steps=200 if observation == "image" else 700) > 9


@pytest.mark.parametrize(("observation", "action"), SPACES[:5])
def test_the_energy_alone_teaches_the_task(observation, action, device):
    """Nothing is cloned, and random play scores about 0.5."""
    assert homing_score(ILCR, observation, action, 40_000, device, pretrain_steps=0, bc_coef=0) > 4


@pytest.mark.parametrize(("algo", "kwargs"), [(ILCR, {"bc_coef": 0}), (GAIL, {"bc_coef": 0}), (SQIL, {})])
def test_cartpole_is_learned_without_cloning(algo, kwargs):
    model = algo("MlpPolicy", make_env(CARTPOLE, seed=0), "bundled", pretrain_steps=0, seed=0, device="cpu", **kwargs)
    assert np.mean(evaluate(model.learn(40_000), CARTPOLE, 8)) >= 400


def test_drils_reward_alone_teaches_the_task():
    assert homing_score(DRIL, "box", "discrete", 16_000, pretrain_steps=0, bc_coef=0, ensemble_steps=200) > 4


def test_ilcr_beats_its_own_clone_where_the_demonstrations_do_not_reach():
    model = ILCR("MlpPolicy", homing_env("discrete", n_envs=8), homing_demos("discrete", n_episodes=3), seed=0,
                 pretrain_steps=300, device="cpu")  # fmt: skip
    clone, final = (evaluate_policy(model.learn(n), homing_env("discrete", n_envs=8), 48)[0] for n in (0, 40_000))
    assert clone + 2 < final


def test_a_goal_is_told_from_a_crash():
    """Both end the episode, and the crash comes sooner."""
    source = gym.make(TWO_WAYS)
    demos = play(source, lambda obs: go_round(obs, source), 25)
    model = ILCR("MlpPolicy", make_env(TWO_WAYS, seed=0), demos, seed=0, device="cpu").learn(30_000)
    assert np.mean(evaluate(model, TWO_WAYS, 40)) > 0.8


def test_the_papers_form_keeps_what_it_cloned():
    model = ILCR("CnnPolicy", homing_env("image", n_envs=8), homing_demos("image"), pretrain_steps=200, n_steps=16,
                 seed=0, device="cpu", **PAPER_FORM)  # fmt: skip
    assert evaluate_policy(model.learn(4_000), homing_env("image", n_envs=8), 24)[0] > 9


def test_the_learner_falls_if_the_demonstrator_does():
    demos = play(gym.make(CARTPOLE), lambda obs: int(obs[2] > 0), 3)
    length = np.mean([len(each["actions"]) for each in demos])
    model = ILCR("MlpPolicy", make_env(CARTPOLE, seed=0), demos, pretrain_steps=300, seed=0, device="cpu").learn(30_000)
    assert length / 2 < np.mean(evaluate(model, CARTPOLE)) < 2 * length < 200


@pytest.mark.parametrize("algo", [ILCR, BC])
def test_ppo_continues_without_a_collapse(algo, tmp_path):
    model = algo("MlpPolicy", make_env(CARTPOLE, seed=0), "bundled", seed=0, device="cpu").learn(8_000)
    ppo = to_ppo(model, make_env(CARTPOLE, seed=1), critic_steps=4_000, seed=0)
    scores = [np.mean(evaluate(ppo, CARTPOLE, 6))]
    assert scores[0] == np.mean(evaluate(model, CARTPOLE, 6))
    scores += [np.mean(evaluate(ppo.learn(4_000), CARTPOLE, 6)) for _ in range(3)]
    assert min(scores) >= max(400, 0.9 * scores[0])
    ppo.save(tmp_path / "ppo")
    assert np.mean(evaluate(PPO.load(tmp_path / "ppo", device="cpu"), CARTPOLE, 6)) == scores[-1]


def test_a_handed_over_cnn_keeps_its_score():
    model = BC("CnnPolicy", homing_env("image"), homing_demos("image"), pretrain_steps=200, seed=0, device="cpu")
    ppo = to_ppo(model.learn(), homing_env("image"), critic_steps=256, n_steps=128, seed=0).learn(512)
    assert evaluate_policy(ppo, homing_env("image", n_envs=8), 24)[0] > 9


def test_cloning_fits_whole_episodes_closely_enough_to_climb_the_hill():
    model = BC("MlpPolicy", make_env("MountainCar-v0", 1), "bundled", seed=0, device="cpu").learn()
    assert np.mean(evaluate(model, "MountainCar-v0", 48, seed=500_000)) > -120
