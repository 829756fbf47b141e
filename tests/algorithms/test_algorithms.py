"""What SB3 and sb3-contrib expect of every algorithm."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from torch import nn
from toy_envs import Homing, homing_demos, homing_env, play, quick, same, weights

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import ALGORITHMS, BC, DRIL, GAIL, SQIL
from sb3_ilcr.policies import ILCRPolicy
from sb3_ilcr.updates import Loss

every_algorithm = pytest.mark.parametrize("algo", ALGORITHMS.values())


@every_algorithm
def test_the_envs_reward_changes_no_weight(algo):
    rewards = (float, lambda at_home: 7.0 - 1e3 * at_home)
    assert same(*(weights(quick(algo, env=homing_env(reward=reward)).learn(96)) for reward in rewards))


@every_algorithm
@pytest.mark.parametrize("observation", ["box", "image"])
def test_a_seed_repeats_a_run(algo, observation):
    first, again, other = (weights(quick(algo, observation, seed=seed).learn(32)) for seed in (1, 1, 2))
    assert same(first, again)
    assert not same(first, other)


@every_algorithm
@pytest.mark.parametrize("observation", ["box", "dict"])
def test_save_and_load(algo, observation, device, tmp_path):
    model = quick(algo, observation, device=device).learn(32)
    obs = homing_env(observation, n_envs=6).reset()
    expected = model.predict(obs, deterministic=True)[0]
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    for loaded in (algo.load(tmp_path / "model", device=device), type(model.policy).load(tmp_path / "policy", device)):
        assert np.array_equal(loaded.predict(obs, deterministic=True)[0], expected)
    for target in {device, "cpu"}:
        demos = homing_demos(observation, n_episodes=2)
        loaded = algo.load(tmp_path / "model", homing_env(observation, n_envs=3), target, expert_data=demos)
        assert same(weights(loaded), weights(model))
        assert not same(weights(loaded.learn(48)), weights(model))


@every_algorithm
def test_a_checkpoint_outlives_the_default_network(algo, tmp_path, monkeypatch):
    model = quick(algo, policy_kwargs={"ortho_init": False}).learn(32)
    model.save(tmp_path / "model")
    construct = ILCRPolicy.__init__

    def with_other_defaults(*args, **kwargs):
        construct(*args, **{"activation_fn": th.nn.Tanh, "net_arch": [8], **kwargs})

    monkeypatch.setattr(ILCRPolicy, "__init__", with_other_defaults)
    loaded = algo.load(tmp_path / "model", device="cpu", policy_kwargs={"ortho_init": False})
    obs = th.as_tensor(homing_env(n_envs=6).reset())
    assert loaded.cloner.outputs(obs).logits.equal(model.cloner.outputs(obs).logits)


def test_a_policy_class_that_fixes_its_own_network_loads(tmp_path):
    class Narrow(ILCRPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, net_arch=[8], **kwargs)

    ILCR(Narrow, homing_env(), device="cpu").save(tmp_path / "model")
    assert ILCR.load(tmp_path / "model", device="cpu").policy.net_arch == [8]


@pytest.mark.parametrize("algo", [ILCR, BC, GAIL, DRIL])
@pytest.mark.parametrize("action", ["box", "multi_discrete", "multi_binary"])
def test_actions_lie_in_their_space(algo, action, device):
    model = quick(algo, action=action, device=device).learn(32)
    for deterministic in (False, True):
        assert model.action_space.contains(model.predict(np.zeros(2, np.float32), deterministic=deterministic)[0])


@pytest.mark.parametrize("algo", [ILCR, GAIL, SQIL])
@pytest.mark.parametrize(
    "policy_kwargs",
    [{"share_features_extractor": False}, {"features_extractor_class": NatureCNN}, {"use_bfloat16": False}],
)
def test_every_layer_of_a_cnn_learns_on_stacked_frames(algo, policy_kwargs, device):
    env = VecFrameStack(homing_env("image"), 4)
    model = quick(algo, "image", env=env, policy_kwargs=policy_kwargs, device=device).learn(0)
    before = [each.clone() for each in model.cloner.parameters()]
    model.learn(32)
    assert not any(old.equal(new) for old, new in zip(before, model.cloner.parameters(), strict=True))


class Noisy(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.layers = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))

    def forward(self, obs):
        self.seen = obs.detach()
        return self.layers(obs)


def test_a_custom_extractor_gets_plain_inputs_and_is_frozen_outside_updates():
    model = quick(ILCR, policy_kwargs={"features_extractor_class": Noisy}).learn(32)
    obs, before = np.array([[1, 3]] * 4, np.float32), weights(model)
    assert np.array_equal(model.energy(obs), model.energy(obs))
    assert model.policy.features_extractor.seen.tolist() == obs.tolist()
    model.predict(obs)
    model.collect_rollouts(model.env, model._setup_learn(32)[1], model.rollout_buffer, 16)
    assert same(weights(model), before)
    model.train()
    name = "policy.features_extractor.layers.1.running_mean"
    assert not weights(model)[name].equal(before[name])


@pytest.mark.parametrize("offset_logits", [False, True])
def test_energy_takes_observations_as_predict_does(offset_logits):
    model, logits = quick(ILCR, "image", policy_kwargs={"offset_logits": offset_logits}).learn(32), []
    model.policy.action_net.register_forward_hook(lambda _, __, output: logits.append(output))
    obs = homing_env("image", n_envs=3).reset()
    energies = model.energy(obs)
    assert energies == pytest.approx(-logits[0].logsumexp(1).numpy())
    assert model.energy(obs.transpose(0, 3, 1, 2)) == pytest.approx(energies)
    assert model.energy(obs[0]).shape == ()


def test_the_target_moves_toward_the_policy_and_w_c_learns():
    model = quick(ILCR, tau=0.25, batch_size=32).learn(0)
    before = model.policy.value_net.weight.clone()
    model.learn(32)
    expected = 0.75 * before + 0.25 * model.policy.value_net.weight
    assert th.allclose(model.contrastive.target.value_net.weight, expected, atol=1e-8)
    assert not model.contrastive.w_c.equal(th.eye(len(model.contrastive.w_c)))


def test_the_loss_hook_can_be_overridden():
    class Shrinking(ILCR):
        def imitation_loss(self, expert):
            loss, size = super().imitation_loss(expert), self.policy.value_net.bias.sum()
            return Loss(loss.total + 1e6 * size, loss.metrics | {"size": size})

    model = quick(Shrinking, learning_rate=0.01).learn(96)
    assert model.logger.name_to_value["train/size"] < -0.04


def test_logs():
    model = quick(ILCR, held_out_data=homing_demos()[3:6]).learn(32)
    names = "bc_loss energy_loss contrastive_loss policy_gradient_loss value_loss entropy_loss expert_energy "
    names += "learner_energy energy_threshold expert_agreement held_out_agreement"
    assert all(np.isfinite(dict(model.logger.name_to_value)[f"train/{name}"]) for name in names.split())


@pytest.mark.parametrize("algo", [ILCR, BC, GAIL, SQIL])
def test_callbacks_see_true_scores_under_vec_normalize(algo, tmp_path):
    def env():
        return VecNormalize(homing_env(reward=lambda _: 5.0))

    evaluation = EvalCallback(env(), eval_freq=4, n_eval_episodes=2, verbose=0)
    quick(algo, env=env()).learn(32, [evaluation, CheckpointCallback(4, str(tmp_path))])
    assert evaluation.last_mean_reward == 60
    assert algo.load(next(tmp_path.glob("*.zip"))).pretrained


@pytest.mark.parametrize("n_stack", [1, 3])
def test_vec_normalize_starts_from_the_experts_statistics(n_stack):
    normalized, demos = VecNormalize(homing_env()), homing_demos(n_episodes=3)
    quick(ILCR, env=VecFrameStack(normalized, n_stack), expert_data=demos).learn(32)
    assert normalized.obs_rms.var == pytest.approx(np.concatenate([each["obs"] for each in demos]).var(0), rel=0.02)


def test_schedules_subprocesses_and_set_env():
    model = quick(ILCR, learning_rate=lambda left: 1e-4 + 1e-3 * left).learn(32)
    model.set_env(env := make_vec_env(Homing, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}))
    model.learn(64)
    assert env.get_attr("steps") == [32 % 12] * 2
    env.close()
    assert [each.param_groups[0]["lr"] for each in (model.policy.optimizer, model.contrastive.optimizer)] == [1e-4] * 2


def test_float_images_need_normalize_images_off():
    def floats():
        space = spaces.Box(0, 1, (1, 40, 40))
        return gym.wrappers.TransformObservation(Homing("image"), lambda obs: obs.T / np.float32(255), space)

    with pytest.raises(ValueError, match="normalize_images"):
        ILCR("CnnPolicy", floats())
    demos = play(env := floats(), lambda _: env.unwrapped.expert(), 2)
    model = ILCR("CnnPolicy", env, demos, policy_kwargs={"normalize_images": False}, pretrain_steps=2, n_steps=16)
    assert model.learn(16).crop_padding > 0


def test_an_update_is_the_same_size_with_one_env_or_eight():
    one, eight = (ILCR("MlpPolicy", homing_env(n_envs=n_envs)) for n_envs in (1, 8))
    assert one.n_steps == 8 * eight.n_steps


@every_algorithm
@pytest.mark.parametrize(
    ("name", "space", "conversion"),
    [
        ("observation_space", spaces.Tuple([spaces.Discrete(2)] * 2), "FlattenObservation"),
        ("observation_space", spaces.Dict({"a": spaces.Dict({"b": spaces.Discrete(2)})}), "FlattenObservation"),
        ("action_space", spaces.Dict({"a": spaces.Discrete(2)}), "TransformAction"),
        ("action_space", spaces.Discrete(3, start=-1), "TransformAction"),
    ],
)
def test_unsupported_spaces_are_refused_with_a_conversion(algo, name, space, conversion):
    env = gym.Wrapper(Homing())
    setattr(env, name, space)
    with pytest.raises(ValueError, match=conversion):
        algo("MlpPolicy", env)


@pytest.mark.parametrize(
    "setting", [{"batch_size": 0}, {"reward_quantile": 5}, {"energy_coef": -1}, {"n_epochs": 1.5}, {"energy_loss": "x"}]
)
def test_bad_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        quick(ILCR, **setting)


@every_algorithm
def test_training_without_demonstrations_says_what_to_pass(algo):
    with pytest.raises(ValueError, match="needs expert_data"):
        quick(algo, expert_data=None).learn(32)
