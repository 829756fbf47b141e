import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import homing_env

from sb3_ilcr.handover import fill_replay_buffer

EPISODE = {"obs": [[0, 1], [2, 3], [4, 5]], "actions": [[2, -1], [0, 1]], "truncations": [False, True]}


def test_the_replay_buffer_gets_raw_observations_scaled_actions_and_time_limits():
    env = VecNormalize(homing_env("box", "box"))
    env.obs_rms.mean += 3
    sac = SAC("MlpPolicy", env, buffer_size=10, device="cpu")
    with pytest.raises(ValueError, match="no rewards"):
        fill_replay_buffer(sac, EPISODE)
    assert fill_replay_buffer(sac, EPISODE | {"rewards": [7, 8]}) == 2
    replay = sac.replay_buffer
    np.testing.assert_array_equal(replay.observations[0], [[0, 1], [2, 3]])
    np.testing.assert_array_equal(replay.next_observations[0], [[2, 3], [4, 5]])
    np.testing.assert_array_equal(replay.actions[0], [[1, -0.5], [0, 0.5]])
    assert [each[0].tolist() for each in (replay.rewards, replay.dones, replay.timeouts)] == [[7, 8], [0, 1], [0, 1]]
    assert env.norm_obs
