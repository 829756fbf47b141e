"""
How the zips beside this file were written. Run it with version 0.1's package and tests on PYTHONPATH.

Large tensors are made periodic before saving, and the zips are then compressed, so that they are small.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import homing_demos, homing_env, quick

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import BC, DRIL, GAIL, SQIL
from sb3_ilcr.handover import to_ppo

HERE = Path(__file__).parent
expected = {}


def write(name, model, observation):
    for group, state in model.get_parameters().items():
        tensors = [t for each in state["state"].values() for t in each.values()] if "optim" in group else state.values()
        for tensor in (each for each in tensors if each.numel() > 200):
            tensor.copy_(th.as_tensor(np.resize(tensor.flatten()[-13:].numpy(), tensor.shape)))
    model.save(HERE / name)
    with zipfile.ZipFile(HERE / f"{name}.zip") as archive:
        entries = {each: archive.read(each) for each in archive.namelist() if each != "system_info.txt"}
    with zipfile.ZipFile(HERE / f"{name}.zip", "w", zipfile.ZIP_LZMA) as archive:
        for each, content in entries.items():
            archive.writestr(each, content)
    obs = np.array([episode["obs"][0] for episode in homing_demos(observation, n_episodes=6)])
    batch = model.policy.obs_to_tensor(obs)[0]
    outputs = model.q_net(batch) if isinstance(model, SQIL) else model.policy.get_distribution(batch).entropy()
    expected[name] = {"actions": model.predict(obs, deterministic=True)[0].tolist(), "outputs": outputs.tolist()}


for algo in (ILCR, BC, GAIL, DRIL, SQIL):
    for observation, action in [("box", "discrete"), ("image", "discrete"), ("box", "box")][: 2 if algo is SQIL else 3]:
        policy_kwargs = {"net_arch": [8]} | ({"use_bfloat16": False} if observation == "image" else {})
        model = quick(algo, observation, action, policy_kwargs=policy_kwargs, pretrain_steps=40).learn(32)
        write(f"{algo.__name__}-{observation}-{action}", model, observation)
        if algo is ILCR and action == "box":
            write("PPO-box-box", to_ppo(model, homing_env("box", "box"), 16, n_steps=8, batch_size=16), "box")
for algo in (ILCR, SQIL):
    model = quick(algo, env=VecNormalize(homing_env()), policy_kwargs={"net_arch": [8]}).learn(32)
    write(f"{algo.__name__}-normalised", model, "box")
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
