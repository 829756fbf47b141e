import shutil
import subprocess
import sys

import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_ilcr import Demonstrations
from sb3_ilcr.cli import main
from sb3_ilcr.recording import record

CONFIG = """
Pendulum-v1:
  {policy: MlpPolicy, n_timesteps: 64, n_steps: 64, n_epochs: 1, normalize: true, frame_stack: 2,
   env_wrapper: [{sb3_contrib.common.wrappers.TimeFeatureWrapper: {max_steps: 200}}], env_kwargs: {g: 3.0}}
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A log folder that the zoo itself wrote."""
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "ppo.yml").write_text(CONFIG)
    options = "--algo ppo --env Pendulum-v1 -conf ppo.yml --eval-freq -1 --seed 0 --device cpu"
    subprocess.run([sys.executable, "-m", "rl_zoo3.train", *options.split()], cwd=folder, check=True)
    return folder / "logs"


@pytest.fixture(scope="module")
def expected(logs):
    """The actions of one episode in the env that the zoo's `enjoy` builds."""
    from rl_zoo3.utils import create_test_env, get_saved_hyperparams

    run = logs / "ppo/Pendulum-v1_1"
    config, stats = get_saved_hyperparams(str(run / "Pendulum-v1"))
    env = create_test_env("Pendulum-v1", 1, stats, 0, None, False, config, config["env_kwargs"])
    model, obs, actions = PPO.load(run / "Pendulum-v1.zip", device="cpu"), env.reset(), []
    for _ in range(200):
        actions.append(model.predict(obs, deterministic=True)[0])
        obs = env.step(actions[-1])[0]
    return np.concatenate(actions)


@pytest.mark.parametrize("place", ["", "ppo", "ppo/Pendulum-v1_1", "ppo/Pendulum-v1_1/Pendulum-v1.zip"])
def test_a_zoo_expert_plays_as_it_does_in_the_zoo(place, logs, expected):
    (episode,) = record(logs / place, n_episodes=1).episodes
    np.testing.assert_array_equal(episode.actions, expected)
    assert episode.obs.shape == (201, 4)
    assert episode.obs[0, -1] == 1  # The time feature, not normalised


def test_a_log_folder_gives_its_latest_run_and_asks_when_unsure(logs, tmp_path):
    for name in ("ppo/Pendulum-v1_9", "ppo/Pendulum-v1_10"):
        shutil.copytree(logs / "ppo/Pendulum-v1_1", tmp_path / name)
    latest = tmp_path / "ppo/Pendulum-v1_10"
    (latest / "Pendulum-v1.zip").rename(latest / "best_model.zip")
    with pytest.raises(FileNotFoundError, match=r"Pendulum-v1_10 has no final model.*best_model\.zip"):
        record(tmp_path, "Pendulum-v1")
    (latest / "Pendulum-v1/vecnormalize.pkl").unlink()
    with pytest.raises(FileNotFoundError, match=r"vecnormalize\.pkl"):
        record(latest / "best_model.zip")
    with pytest.raises(FileNotFoundError, match="no RL Zoo run of CartPole-v1"):
        record(tmp_path, "CartPole-v1")
    shutil.copytree(tmp_path / "ppo", tmp_path / "a2c")
    with pytest.raises(ValueError, match="several algorithms"):
        record(tmp_path)


def test_a_hub_id_is_downloaded_only_when_trusted(logs, expected, tmp_path, monkeypatch, capsys):
    hub = pytest.importorskip("huggingface_hub")
    run, downloads = logs / "ppo/Pendulum-v1_1", []
    repository = {
        "ppo-Pendulum-v1.zip": run / "Pendulum-v1.zip",
        "args.yml": run / "Pendulum-v1/args.yml",
        "config.yml": run / "Pendulum-v1/config.yml",
        "vec_normalize.pkl": run / "Pendulum-v1/vecnormalize.pkl",
    }

    def snapshot_download(repo_id, allow_patterns):
        downloads.append(repo_id)
        (tmp_path / "cache").mkdir()
        for name in hub.utils.filter_repo_objects(repository, allow_patterns=allow_patterns):
            (tmp_path / "cache" / name).symlink_to(repository[name])
        return str(tmp_path / "cache")

    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    command = ["record", "someone/ppo-Pendulum-v1", "-n", "1", "-o", str(tmp_path / "demos.npz")]
    assert (main(command), downloads) == (1, [])
    assert "--trust-remote-code" in capsys.readouterr().err
    assert (main([*command, "--trust-remote-code"]), downloads) == (0, ["someone/ppo-Pendulum-v1"])
    np.testing.assert_array_equal(Demonstrations.load(tmp_path / "demos.npz").episodes[0].actions, expected)
