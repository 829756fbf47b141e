import signal
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import SimpleMultiObsEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_ilcr import Demonstrations, ExpertBuffer
from sb3_ilcr.cli import main
from sb3_ilcr.envs import make_env
from sb3_ilcr.recording import record
from sb3_ilcr.recording.outputs import RecordingFile

SHORT = {"max_episode_steps": 12}
BUFFER = {"buffer_size": 10}


def balance(obs):
    return int(obs[2] + obs[3] > 0)


def play(model, env, n_episodes, seed=0):
    """The observations and actions of SB3's usual loop."""
    env.seed(seed)
    obs, state, starts, seen, actions = env.reset(), None, np.ones(1, dtype=bool), [], []
    while n_episodes:
        action, state = model.predict(obs, state, starts, deterministic=True)
        seen.append(obs[0])
        actions.append(action[0])
        obs, _, starts, _ = env.step(action)
        n_episodes -= starts[0]
    return np.array(seen), np.array(actions)


def actions_of(demos):
    return np.concatenate([episode.actions for episode in demos.episodes])


def test_a_recording_is_what_happened_in_the_env(tmp_path, capsys):
    record(balance, "CartPole-v1", tmp_path / "demos.npz", 2, seed=3, env_kwargs=SHORT)
    demos = Demonstrations.load(tmp_path / "demos.npz")
    env = gym.make("CartPole-v1")
    frames = [env.reset(seed=3)[0]]
    for _ in range(12):
        frames.append(env.step(balance(frames[-1]))[0])
    np.testing.assert_array_equal(demos.episodes[0].obs, frames)
    assert demos.episodes[0].actions.tolist() == [balance(frame) for frame in frames[:-1]]
    assert (demos.returns, demos.env.env_id) == ([12, 12], "CartPole-v1")
    assert [episode.end for episode in demos.episodes] == ["truncated"] * 2
    assert "Episode 2 of 2: return 12 in 12 steps" in capsys.readouterr().out
    assert record(lambda obs: 0, gym.make("CartPole-v1"), n_episodes=1).episodes[0].end == "terminated"


@pytest.mark.parametrize(
    ("algorithm", "env_id", "kwargs"),
    [
        (PPO, "CartPole-v1", {}),
        (PPO, "Pendulum-v1", {"use_sde": True}),
        (A2C, "CartPole-v1", {}),
        (TRPO, "Pendulum-v1", {}),
        (RecurrentPPO, "Pendulum-v1", {"policy": "MlpLstmPolicy"}),
        (DQN, "CartPole-v1", BUFFER),
        (QRDQN, "CartPole-v1", BUFFER),
        (SAC, "Pendulum-v1", BUFFER | {"use_sde": True}),
        (TD3, "Pendulum-v1", BUFFER),
        (TQC, "Pendulum-v1", BUFFER),
        (CrossQ, "Pendulum-v1", BUFFER | {"policy_kwargs": {"net_arch": [8]}}),
        (ARS, "Pendulum-v1", {"policy": "LinearPolicy", "zero_policy": False}),
    ],
)
def test_every_algorithm_acts_as_it_does_itself(algorithm, env_id, kwargs, tmp_path):
    env = make_vec_env(env_id, env_kwargs=SHORT)
    model = algorithm(**{"policy": "MlpPolicy", **kwargs}, env=env, seed=0, device="cpu")
    model.save(tmp_path / "model")
    _, expected = play(model, env, 2)
    for demos in (record(model, n_episodes=2), record(tmp_path / "model", env_id, n_episodes=2, env_kwargs=SHORT)):
        np.testing.assert_array_equal(actions_of(demos), expected)


def test_a_maskable_model_keeps_to_its_masks():
    class OnlyTheState(InvalidActionEnvDiscrete):
        def action_masks(self):
            return np.arange(self.action_space.n) == self.state

    model = MaskablePPO("MlpPolicy", OnlyTheState(dim=9, ep_length=10), seed=0, device="cpu")
    assert record(model, n_episodes=2).returns == [10, 10]


def test_dict_observations_survive_a_save(tmp_path):
    env = VecFrameStack(make_vec_env(SimpleMultiObsEnv), 2)
    PPO("MultiInputPolicy", env, seed=0, device="cpu").save(tmp_path / "model")
    record(tmp_path / "model", SimpleMultiObsEnv(), tmp_path / "demos.npz", 1)
    obs = Demonstrations.load(tmp_path / "demos.npz").episodes[0].obs
    assert {key: part.shape[1:] for key, part in obs.items()} == {"vec": (5,), "img": (64, 64, 1)}


@pytest.mark.parametrize("stack_first", [False, True])
def test_frames_are_recorded_before_normalisation_and_stacking(stack_first, tmp_path):
    env = make_vec_env("Pendulum-v1", env_kwargs=SHORT)
    env = VecNormalize(VecFrameStack(env, 3)) if stack_first else VecFrameStack(VecNormalize(env), 3)
    model = PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu").learn(32)
    normalizer = model.get_vec_normalize_env()
    model.save(tmp_path / "model.zip")
    normalizer.save(tmp_path / "stats.pkl")
    count, below = normalizer.obs_rms.count, env.venv.venv

    from_id = partial(record, env="Pendulum-v1", n_episodes=2, env_kwargs=SHORT)
    recordings = [
        record(model, n_episodes=2),
        from_id(model),
        from_id(tmp_path / "model.zip", vec_normalize=tmp_path / "stats.pkl"),
    ]
    assert (normalizer.training, normalizer.obs_rms.count, env.venv.venv) == (True, count, below)
    normalizer.training = False
    seen, actions = play(model, env, 2)
    for demos in recordings:
        cos, sin, _ = demos.episodes[0].obs.T
        np.testing.assert_allclose(cos**2 + sin**2, 1, rtol=1e-5)
        np.testing.assert_array_equal(actions_of(demos), actions)
        np.testing.assert_array_equal(ExpertBuffer(demos, env).observations(slice(None)), seen)
        assert demos.returns == pytest.approx(env.get_attr("episode_returns")[0][-2:])

    with pytest.raises(ValueError, match="trained under VecNormalize"):
        from_id(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="holds no statistics"):
        from_id(tmp_path / "model.zip", vec_normalize=tmp_path / "model.zip")
    assert from_id(tmp_path / "model.zip", vec_normalize=False).n_episodes == 2


def test_several_envs_share_the_episodes_whatever_their_lengths():
    lengths = iter([2, 9])
    env = make_vec_env(lambda: gym.make("Pendulum-v1", max_episode_steps=next(lengths)), 2)
    demos = record(lambda obs: 5.0, env, n_episodes=3)
    assert [len(episode) for episode in demos.episodes] == [2, 9, 2]
    assert (actions_of(demos) == 2).all()


def test_sampled_actions_repeat_with_the_seed():
    model = PPO("MlpPolicy", make_vec_env("Pendulum-v1", env_kwargs=SHORT), seed=0, device="cpu")
    first, second, greedy = (actions_of(record(model, n_episodes=1, deterministic=flag)) for flag in (0, 0, 1))
    np.testing.assert_array_equal(first, second)
    assert first.std() > 10 * greedy.std()


def test_an_atari_game_has_its_lives_single_frames_and_true_score():
    env = make_env("SpaceInvadersNoFrameskip-v4", 1)
    first, again = (record(lambda obs: 1, env, n_episodes=1) for _ in range(2))
    assert (first.n_demos, first.n_episodes) == (1, 3)
    assert first.episodes[0].obs.shape[1:] == (84, 84, 1)
    assert first.returns == env.get_attr("episode_returns")[0][:1]
    assert first.returns[0] >= 5 * sum(episode.total_reward for episode in first.episodes) > 0
    np.testing.assert_array_equal(first.episodes[0].obs, again.episodes[0].obs)


def test_an_atari_model_gets_its_frame_stack(tmp_path):
    env_id, short = "PongNoFrameskip-v4", {"max_episode_steps": 80}
    env = make_env(env_id, 1, env_kwargs=short)
    model = PPO("CnnPolicy", env, n_steps=64, policy_kwargs={"features_extractor_kwargs": {"features_dim": 8}}, seed=0)
    model.save(tmp_path / "model")
    demos = record(tmp_path / "model", env_id, n_episodes=1, env_kwargs=short)
    seen, _ = play(model, env, 1)
    np.testing.assert_array_equal(ExpertBuffer(demos, env).observations(slice(None)), seen)


def test_ctrl_c_keeps_the_finished_lives_with_their_true_score():
    env = make_env("SpaceInvadersNoFrameskip-v4", 1)

    def fire_until_a_life_is_lost(obs):
        if env.get_attr("lives")[0] < 3:
            signal.raise_signal(signal.SIGINT)
        return 1

    demos = record(fire_until_a_life_is_lost, env)
    assert demos.n_episodes == 1
    assert demos.returns == [sum(env.get_attr("rewards")[0])]
    assert demos.returns[0] > demos.episodes[0].total_reward


def test_ctrl_c_saves_the_finished_episodes_even_if_pressed_again(tmp_path, monkeypatch):
    def stop_after(n_steps):
        steps = iter(range(n_steps))
        return lambda obs: balance(obs) if next(steps, None) is not None else signal.raise_signal(signal.SIGINT)

    finish = RecordingFile.finish
    monkeypatch.setattr(RecordingFile, "finish", lambda *a, **k: signal.raise_signal(signal.SIGINT) or finish(*a, **k))
    record(stop_after(30), "CartPole-v1", tmp_path / "demos.npz", env_kwargs=SHORT)
    assert Demonstrations.load(tmp_path / "demos.npz").returns == [12, 12]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with pytest.raises(ValueError, match="nothing was saved"):
        record(stop_after(5), "CartPole-v1", tmp_path / "demos.npz", overwrite=True)
    assert Demonstrations.load(tmp_path / "demos.npz").n_episodes == 2


def test_a_file_is_never_replaced_unasked(tmp_path):
    path = tmp_path / "demos.npz"

    def expert_with_a_rival(obs):
        path.write_text("precious")
        return 0

    record(expert_with_a_rival, "CartPole-v1", path, 1)
    assert Demonstrations.load(tmp_path / "demos-1.npz").n_episodes == 1
    for target, message in [(path, "--overwrite"), (tmp_path, "is a folder"), (path / "a.npz", "Cannot write")]:
        with pytest.raises(OSError, match=message):
            record(pytest.fail, "CartPole-v1", target)
    assert path.read_text() == "precious"
    record(lambda obs: 0, "CartPole-v1", path, 2, overwrite=True)
    assert Demonstrations.load(path).n_episodes == 2


@pytest.mark.parametrize(
    ("env_id", "action"),
    [("CartPole-v1", action) for action in (2, 0.5, None, "left", [0, 1])] + [("Pendulum-v1", np.nan)],
)
def test_an_impossible_action_is_refused(env_id, action):
    with pytest.raises(ValueError, match="not in the env's action space"):
        record(lambda obs: action, env_id)


def test_multi_discrete_actions_keep_their_shape():
    env = gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda pair: pair[0], spaces.MultiDiscrete([2, 3]))
    assert record(lambda obs: [1, 2], env, n_episodes=1).episodes[0].actions[0].tolist() == [1, 2]


def test_envs_that_would_give_a_wrong_recording_are_refused():
    # MountainCar's observations, stacked three times, have the size of Acrobot's.
    with pytest.raises(ValueError, match=r"observations of shape \(6,\)"):
        record(PPO("MlpPolicy", "Acrobot-v1", device="cpu"), "MountainCar-v0")
    with pytest.raises(ValueError, match="Put a Monitor under"):
        record(lambda obs: 0, AtariWrapper(gym.make("BreakoutNoFrameskip-v4")))


def test_spaces_that_are_no_arrays_are_refused_with_the_fix(tmp_path, capsys):
    with pytest.raises(ValueError, match=r"include Tuple.*FlattenObservation"):
        record(lambda obs: 0, gym.make("Blackjack-v1"))
    pytest.importorskip("minigrid")
    env_id, path = "minigrid:MiniGrid-Empty-5x5-v0", str(tmp_path / "demos.npz")
    np.savez(path, obs=[0], actions=[0])
    for command in (["record", "builtins:len", "-o", path, "--overwrite"], ["inspect", path]):
        assert main([*command, "--env", env_id]) == 1
        message = capsys.readouterr().err
        assert "'mission'" in message and "FilterObservation(env, ['direction', 'image'])" in message
    mended = gym.wrappers.FilterObservation(gym.make(env_id, max_steps=3), ["direction", "image"])
    assert len(record(lambda obs: 0, mended, n_episodes=1)) == 3


def test_the_command_records_a_function_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "my_controller.py").write_text("def act(obs):\n    return obs[2] + obs[3] > 0\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    options = "--env CartPole-v1 -n 2 --env-kwargs max_episode_steps=30 sutton_barto_reward=false"
    assert main(["record", "my_controller:act", *options.split()]) == 0
    assert Demonstrations.load("demos.npz").returns == [30, 30]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.zip --env CartPole-v1", "no model or RL Zoo folder at missing.zip"),
        ("notes.txt --env CartPole-v1", "notes.txt"),
        ("arrays.npz --env CartPole-v1", "not a Stable-Baselines3 model"),
        (". --env CartPole-v1", "holds no RL Zoo run"),
        ("math:nothing --env CartPole-v1", "Cannot import math:nothing"),
        ("math:pi --env CartPole-v1", "Cannot record from 3.14"),
        ("keyboard", "Name one with --env"),
        ("keyboard --env Nothing-v0", "Unknown env"),
        ("keyboard --env CartPole-v1 --env-kwargs colour=1", "colour"),
        ("keyboard --env CartPole-v1 -n 0", "whole number of at least 1"),
        ("keyboard --env CartPole-v1 --keys left=7", "not in the env's action space"),
        ("keyboard --env MountainCarContinuous-v0", "no default keys"),
    ],
)
def test_the_command_explains_bad_input(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("")
    (tmp_path / "notes.txt").write_text("no zip")
    np.savez("arrays.npz", obs=[1])
    assert main(["record", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "demos.npz").exists()
