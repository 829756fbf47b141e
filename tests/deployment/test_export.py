import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toy_envs import Homing, homing_env, play, quick

import sb3_ilcr
from sb3_ilcr import ILCR, cli
from sb3_ilcr.baselines import BC, DRIL, GAIL, SQIL
from sb3_ilcr.common.observations import parts
from sb3_ilcr.deployment.export import export
from sb3_ilcr.deployment.graph import GreedyPolicy
from sb3_ilcr.deployment.measures import States

onnxruntime = pytest.importorskip("onnxruntime")


def opened(path):
    """A function from a batch of observations to actions."""
    if path.suffix == ".pt2":
        module = th.export.load(path).module()
        return lambda obs: module(*map(th.as_tensor, parts(obs).values())).numpy()
    session = onnxruntime.InferenceSession(path)
    return lambda obs: session.run(["action"], obs if isinstance(obs, dict) else {"obs": obs})[0]


def assert_plays_alike(act, model, raw_env, model_env):
    """Both envs get the model's actions, through two episodes."""
    raw_env.seed(1), model_env.seed(1)
    raw, obs, seen = raw_env.reset(), model_env.reset(), []
    for _ in range(24):
        actions = model.predict(obs, deterministic=True)[0]
        np.testing.assert_allclose(act(raw), actions, atol=1e-3)
        raw, obs = raw_env.step(actions)[0], model_env.step(actions)[0]
        seen += list(actions)
    assert len(np.unique(seen, axis=0)) > 1


@pytest.mark.parametrize(
    ("algo", "observation", "action", "suffix"),
    [
        (SQIL, "image", "discrete", ".onnx"),
        (ILCR, "dict", "box", ".onnx"),
        (GAIL, "discrete", "multi_discrete", ".onnx"),
        (DRIL, "box", "multi_binary", ".pt2"),
    ],
)
def test_the_file_acts_as_the_model_does(algo, observation, action, suffix, tmp_path):
    settings = {"pretrain_steps": 40, "pretrain_batch_size": 16, "policy_kwargs": {"use_bfloat16": False}}
    model = quick(algo, observation, action, **settings).learn(0)
    export(model, path := tmp_path / f"policy{suffix}")
    assert_plays_alike(opened(path), model, *(homing_env(observation, action, 3) for _ in range(2)))
    content = path.read_bytes()
    if suffix == ".pt2":
        content = b"".join(map((archive := zipfile.ZipFile(io.BytesIO(content))).read, archive.namelist()))
    assert not [folder for folder in (sb3_ilcr, th) if str(Path(folder.__file__).parent).encode() in content]


def test_the_command_puts_the_normalisation_inside_and_says_how_to_stack(tmp_path, capsys):
    model = quick(BC, "box", "box", VecFrameStack(VecNormalize(homing_env("box", "box")), 3), pretrain_steps=40).learn()
    model.save(tmp_path / "model")
    assert cli.main(["export", str(tmp_path / "model.zip"), "-o", str(tmp_path / "policy.onnx")]) == 0
    usage = capsys.readouterr().out
    assert 'Input "obs": float32 (batch, 6), raw' in usage
    assert "Join the last 3 frames along their last axis" in usage
    model.get_vec_normalize_env().training = False
    raw_env = VecFrameStack(homing_env("box", "box"), 3)
    assert_plays_alike(opened(tmp_path / "policy.onnx"), model, raw_env, model.get_env())


@pytest.mark.parametrize("kind", ["codes", "many states", "Gymnasium's stack"])
def test_every_kind_of_input_exports(kind, tmp_path):
    def make():
        if kind == "Gymnasium's stack":
            return FrameStackObservation(Homing("image"), 2)
        if kind == "codes":
            grid = spaces.Box(0, 255, (5, 5, 1), np.uint8)
            return TransformObservation(Homing("image"), lambda obs: obs[::8, ::8] // 51, grid)
        return TransformObservation(Homing("discrete"), lambda state: 199 * state, spaces.Discrete(5_000))

    env = make()
    data = play(env, lambda _: env.unwrapped.expert(), 10)
    arguments = {"expert_data": data, "pretrain_steps": 120, "policy_kwargs": {"use_bfloat16": False}}
    model = quick(BC, env=make_vec_env(make), **arguments).learn()
    assert model.policy.has_images == (kind == "Gymnasium's stack")
    export(model, tmp_path / "policy.onnx")
    assert_plays_alike(opened(tmp_path / "policy.onnx"), model, make_vec_env(make, 2), make_vec_env(make, 2))
    states = States.of(model, model.expert_buffer)
    assert states.distance(states) < 0.01


def test_a_stock_model_exports_too(tmp_path):
    model = SAC("MlpPolicy", homing_env("box", "box"), buffer_size=1, policy_kwargs={"net_arch": [8]}, device="cpu")
    export(model, tmp_path / "policy.pt2")
    assert_plays_alike(opened(tmp_path / "policy.pt2"), model, *(homing_env("box", "box") for _ in range(2)))


def test_nothing_is_replaced_unasked_or_by_a_wrong_file(tmp_path, monkeypatch):
    model, path = quick(BC), tmp_path / "policy.pt2"
    path.write_text("earlier")
    with pytest.raises(FileExistsError, match="--overwrite"):
        export(model, path)
    with pytest.raises(ValueError, match=r"End its name in \.onnx"):
        export(model, tmp_path / "policy.bin")
    forward = GreedyPolicy.forward
    monkeypatch.setattr(GreedyPolicy, "forward", lambda self, *raw: forward(self, *raw) + 1)
    with pytest.raises(ValueError, match=r"differs from predict\(\) on 64 of 64"):
        export(model, path, overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]
