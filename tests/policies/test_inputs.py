import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from sb3_ilcr.buffers import LearnerBuffer
from sb3_ilcr.policies.augmentation import Augmentation, cutout_mask, random_crop
from sb3_ilcr.policies.inputs import ImageInput, VectorInput

seeded = settings(derandomize=True, deadline=None, max_examples=30)


@seeded
@given(st.integers(1, 4), st.integers(3, 9), st.integers(3, 9), st.integers(0, 2))
def test_a_crop_is_a_window_of_the_padded_image(channels, height, width, padding):
    images = th.rand(3, channels, height, width)
    shifts = range(2 * padding + 1)
    for crop, padded in zip(random_crop(images, padding), F.pad(images, [padding] * 4), strict=True):
        assert any(crop.equal(padded[:, y : y + height, x : x + width]) for y in shifts for x in shifts)


def test_crops_differ_by_image_and_repeat_by_seed():
    images = th.rand(1, 2, 6, 6).repeat(200, 1, 1, 1)
    th.manual_seed(0)
    crops = random_crop(images, 1)
    th.manual_seed(0)
    assert crops.equal(random_crop(images, 1))
    assert len(crops.unique(dim=0)) == 9


def test_cutout_blanks_one_rectangle_in_every_channel():
    th.manual_seed(0)
    blank = cutout_mask(th.ones(100, 3, 20, 40), 0.25) == 0
    assert blank.all(1).equal(blank.any(1))
    assert blank[:, 0].sum((1, 2)).equal(blank[:, 0].any(2).sum(1) * blank[:, 0].any(1).sum(1))
    assert blank[:, 0].sum((1, 2)).max() == 5 * 10


def game():
    """Stacks of a ball that crosses row 10, over a grey background, under a score that changes once."""
    frames = th.full((400, 20, 20), 50, dtype=th.uint8)
    frames[th.arange(400), 10, th.arange(400) % 20] = 60
    frames[250:, 1:3, 1:3] = 200
    return frames.unfold(0, 4, 1).permute(0, 3, 1, 2)


@pytest.mark.parametrize("dtype", [th.float32, th.bfloat16])
@pytest.mark.parametrize("hide", [False, True])
def test_images_become_motion_and_foreground(dtype, hide):
    layer, stacks = ImageInput(spaces.Box(0, 255, (4, 20, 20), np.uint8), normalize=True), game()
    assert th.allclose(layer(stacks, None, th.float32), stacks / 255)
    layer.fit(stacks, n_stack=4, hide_slow_pixels=hide)
    expected = th.cat([stacks.float().diff(dim=1), stacks[:, 3:].float() - 50], dim=1)
    if hide:
        expected[:, 3, 1:3, 1:3] = 0
    assert layer(stacks, None, dtype).float().equal(expected / 16)


def test_motion_dropout_leaves_the_newest_frame():
    layer, stacks = ImageInput(spaces.Box(0, 255, (4, 20, 20), np.uint8), normalize=True), game()
    layer.fit(stacks, n_stack=4, hide_slow_pixels=False)
    dropped = layer(stacks, Augmentation(motion_dropout=1.0), th.float32)
    assert not dropped[:, :3].any()
    assert dropped[:, 3].equal(layer(stacks, None, th.float32)[:, 3])


def test_channels_that_are_no_stack_are_never_mixed_dropped_or_hidden():
    layer, images = ImageInput(spaces.Box(0, 255, (4, 20, 20), np.uint8), normalize=True), game()
    layer.fit(images, n_stack=1, hide_slow_pixels=True)
    assert layer(images, Augmentation(motion_dropout=1.0), th.float32).equal((images.float() - 50) / 16)


def test_vectors_are_standardised_unless_they_never_vary():
    layer = VectorInput(spaces.Box(-9, 9, (2,)))
    layer.fit(th.tensor([[1.0, 7.0], [5.0, 7.0]]), 1, False)
    assert layer(th.tensor([[7.0, 8.0]]), None, th.float32).sinh().numpy() == pytest.approx(np.array([[2, 1]]))


@seeded
@given(st.integers(1, 9), st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_the_learner_buffer_holds_the_latest_steps(capacity, sizes):
    buffer, total = LearnerBuffer(capacity), 0
    for size in (min(size, capacity) for size in sizes):
        steps = th.arange(total, total := total + size)
        buffer.add({"image": steps.byte()[:, None]}, steps)
    observations, actions = buffer.sample(500)
    assert observations["image"].dtype == th.uint8
    assert observations["image"].flatten().long().equal(actions)
    assert actions.unique().tolist() == list(range(total))[-capacity:]
