"""Everything that states a default agrees with the constructors."""

import runpy
from pathlib import Path

import pytest
import yaml

from sb3_ilcr import PAPER_FORM
from sb3_ilcr.baselines import ALGORITHMS
from sb3_ilcr.envs import make_env
from sb3_ilcr.zoo import ALGORITHM_NAMES, default_config

DOCS = Path(__file__).parents[1] / "docs"
ZOO_KEYS = {"env_wrapper", "env_kwargs", "frame_stack", "policy", "expert_data", "n_envs", "n_timesteps"}


@pytest.mark.parametrize("name", ALGORITHM_NAMES)
@pytest.mark.parametrize(("entry", "env_id"), [("atari", "PongNoFrameskip-v4"), ("CartPole-v1", "CartPole-v1")])
def test_the_zoos_files_show_the_constructors_defaults(name, entry, env_id):
    shown = yaml.safe_load(default_config(name).read_text())[entry]
    env = make_env(env_id, 1)
    model = ALGORITHMS[name](shown["policy"], env, device="cpu")
    values = {key: getattr(getattr(model, key), "frequency", getattr(model, key)) for key in shown.keys() - ZOO_KEYS}
    for key in values.keys() & {"n_steps", "train_freq"}:
        values[key] //= shown["n_envs"]
    assert len(values) > 5
    assert values == {key: shown[key] for key in values}
    assert shown["n_timesteps"] == (model.pretrain_steps if name == "bc" else model.default_timesteps)


@pytest.mark.parametrize("name", ["defaults", "reference"])
def test_the_generated_pages_are_current(name):
    assert runpy.run_path(str(DOCS / f"make_{name}.py"))["page"]() == (DOCS / f"{name}.md").read_text(encoding="utf-8")


def test_the_zoos_paper_form_is_the_exported_one():
    entry = runpy.run_module("sb3_ilcr.zoo.paper_form")["hyperparams"]["atari"]  # Afresh, since the zoo changes it
    settings = {key: value for key, value in entry.items() if key not in ZOO_KEYS}
    assert settings == PAPER_FORM | {"learning_rate": "lin_0.0002"}
