import numpy as np
import torch as th
from gymnasium import Wrapper, spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Homing

from sb3_ilcr.baselines import SQIL
from sb3_ilcr.buffers import LearnerBuffer, learner

seeded = settings(derandomize=True, deadline=None, max_examples=30)


@seeded
@given(st.integers(1, 9), st.lists(st.integers(1, 12), min_size=1, max_size=6))
def test_it_holds_the_latest_steps(capacity, sizes):
    buffer, total = LearnerBuffer(capacity), 0
    for size in sizes:
        steps = th.arange(total, total := total + size)
        buffer.add({"image": steps.byte()[:, None]}, steps)
    observations, actions = buffer.sample(500)
    assert observations["image"].dtype == th.uint8
    assert observations["image"].flatten().long().equal(actions)
    assert actions.unique().tolist() == list(range(total))[-capacity:]


def stacks(first, n_steps):
    """An episode's stacks of three frames of 2x2, which show their number, after frames of zeros."""
    frames = th.cat([th.zeros(2), th.arange(first, first + n_steps) + 1]).byte()
    return frames.unfold(0, 3, 1)[..., None, None].repeat(1, 1, 2, 2)


@seeded
@given(st.integers(1, 30), st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=6))
def test_stacks_come_back_as_they_went_in(capacity, rollouts):
    buffer, added = LearnerBuffer(capacity, n_stack=3), th.zeros(0, 3, 2, 2, dtype=th.uint8)
    for lengths in rollouts:
        start = len(added)
        for length in lengths:
            added = th.cat([added, stacks(len(added), length)])
        buffer.add(added[start:], th.arange(start, len(added)))
    observations, steps = buffer.sample(500)
    assert observations.equal(added[steps])
    assert steps.max() == len(added) - 1


def test_a_budget_in_bytes_holds_each_frame_once(monkeypatch):
    monkeypatch.setattr(learner, "MAX_BYTES", 4 * 400)
    buffer = LearnerBuffer(10_000, n_stack=3)
    for _ in range(3):
        buffer.add(stacks(0, 198), th.zeros(198))
    assert len(buffer) == 200  # The frames' numbers take 8 bytes a step
    assert buffer._observations[""].frames.rows.nbytes == 4 * 400
    assert buffer._observations[""].frames.n_added == 3 * 200


def test_sqils_replay_buffer_has_a_budget_too():
    env = Wrapper(Homing())
    env.observation_space = spaces.Box(0, 255, (224, 224, 12), np.uint8)
    buffer = SQIL("CnnPolicy", env).replay_buffer
    assert 2**29 < buffer.observations.nbytes + buffer.next_observations.nbytes <= 2**30
