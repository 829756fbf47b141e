import io
import json

import numpy as np
import pytest
from demo_writers import RandomEnv
from gymnasium import spaces
from numpy.testing import assert_allclose
from PIL import Image

from sb3_ilcr import Demonstrations, ExpertBuffer
from sb3_ilcr.demos import EnvInfo

av = pytest.importorskip("av")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

EPISODES = [range(5), range(5, 14), range(14, 18)]
FEATURES = {
    "observation.state": {"dtype": "float32", "shape": [2]},
    "observation.images.top": {"dtype": "video", "shape": [32, 32, 3]},
    "observation.images.wrist": {"dtype": "image", "shape": [4, 6, 3]},
    "action": {"dtype": "float32", "shape": [1]},
}
PATHS = {
    "v2.1": "chunk-{episode_chunk:03d}/%sepisode_{episode_index:06d}",
    "v3.0": "%schunk-{chunk_index:03d}/file-{file_index:03d}",
}


def rows(index):
    for frame, k in enumerate(EPISODES[index]):
        png, last = io.BytesIO(), EPISODES[index][-1]
        Image.new("RGB", (6, 4), (k, 1, 2)).save(png, "PNG")
        yield {
            "observation.state": [k, 0.5],
            "observation.images.wrist": {"bytes": png.getvalue(), "path": "frame.png"},
            **{
                "action": k / 32,
                "next.reward": 1.0,
                "next.done": k >= last - 1,
                "next.success": k == last and index != 1,
            },
            **{"timestamp": frame / 10, "frame_index": frame, "episode_index": index, "index": k},
        }


def write_video(path, numbers):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", 10, width=32, height=32, gop_size=4)
        for k in numbers:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), 12 * k, np.uint8))))
        video.mux(stream.encode())


@pytest.fixture(params=PATHS)
def dataset(request, tmp_path):
    def new(name, **numbers):
        path = tmp_path / name.format(video_key="observation.images.top", **numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    version, entries = request.param, []
    info = {"codebase_version": version, "fps": 10, "chunks_size": 2, "features": FEATURES}
    info |= {
        "data_path": f"data/{PATHS[version] % ''}.parquet",
        "video_path": f"videos/{PATHS[version] % '{video_key}/'}.mp4",
    }
    new("meta/info.json").write_text(json.dumps(info))
    for number, indices in enumerate([[0], [1], [2]] if version == "v2.1" else [[0, 1], [2]]):
        place = {"episode_chunk": number // 2, "episode_index": number, "chunk_index": 0, "file_index": number}
        steps = [row for index in indices for row in rows(index)]
        parquet.write_table(pa.Table.from_pylist(steps), new(info["data_path"], **place))
        write_video(new(info["video_path"], **place), [row["index"] for row in steps])
        for index in indices:
            entries.append({"episode_index": index, "length": len(EPISODES[index])})
            for prefix in ("data", "videos/observation.images.top") if version == "v3.0" else ():
                start = (EPISODES[index][0] - steps[0]["index"]) / 10
                entries[-1] |= {
                    f"{prefix}/chunk_index": 0,
                    f"{prefix}/file_index": number,
                    f"{prefix}/from_timestamp": start,
                }
    if version == "v2.1":
        new("meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
    else:
        parquet.write_table(pa.Table.from_pylist(entries), new("meta/episodes/chunk-000/file-000.parquet"))
    return tmp_path


def test_states_images_and_video(dataset):
    demos = Demonstrations.load(dataset)
    assert (demos.returns, [episode.success for episode in demos.episodes]) == ([5, 9, 4], [True, False, True])
    for episode, numbers in zip(demos.episodes, EPISODES, strict=True):
        assert episode.obs["state"].tolist() == [[k, 0.5] for k in numbers]
        assert episode.obs["images/wrist"][:, 3, 5].tolist() == [[k, 1, 2] for k in numbers]
        assert_allclose(episode.obs["images/top"].mean(axis=(1, 2, 3)), 12 * np.array(numbers), atol=4)
        assert episode.actions.tolist() == [[k / 32] for k in numbers]


def test_the_keys_of_lerobot_s_envs(dataset):
    space = spaces.Dict({"agent_pos": spaces.Box(0, 99, (2,)), "pixels/wrist": spaces.Box(0, 255, (4, 6, 3), np.uint8)})
    for source in (dataset, Demonstrations.load(dataset)):
        obs = ExpertBuffer(source, RandomEnv(space, spaces.Box(-1, 1, (1,)))).observations([7])
        assert (obs["agent_pos"].tolist(), obs["pixels/wrist"][0, 0, 0].tolist()) == ([[7, 0.5]], [7, 1, 2])


def test_a_video_is_needed_only_if_it_is_observed(dataset):
    max(dataset.rglob("*.mp4")).unlink()
    for options in ({"columns": {"obs": "observation.state"}}, {"env": EnvInfo(None, spaces.Box(0, 99, (2,)))}):
        assert Demonstrations.load(dataset, **options).episodes[2].obs.shape == (4, 2)
    assert Demonstrations.load(dataset, n_demos=2).n_episodes == 2
    with pytest.raises(ValueError, match=r"episode 2 needs .*\.mp4, which is missing"):
        Demonstrations.load(dataset)


def test_a_short_video_and_the_size_limit(dataset):
    with pytest.raises(ValueError, match=r"images\.top: .*over the limit"):
        Demonstrations.load(dataset, max_bytes=20_000)
    write_video(max(dataset.rglob("*.mp4")), range(3))
    with pytest.raises(ValueError, match=r"no frame at 0\.300 s"):
        Demonstrations.load(dataset)
