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


@pytest.mark.parametrize("observation", ["box", "discrete", "image", "dict"])
def test_the_state_distance_grows_as_play_gets_worse(observation, monkeypatch):
    monkeypatch.setattr(measures, "SAMPLES", 100)
    model, env = quick(BC, observation, expert_data=homing_demos(observation, n_episodes=20)), Homing(observation)
    demonstrated, generator, distances = States.of(model, model.expert_buffer), np.random.default_rng(0), []
    for skill in (1, 0.5, 0):
        visited = States(model)
        for episode in play(env, lambda _, skill=skill: env.expert() if generator.random() < skill else 0, 40):
            visited(episode["obs"])
        distances.append(visited.distance(demonstrated))
    assert distances[0] < 0.05 < distances[1] < distances[2] < 1
