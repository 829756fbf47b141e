"""A checkpoint knows its algorithm, its data, its normalisation and that it is pre-trained."""

import base64
import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import Homing, homing_demos, homing_env, quick, same, weights

from sb3_ilcr import ILCR, Demonstrations
from sb3_ilcr.algorithms import imitation
from sb3_ilcr.baselines import BC, DRIL, GAIL, SQIL, ConstantReward
from sb3_ilcr.demos.bundled import load_bundled
from sb3_ilcr.envs import make_env
from sb3_ilcr.evaluation import play_episodes

ALL = [ILCR, BC, GAIL, DRIL, SQIL]
GRID = np.float32([[x, y] for x in range(5) for y in range(5)])


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_demos(path, episodes=slice(3)):
    Demonstrations.load(homing_demos(n_episodes=6)[episodes]).save(path)
    return path


def policy_weights(model):
    return {name: value for name, value in weights(model).items() if name.startswith("policy.")}


@pytest.mark.parametrize("algo", ALL)
def test_other_data_at_the_same_path_is_refused_unless_named(algo):
    live = quick(algo, expert_data=save_demos("demos.npz")).learn(0)
    live.save("model")
    assert algo.load("model", homing_env(), n_demos=2).expert_buffer.n_demos == 2
    save_demos("demos.npz", slice(3, 6))
    live.set_env(homing_env())
    for model in (live, algo.load("model", homing_env()), algo.load("model", homing_env(), n_demos=2)):
        with pytest.raises(ValueError, match=r"demos\.npz\) differ.*expert_data=\.\.\."):
            model.learn(0)
    algo.load("model", homing_env(), expert_data="demos.npz").learn(0).save("model")
    assert len(algo.load("model", homing_env()).expert_buffer) == 36


@pytest.mark.parametrize("algo", ALL)
@pytest.mark.parametrize("source", ["zip", "dict"])
def test_set_parameters_is_not_pretrained_over(algo, source):
    trained = quick(algo).learn(32)
    trained.save("model")
    model = quick(algo, seed=1, expert_data=homing_demos(n_episodes=9), pretrain_steps=0 if algo is BC else 4)
    model.set_parameters("model" if source == "zip" else trained.get_parameters())
    assert model.pretrained
    assert same(weights(model.learn(0)), weights(trained))
    for name in {"energy_threshold", "disagreement_threshold"} & vars(trained).keys():
        assert getattr(model, name) == getattr(trained, name) if source == "zip" else getattr(model, name)


def test_an_untrained_models_parameters_still_get_pretrained():
    model = quick(ILCR)
    model.set_parameters(model.get_parameters())
    assert same(weights(model.learn(0)), weights(quick(ILCR).learn(0)))


@pytest.mark.parametrize("algo", [ILCR, GAIL, DRIL])
def test_a_clone_is_a_start_for_the_others(algo):
    clone = quick(BC, seed=5).learn()
    clone.save("clone")
    for wrong in (lambda: algo.load("clone"), lambda: quick(algo).set_parameters("clone")):
        with pytest.raises(ValueError, match=rf"checkpoint of BC, not of {algo.__name__}.*exact_match=False"):
            wrong()
    model = quick(algo)
    model.set_parameters("clone", exact_match=False)
    assert same(policy_weights(model.learn(0)), policy_weights(clone))
    assert all(each.inputs[0].mean.equal(clone.policy.inputs[0].mean) for each in model._networks_to_fit())


def test_other_algorithms_zips_are_named():
    quick(ConstantReward).save("constant")
    PPO("MlpPolicy", homing_env(), device="cpu").save("stock")
    with pytest.raises(ValueError, match="checkpoint of ConstantReward, not of ILCR"):
        ILCR.load("constant")
    with pytest.raises(ValueError, match=r"another library.*to_ppo"):
        BC.load("stock")


def test_dict_entries_are_matched_by_name():
    def model(keys):
        space = spaces.Dict([(key, spaces.Box(0, 5, (1,))) for key in keys])
        env = make_vec_env(
            lambda: gym.wrappers.TransformObservation(Homing(), lambda obs: {"x": obs[:1], "y": obs[1:]}, space), 2
        )
        data = [each | {"obs": {"x": each["obs"][:, :1], "y": each["obs"][:, 1:]}} for each in homing_demos()[:3]]
        return quick(ILCR, env=env, expert_data=data)

    trained, other, obs = model("xy").learn(0), model("yx"), {"x": GRID[:, :1], "y": GRID[:, 1:]}
    other.set_parameters(trained.get_parameters())
    np.testing.assert_array_equal(other.energy(obs), trained.energy(obs))


@pytest.mark.parametrize("algo", ALL)
def test_every_way_back_in_keeps_the_normalisation(algo):
    def seen(model, env):
        batches = []
        play_episodes(model, env, 1, observe=batches.append)
        return np.array(batches)

    def env(wrap):
        # SB3's off-policy algorithms need VecNormalize outside the stack.
        return wrap(VecFrameStack(homing_env(), 2)) if algo is SQIL else VecFrameStack(wrap(homing_env()), 2)

    trained = quick(algo, env=env(VecNormalize)).learn(32)
    trained.save("model")
    algo.load("model").save("model")
    wanted = seen(trained, trained.get_env())
    np.testing.assert_array_equal(seen(algo.load("model"), Homing), wanted)
    for wrap in (lambda env: env, VecNormalize):
        loaded, given_env = algo.load("model", env(wrap)), algo.load("model")
        given_env.set_env(env(wrap))
        given_weights = quick(algo, env=env(wrap))
        given_weights.set_parameters("model")
        for model in (loaded, given_env, given_weights):
            found = model.get_vec_normalize_env().obs_rms
            np.testing.assert_array_equal(found.var, trained.get_vec_normalize_env().obs_rms.var)
    assert given_weights.learn(0).get_env().reset().min() < 0


def test_a_model_of_raw_observations_refuses_normalised_ones():
    quick(ILCR).learn(0).save("model")
    with pytest.raises(ValueError, match="trained on raw observations"):
        ILCR.load("model", VecNormalize(homing_env()))
    assert ILCR.load("model", VecNormalize(homing_env(), norm_obs=False)).pretrained


def test_no_folder_is_named_and_the_files_are_found_all_the_same(tmp_path, monkeypatch):
    private, work = tmp_path / "alice" / "clinic", tmp_path / "workshop"
    work.mkdir(), (private / "diary").mkdir(parents=True)
    monkeypatch.chdir(work)
    script = {"__name__": "__main__", "__file__": str(private / "train.py")}
    exec(compile("rate = lambda left: 0.5 * left", script["__file__"], "exec"), script)
    data = {"expert_data": [save_demos(private / "a.npz")], "held_out_data": save_demos(private / "b.npz", slice(5, 6))}
    model = quick(ILCR, learning_rate=script["rate"], tensorboard_log=str(private / "diary"), **data)
    model.save(file := io.BytesIO())

    with zipfile.ZipFile(file) as archive:
        pickles = [each for each in json.loads(archive.read("data")).values() if isinstance(each, dict)]
        content = file.getvalue() + b"".join(base64.b64decode(each.get(":serialized:", "")) for each in pickles)
    assert b"train.py" in content
    assert not [name for name in ("alice", "clinic", "diary", "workshop", tmp_path.name) if name.encode() in content]
    loaded = ILCR.load(file, homing_env()).learn(0)
    assert (loaded.expert_data, loaded.tensorboard_log) == ([str(private / "a.npz")], str(private / "diary"))
    assert loaded.lr_schedule(0.5) == 0.25


def test_held_out_data_is_never_training_data():
    model = BC("MlpPolicy", make_env("CartPole-v1", 1), "bundled", n_demos=2, held_out_data="bundled")
    spare = np.concatenate([each.actions for each in load_bundled("CartPole-v1", 3, skip=2).episodes])
    np.testing.assert_array_equal(model._held_out_buffer.actions, spare)
    episodes = homing_demos(n_episodes=4)
    with pytest.raises(ValueError, match=r"1 episode.* also in expert_data"):
        quick(ILCR, expert_data=episodes[:3], held_out_data=save_demos("spare.npz", slice(2, 4)))


def test_shared_defaults_follow_the_number_of_envs():
    quick(ILCR, n_steps=None).save("default")
    quick(ILCR, n_steps=512).save("chosen")
    quick(SQIL, train_freq=None).save("sqil")
    ILCR.load("default", homing_env(n_envs=8)).save("default")
    assert [ILCR.load("default", homing_env(n_envs=n)).n_steps for n in (1, 16)] == [1024, 64]
    assert ILCR.load("default", homing_env(n_envs=1), n_steps=128).n_steps == 128
    assert ILCR.load("chosen", homing_env(n_envs=16)).n_steps == 512
    assert SQIL.load("sqil", homing_env(n_envs=8)).train_freq.frequency == 4


@pytest.mark.parametrize("algo", [ILCR, BC, GAIL, DRIL])
def test_ppo_opens_the_zip(algo):
    model = quick(algo, "box", "box").learn(32)
    model.save("model")
    ppo = PPO.load("model", homing_env("box", "box"), "cpu", n_steps=8)
    np.testing.assert_array_equal(ppo.predict(GRID, deterministic=True)[0], model.predict(GRID, deterministic=True)[0])
    assert not same(policy_weights(ppo.learn(16)), policy_weights(model))


def test_only_the_precision_can_change_at_load(monkeypatch):
    monkeypatch.setattr(imitation, "choose_layout", lambda *args: {"offset_logits": False} | args[2])
    quick(ILCR, policy_kwargs={"net_arch": [8], "use_bfloat16": True}).save("model")
    for change in ({"use_bfloat16": False}, {"policy_kwargs": {"net_arch": [8], "use_bfloat16": False}}):
        policy = ILCR.load("model", **change).policy
        assert (policy.use_bfloat16, policy.offset_logits, policy.net_arch) == (False, False, [8])
    with pytest.raises(ValueError, match="cannot change the checkpoint's net_arch"):
        ILCR.load("model", policy_kwargs={"net_arch": [9]})


@pytest.mark.parametrize(("algo", "n_left"), [(ILCR, 1), (BC, 1), (DRIL, 5)])
def test_cloning_resumes_where_it_stopped(algo, n_left):
    def stop_after_three():
        steps.append(1)
        if len(steps) == 3:
            raise KeyboardInterrupt

    model, steps = quick(algo, expert_data=save_demos("demos.npz")), []
    model.on_cloning_step = stop_after_three
    with pytest.raises(KeyboardInterrupt):
        model.learn(0)
    model.save("model")
    model = algo.load("model", homing_env())
    model.on_cloning_step = stop_after_three
    model.learn(0, reset_num_timesteps=False)
    assert len(steps) == 3 + n_left
