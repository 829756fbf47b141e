import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from torch.nn import functional as F
from toy_envs import Homing, play

from sb3_ilcr import ILCR
from sb3_ilcr.baselines import BC
from sb3_ilcr.policies.augmentation import Augmentation, cutout_mask, random_crop, swap_cells
from sb3_ilcr.policies.codes import DigitInput, GridInput, n_values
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
    layer.fit(th.tensor([[1.0, 7.0], [5.0, 7.0]]))
    assert layer(th.tensor([[7.0, 8.0]]), None, th.float32).sinh().numpy() == pytest.approx(np.array([[2, 1]]))


@pytest.mark.parametrize("n_stack", [3, 4])
@pytest.mark.parametrize("shape", [(40, 40), (40, 40, 1), (40, 40, 3)])
def test_gymnasiums_frame_stack_is_seen_as_sb3s_is(shape, n_stack):
    def frames(shape):
        space = spaces.Box(0, 255, shape, np.uint8)
        n_channels = space.low.size // 1600
        return TransformObservation(Homing("image"), lambda obs: obs.repeat(n_channels, -1).reshape(shape), space)

    seen = []
    for env, single in [
        (FrameStackObservation(frames(shape), n_stack, padding_type="zero"), shape),
        (VecFrameStack(DummyVecEnv([lambda: frames((*shape, 1)[:3])]), n_stack), (*shape, 1)[:3]),
    ]:
        demos = play(source := frames(single), lambda _: source.unwrapped.expert(), 3)
        model = ILCR("CnnPolicy", env, demos, pretrain_steps=1, n_steps=16, device="cpu").learn(16)
        layer = model.policy.inputs[0]
        assert layer.later.any()
        seen.append(layer(model.expert_buffer.batch(np.arange(20)).observations, None, th.float32))
    assert seen[0].equal(seen[1])


def test_a_grids_codes_are_one_hot():
    layer = GridInput(spaces.Box(0, 255, (2, 1, 2), np.uint8), [[1, 200], [0]])
    grid = th.tensor([[[[200, 1]], [[0, 9]]]], dtype=th.uint8)
    assert layer(grid, Augmentation(1, 0.5, 1, 1), th.float32).tolist() == [[0, 1, 1, 0, 1, 0]]


@pytest.mark.parametrize(
    ("side", "values", "is_grid"),
    [(7, [0, 2, 9], True), (7, [0, 255], True), (40, [0, 9], True), (40, [0, 255], False), (7, range(100), False)],
)
@pytest.mark.parametrize("in_dict", [False, True])
def test_grids_are_told_from_pictures_and_never_augmented(side, values, is_grid, in_dict):
    env, space = gym.Wrapper(Homing()), spaces.Box(0, 255, (side, side, 3), np.uint8)
    env.observation_space = spaces.Dict({"view": space}) if in_dict else space
    obs = np.random.default_rng(0).choice(values, (9, *space.shape)).astype(np.uint8)
    demos = {"obs": {"view": obs} if in_dict else obs, "actions": np.zeros(9, int)}
    model = BC("MultiInputPolicy" if in_dict else "CnnPolicy", env, demos)
    assert isinstance(model.policy.inputs[0], GridInput) == is_grid
    assert (model.cutout == model.crop_padding == 0) == is_grid
    assert BC(model.policy_class, env, demos, policy_kwargs={"codes": None}).policy.has_images


@pytest.mark.parametrize("space", [spaces.Discrete(1_025), spaces.Discrete(32**3), spaces.MultiDiscrete([3, 1_000, 1])])
def test_digits_tell_every_value_apart_with_few_features(space):
    values = th.as_tensor(np.indices(n_values(space)).reshape(len(n_values(space)), -1).T.copy())
    features = DigitInput(space, max_base=32)(values, None, th.float32)
    assert features.shape[1] < 100
    assert len(np.unique(features.numpy().astype(bool), axis=0)) == len(values)


def test_the_network_does_not_grow_with_a_discrete_space():
    def size(n):
        env = gym.Wrapper(Homing())
        env.observation_space = spaces.Discrete(n)
        return sum(each.numel() for each in BC("MlpPolicy", env).policy.parameters())

    assert size(50_000) < size(500)


def test_a_goal_is_seen_relative_to_what_has_been_achieved():
    env, point = gym.Wrapper(Homing()), spaces.Box(-9, 9, (1,))
    env.observation_space = spaces.Dict({"achieved_goal": point, "desired_goal": point})
    obs = {"achieved_goal": th.tensor([[1.0], [3.0]]), "desired_goal": th.tensor([[2.0], [8.0]])}
    demos = {"obs": {key: each.numpy() for key, each in obs.items()}, "actions": np.zeros(2, int)}
    policy = BC("MultiInputPolicy", env, demos, pretrain_steps=0, device="cpu").learn().policy
    assert [(layer.mean.item(), layer.std.item()) for layer in policy.inputs] == [(2, 1), (3, 2)]
    assert policy.extract_features(obs).sinh().flatten().tolist() == pytest.approx([-1, -1, 1, 1])
    assert policy.from_entries(policy.entries(obs))["desired_goal"].equal(obs["desired_goal"])


def test_swapped_cells_come_whole_from_the_same_place_in_the_grid_before():
    th.manual_seed(0)
    grids = th.arange(2000 * 2 * 9).view(2000, 2, 3, 3)
    swapped = swap_cells(grids, 0.2)
    moved = swapped != grids
    assert swapped[moved].equal(grids.roll(1, 0)[moved])
    assert moved[:, 0].equal(moved[:, 1])
    assert moved.float().mean() == pytest.approx(0.2, abs=0.02)
    assert 0.5 < (~moved.flatten(1).any(1)).float().mean() < 0.65
