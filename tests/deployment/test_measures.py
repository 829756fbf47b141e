from types import SimpleNamespace

import numpy as np
import pytest
from toy_envs import ACTIONS, Homing, homing_demos, homing_env, play, quick

from sb3_ilcr import ExpertBuffer
from sb3_ilcr.baselines import BC
from sb3_ilcr.deployment import measures
from sb3_ilcr.deployment.measures import States, action_error, constant_error


@pytest.mark.parametrize(
    ("action", "demonstrated", "chosen", "error", "of_constant"),
    [("box", [[0, 1], [1, 1], [2, -2]], [1, 0], 6 / 6, 5 / 6), ("discrete", [3, 3, 5], 5, 2 / 3, 1 / 3)],
)
def test_action_errors_by_hand(action, demonstrated, chosen, error, of_constant):
    buffer = ExpertBuffer({"obs": np.ones((3, 2)), "actions": demonstrated}, homing_env("box", action))
    model = SimpleNamespace(action_space=ACTIONS[action], predict=lambda obs, deterministic: ([chosen] * 3, None))
    assert action_error(model, buffer) == pytest.approx(error)
    assert constant_error(buffer, ACTIONS[action]) == pytest.approx(of_constant)


def test_the_state_distance_by_hand():
    model = quick(BC)
    demonstrated, at_one, at_the_mean = States(model), States(model), States(model)
    demonstrated(np.float32([[0, 2], [4, 2]]))
    at_one(np.float32([[0, 2]] * 5))
    at_the_mean(np.float32([[2, 2]]))
    # The two states lie 2 spreads apart, so missing one of them costs (0 + 2) / 2.
    assert [each.distance(demonstrated) for each in (demonstrated, at_one, at_the_mean)] == pytest.approx([0, 1, 1])


@pytest.mark.parametrize("observation", ["box", "discrete", "image", "dict"])
def test_the_state_distance_tells_the_expert_from_a_policy_that_never_arrives(observation, monkeypatch):
    monkeypatch.setattr(measures, "SAMPLES", 100)
    model, env = quick(BC, observation, expert_data=homing_demos(observation, n_episodes=20)), Homing(observation)
    demonstrated, distances = States.of(model, model.expert_buffer), []
    for choose in (lambda _: env.expert(), lambda _: 0):
        visited = States(model)
        for episode in play(env, choose, 40):
            visited(episode["obs"])
        distances.append(visited.distance(demonstrated))
    assert 0 <= 2 * distances[0] < distances[1]
