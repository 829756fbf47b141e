import tracemalloc
from copy import deepcopy
from dataclasses import replace
from functools import partial

import ale_py
import demo_writers as writers
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from demo_writers import RandomEnv, flat, play, take
from gymnasium import spaces
from numpy.testing import assert_equal
from stable_baselines3.common.atari_wrappers import AtariWrapper, WarpFrame
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from sb3_ilcr import Demonstrations, ExpertBuffer
from sb3_ilcr.common.observations import parts
from sb3_ilcr.demos import EnvInfo, Episode, Game
from sb3_ilcr.demos.bundled import bundled_scores, load_bundled
from sb3_ilcr.demos.live_env import describe_env

gym.register_envs(ale_py)

VECTOR = spaces.Box(-5, 5, (3,))
GREY = spaces.Box(0, 255, (8, 7, 1), np.uint8)
COLOUR = spaces.Box(0, 255, (8, 7, 3), np.uint8)
MIXED = spaces.Dict(camera=COLOUR, arm=VECTOR)
TWO = spaces.Discrete(2)
ALL = slice(None)
stack = partial(VecFrameStack, n_stack=4)


def vec_env(space, *wrappers):
    env = DummyVecEnv([lambda: RandomEnv(deepcopy(space), TWO)])
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def watch(env, seed=0):
    """Play five episodes. Return the inner env's recording, and what the wrappers showed before and after steps."""
    env.seed(seed)
    inner = env.unwrapped.envs[0]
    inner.log.clear()
    obs, before, after = deepcopy(env.reset()), [], []
    while len(inner.log) <= 5:
        before.append(take(obs, 0))
        obs, _, _, infos = deepcopy(env.step(np.array([len(before) % 2])))
        after.append(infos[0].get("terminal_observation", take(obs, 0)))
    return inner.recording(), before, after


def assert_same_batch(batch, steps):
    for key, part in parts(batch).items():
        expected = np.array([parts(step)[key] for step in steps])
        assert (part.dtype, part.shape) == (expected.dtype, expected.shape)
        assert_equal(part, expected)


@pytest.mark.parametrize(
    ("space", "wrappers"),
    [
        (VECTOR, [stack]),
        (VECTOR, [VecNormalize, stack]),
        (VECTOR, [stack, VecMonitor, VecNormalize]),
        (spaces.Box(-5, 5, (2, 3), np.float64), [VecNormalize, partial(stack, channels_order="first")]),
        (GREY, [stack, VecTransposeImage]),
        (GREY, [VecTransposeImage, stack]),
        (GREY, [VecNormalize, stack]),
        (COLOUR, [stack]),
        (COLOUR, [partial(VecFrameStack, n_stack=2), VecTransposeImage]),
        (spaces.Box(0, 255, (3, 8, 7), np.uint8), [stack]),
        (MIXED, [partial(VecNormalize, norm_obs_keys=["arm"]), partial(VecFrameStack, n_stack=2), VecTransposeImage]),
    ],
)
def test_batches_match_the_live_env_bit_for_bit(space, wrappers):
    env = vec_env(space, *wrappers)
    episodes, _, _ = watch(env)
    buffer = ExpertBuffer(episodes, env)
    watch(env, seed=1)  # The statistics move on after the buffer is built
    normalizer = env
    while hasattr(normalizer, "venv"):
        normalizer.training, normalizer = False, normalizer.venv
    _, before, after = watch(env)
    assert_same_batch(buffer.observations(ALL), before)
    assert_same_batch(buffer.transitions(ALL)[0], after)


@pytest.mark.parametrize("space", [GREY, COLOUR, VECTOR])
@pytest.mark.parametrize("normalize", [False, True])
def test_stacked_recordings_equal_single_frames(space, normalize):
    episodes, stacks, _ = watch(vec_env(space, stack))
    env = vec_env(space, *[VecNormalize] * normalize, stack)
    watch(env)
    expected = ExpertBuffer(episodes, env).observations(ALL)
    # Gymnasium's wrapper stacks along a new axis, and pads with the first frame.
    padded = np.concatenate(
        [e["obs"][np.maximum(np.arange(len(e["actions"]))[:, None] + np.arange(-3, 1), 0)] for e in episodes]
    )
    spellings = [np.array(stacks), padded]
    if space == GREY:
        spellings.append(np.moveaxis(stacks, -1, 1))
    for obs in spellings:
        assert_equal(ExpertBuffer({**flat(episodes), "obs": obs}, env).observations(ALL), expected)


def test_stacks_that_do_not_roll_are_kept_and_reversed_ones_turned():
    env = vec_env(GREY, stack)
    stacks = np.random.default_rng(0).integers(256, size=(9, 8, 7, 4), dtype=np.uint8)
    assert_equal(ExpertBuffer({"obs": stacks, "actions": [0] * 9}, env).observations(ALL), stacks)
    rolling = np.stack([stacks[i : i + 6, ..., 0] for i in range(4)], axis=-1)
    assert_equal(ExpertBuffer({"obs": rolling[..., ::-1], "actions": [0] * 6}, env).observations(ALL), rolling)


def test_subsampling_follows_stacking():
    env = vec_env(VECTOR, stack)
    episodes, before, after = watch(env)
    kept = np.flatnonzero(np.concatenate([np.arange(len(e["actions"])) % 3 == 0 for e in episodes]))
    buffer = ExpertBuffer(episodes, env, subsample=3)
    assert (len(buffer), buffer.n_steps) == (len(kept), len(before))
    assert_equal(buffer.observations(ALL), np.array(before)[kept])
    assert_equal(buffer.transitions(ALL), (np.array(after)[kept], flat(episodes)["terminations"][kept]))
    with pytest.raises(ValueError, match="subsample must be a whole number of at least 1"):
        ExpertBuffer(episodes, env, subsample=0)


def test_only_known_transitions_are_offered():
    flags = {"terminations": [0, 1, 0, 0, 0, 0], "truncations": [0, 0, 0, 1, 0, 0]}
    buffer = ExpertBuffer({"obs": np.arange(6), "actions": [0] * 6, **flags}, RandomEnv(spaces.Discrete(6), TWO))
    assert buffer.transition_indices.tolist() == [0, 1, 2, 4]
    assert_equal(buffer.transitions(buffer.transition_indices), ([1, 1, 3, 5], [False, True, False, False]))
    assert (buffer.n_terminations, buffer.n_unknown_ends) == (1, 1)


def test_samples_are_seeded_pairs_of_tensors():
    env = RandomEnv(spaces.Dict(place=spaces.Discrete(9)), spaces.Discrete(9))
    buffer = ExpertBuffer({"obs": {"place": range(9), "unused": range(9)}, "actions": range(9)}, env)
    np.random.seed(0)
    first = buffer.sample(200)
    np.random.seed(0)
    assert th.equal(first.actions, buffer.sample(200).actions)
    assert list(first.observations) == ["place"] and th.equal(first.observations["place"], first.actions)
    assert len(first.actions.unique()) == 9


def test_images_are_converted_and_logged_in_one_line(capsys):
    env = vec_env(COLOUR, VecTransposeImage)
    episodes, before, _ = watch(env)
    data = flat(episodes)
    scaled = np.moveaxis(data["obs"], -1, 1) / 255
    assert_same_batch(ExpertBuffer({**data, "obs": scaled}, env, verbose=1).observations(ALL), before)
    (line,) = capsys.readouterr().out.splitlines()
    assert "moved the channels of obs last; scaled obs from 0-1 to 0-255" in line
    unit = ExpertBuffer(data, RandomEnv(spaces.Box(0, 1, COLOUR.shape), TWO))
    assert_equal(unit.observations(ALL), data["obs"].astype(np.float32) / 255)
    for unclear in (2 * scaled - 1, scaled.round()):
        with pytest.raises(ValueError, match="unclear how that maps"):
            ExpertBuffer({**data, "obs": unclear}, env)


def test_normalised_recordings_are_refused():
    env = RandomEnv(spaces.Box(-1, 1, (3,)), TWO)
    obs = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(ValueError, match=r"outside the env's range of -1 to 1.*not normalised"):
        ExpertBuffer({"obs": obs, "actions": [0] * 50}, env)
    own = Demonstrations([Game([Episode(obs, [0] * 50)], env=describe_env(env))])
    assert_equal(ExpertBuffer(own, env).observations(ALL), obs.astype(np.float32))


def test_actions_are_converted_or_refused():
    def convert(actions, space):
        return ExpertBuffer({"obs": np.zeros((2, 3)), "actions": actions}, RandomEnv(VECTOR, space)).actions.tolist()

    assert convert([2.1, -1], spaces.Box(-2, 2, (1,))) == [[2], [-1]]
    assert convert([[0, 0, 1], [1, 0, 0]], spaces.Discrete(3)) == [2, 0]
    for actions, space in (
        ([0, 90], spaces.Box(-2, 2, (1,))),
        ([[0, 0], [2, 0]], spaces.MultiDiscrete([2, 5])),
        ([[0, 0], [0, 2]], spaces.MultiBinary(2)),
    ):
        with pytest.raises(ValueError, match="at step 1, out of range"):
            convert(actions, space)
    with pytest.raises(ValueError, match="not supported"):
        convert([0, 0], spaces.Tuple([TWO]))


def test_wrappers_that_cannot_be_repeated():
    extract = partial(VecExtractDictObs, key="arm")
    data = {"obs": np.ones((2, 3)), "actions": [0, 1]}
    assert ExpertBuffer(data, vec_env(MIXED, extract, stack)).observations([0]).tolist() == [[0] * 9 + [1] * 3]
    with pytest.raises(ValueError, match="Apply VecNormalize after"):
        ExpertBuffer(data, vec_env(MIXED, VecNormalize, extract))
    with pytest.raises(ValueError, match="normalise the env with VecNormalize"):
        ExpertBuffer(data, gym.wrappers.NormalizeObservation(RandomEnv(VECTOR, TWO)))
    with pytest.raises(ValueError, match=r"has one array, but .* the keys .*'camera'"):
        ExpertBuffer(data, vec_env(MIXED))
    with pytest.raises(ValueError, match="has no id"):
        ExpertBuffer("bundled", vec_env(VECTOR))


def test_bundled_gives_three_demonstrations():
    assert ExpertBuffer("bundled", gym.make("CartPole-v1")).n_steps == 3 * 500


@pytest.fixture(scope="module")
def pong():
    env = VecFrameStack(DummyVecEnv([lambda: AtariWrapper(gym.make("PongNoFrameskip-v4"))]), 4)
    yield env
    env.close()


def test_describing_an_env_in_another_process(pong):
    def make():
        import ale_py  # noqa: F401

        return gym.wrappers.TransformReward(AtariWrapper(gym.make("PongNoFrameskip-v4")), lambda reward: reward)

    env = VecNormalize(VecFrameStack(VecTransposeImage(SubprocVecEnv([make])), 4))
    try:
        info = describe_env(env)
    finally:
        env.close()
    assert info == describe_env(pong)
    assert (info.env_id, info.observation_space.shape, info.action_meanings[1]) == (
        "PongNoFrameskip-v4",
        (84, 84, 1),
        "FIRE",
    )
    assert info.preprocessing == {
        "frames": "WarpFrame",
        "frame_skip": 4,
        "terminal_on_life_loss": True,
        "repeat_action_probability": 0,
    }


def test_the_private_attributes_that_hold_ataris_settings():
    game = gym.make("ALE/Pong-v5", frameskip=2, repeat_action_probability=0.1)
    settings = describe_env(AtariWrapper(game, frame_skip=3)).preprocessing
    assert (settings["frame_skip"], settings["repeat_action_probability"]) == (6, 0.1)


def test_raw_atari_screens(pong, tmp_path):
    game = gym.make("ALE/Pong-v5")
    screens = np.array([game.reset(seed=0)[0]] + [game.step(2)[0] for _ in range(5)])
    episode = {
        "actions": np.full(5, 2),
        "rewards": np.zeros(5),
        "terminations": [False] * 5,
        "truncations": [False] * 5,
    }
    warped = np.array([WarpFrame(game).observation(screen) for screen in screens])
    expected = ExpertBuffer({**episode, "obs": warped}, pong).observations(ALL)
    for obs in (screens, np.moveaxis(screens, -1, 1)):
        assert_equal(ExpertBuffer({**episode, "obs": obs}, pong).observations(ALL), expected)

    dataset = writers.minari_dataset([{**episode, "obs": screens}], game, tmp_path)
    buffer = ExpertBuffer(dataset, pong)
    assert np.abs(buffer.observations(ALL).astype(int) - expected).mean() < 1
    assert "JPEG" in buffer.conversions[0]
    with pytest.raises(ValueError, match="recorded with frame_skip=4, but the env has frame_skip=16"):
        ExpertBuffer(dataset, AtariWrapper(game))


def pong_demos(actions=(0, 3), n_lives=1, **info):
    lives = [Episode(np.zeros((2, 84, 84), np.uint8), actions, end="terminated") for _ in range(n_lives)]
    return Demonstrations([Game(lives, env=EnvInfo(**info))])


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"env_id": "SpaceInvadersNoFrameskip-v4"}, "recorded in SpaceInvaders.*but the env is Pong"),
        ({"preprocessing": {"frame_skip": 1, "frames": "raw"}}, "frame_skip=1, but the env has frame_skip=4"),
        ({"preprocessing": {"frames": "AtariPreprocessing"}}, "frames='AtariPreprocessing'"),
        ({"action_space": spaces.Discrete(4)}, r"action space Discrete\(4\)"),
        ({"action_meanings": ["NOOP", "FIRE", "RIGHT", "UP"]}, "action UP at step 1 is not in"),
    ],
)
def test_recordings_of_another_env_are_refused(pong, info, message):
    with pytest.raises(ValueError, match=message):
        ExpertBuffer(pong_demos(**info), pong)
    assert len(ExpertBuffer(pong_demos(**info).without_env(), pong)) == 2


@pytest.mark.filterwarnings("ignore:.*look like none of the game's")
def test_harmless_differences(pong):
    sticky = pong_demos(env_id="ALE/Pong-v5", preprocessing={"repeat_action_probability": 0.25})
    assert ExpertBuffer(sticky, pong).actions.tolist() == [0, 3]
    full = describe_env(gym.make("ALE/Pong-v5", full_action_space=True))
    demos = pong_demos((3, 12), action_space=full.action_space, action_meanings=full.action_meanings)
    assert ExpertBuffer(demos, pong).actions.tolist() == [2, 5]  # RIGHT and LEFTFIRE

    lives = pong_demos(n_lives=3, preprocessing={"terminal_on_life_loss": True})
    plays_on = AtariWrapper(gym.make("PongNoFrameskip-v4"), terminal_on_life_loss=False)
    assert [ExpertBuffer(lives, env).n_terminations for env in (pong, plays_on)] == [3, 1]

    cartpole = gym.make("CartPole-v1")
    old = Game([Episode(np.zeros((1, 4)), [0])], env=replace(describe_env(cartpole), env_id="CartPole-v0"))
    assert len(ExpertBuffer(Demonstrations([old]), cartpole)) == 1


@pytest.mark.filterwarnings("ignore:.*look like none of the game's")
@pytest.mark.parametrize("layout", ["flat", "files", "native"])
def test_frames_are_held_once(pong, tmp_path, layout):
    games = [
        {"obs": np.full((100, 84, 84), n, np.uint8), "actions": [0] * 100, "dones": [0] * 99 + [1]} for n in range(30)
    ]
    if layout == "flat":
        source = writers.savez(tmp_path / "flat.npz", flat(games, ALL))
    else:
        source = (writers.native if layout == "native" else writers.episode_files)(games, pong, tmp_path)
    tracemalloc.start()
    try:
        demos = Demonstrations.load(source)
        buffer = ExpertBuffer(demos, pong)
        assert tracemalloc.get_traced_memory()[1] < 1.3 * len(demos) * 84 * 84
    finally:
        tracemalloc.stop()
    assert buffer.observations([101, 2999])[:, 0, 0].tolist() == [[0, 0, 1, 1], [29] * 4]


def test_converting_leaves_the_recording_unchanged():
    episodes = play(RandomEnv(GREY, TWO), 3, seed=0)
    original = deepcopy(episodes)
    ExpertBuffer(episodes, vec_env(GREY, stack)).observations(ALL)[:] = 0
    assert_equal(episodes, original)


def with_actions(actions, low=-1, high=1):
    actions = np.reshape(actions, (len(actions), -1))
    env = RandomEnv(VECTOR, spaces.Box(low, high, actions.shape[1:]))
    return ExpertBuffer({"obs": np.zeros((len(actions), 3)), "actions": actions}, env)


NOISE = np.random.default_rng(0).normal(size=(500, 3))


@pytest.mark.parametrize(("actions", "high"), [(2 * np.sin(np.arange(50)), 1), (2 * NOISE, 1), (NOISE, 0.4)])
def test_a_gaussian_experts_outputs_are_clipped(actions, high):
    buffer = with_actions(actions, -high, high)
    np.testing.assert_allclose(buffer.actions.ravel(), actions.clip(-high, high).ravel(), rtol=1e-6)
    assert f"bounds ({(abs(actions) > high).mean():.1%} of the values)" in buffer.conversions[0]
    assert_equal(with_actions(100 * actions, -np.inf, np.inf).actions.ravel(), np.float32(100 * actions).ravel())


@pytest.mark.parametrize(
    ("actions", "low", "cause"),
    [
        (10 * np.tanh(NOISE), -1, "too far"),
        (NOISE * [1, 1, 20], -1, "too far"),
        (NOISE.clip(-2, 2), -1, "another env's bound"),
        (np.arange(50) % 4, -1, "another env's bound"),
        (np.tanh(NOISE), 0, "normalised actions"),
    ],
)
def test_actions_in_other_units_are_refused(actions, low, cause):
    with pytest.raises(ValueError, match=f"out of range.*{cause}"):
        with_actions(actions, low)


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        (spaces.Discrete(16), spaces.Discrete(64)),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 4])),
        (spaces.Box(-1, 1, (3,)), VECTOR),
        (spaces.Dict(arm=VECTOR, cell=TWO), spaces.Dict(arm=VECTOR, cell=spaces.Discrete(3))),
    ],
)
def test_a_recording_with_another_observation_space_is_refused(recorded, live):
    episode = play(RandomEnv(recorded, TWO), 1, seed=0)[0]
    demos = Demonstrations([Game([Episode(episode["obs"], episode["actions"])], env=EnvInfo(None, recorded, TWO))])
    for env in (RandomEnv(live, TWO), gym.wrappers.FlattenObservation(RandomEnv(live, TWO))):
        with pytest.raises(ValueError, match="was recorded in the space"):
            ExpertBuffer(demos, env)
        assert len(ExpertBuffer(demos.without_env(), env)) == len(demos)


def test_each_kept_step_knows_its_place():
    flags = {"terminations": [0, 0, 1, 0, 0], "truncations": [0, 0, 0, 0, 1]}
    buffer = ExpertBuffer({"obs": np.zeros((5, 3)), "actions": [0] * 5, **flags}, vec_env(VECTOR), subsample=2)
    assert_equal((buffer.step_indices, buffer.episode_lengths, buffer.terminated), ([0, 2, 0], [3, 3, 2], [0, 1, 0]))


def test_digests_follow_the_content_alone():
    env = vec_env(VECTOR, VecNormalize, stack)
    episodes, _, _ = watch(env)
    buffer = ExpertBuffer(episodes, env)
    doubles = [episode | {"obs": episode["obs"].astype(np.float64)} for episode in episodes]
    assert ExpertBuffer(flat(doubles), vec_env(VECTOR), subsample=2).digest == buffer.digest
    assert ExpertBuffer(episodes[3:], env).episode_digests == buffer.episode_digests[3:]
    for name in ("obs", "actions"):
        changed = deepcopy(episodes)
        changed[1][name][0] = 1 - changed[1][name][0] / (1 if name == "actions" else 2)
        other = ExpertBuffer(changed, env)
        assert other.digest != buffer.digest
        assert [a == b for a, b in zip(other.episode_digests, buffer.episode_digests, strict=True)] == [1, 0, 1, 1, 1]


def test_columns_reach_the_reader():
    data, columns = {"x": [1.0, 2.0], "y": [0, 0], "z": [3, 4], "push": [1, 0]}, {"obs": [*"zyx"], "actions": "push"}
    assert ExpertBuffer(data, vec_env(VECTOR), columns=columns).observations(ALL).tolist() == [[3, 0, 1], [4, 0, 2]]


def test_later_bundled_games():
    assert load_bundled("MountainCar-v0", 2, skip=3).returns == bundled_scores("MountainCar-v0")[3:5]
    with pytest.raises(ValueError, match="after the first 19, but only 20"):
        load_bundled("MountainCar-v0", 2, skip=19)


@pytest.mark.parametrize("answer", [None, [], [None]])
def test_spaces_are_enough(answer):
    methods = dict.fromkeys(VecEnv.__abstractmethods__, lambda *args, **kwargs: answer)
    env = type("Spaces", (VecEnv,), methods | {"get_attr": lambda *args: [None]})(1, VECTOR, TWO)
    assert ExpertBuffer({"obs": np.ones((2, 3)), "actions": [0, 1]}, env).observations([1]).tolist() == [[1, 1, 1]]
