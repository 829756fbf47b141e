import pytest

from sb3_ilcr.benchmark.grid import load_grid

GRID = """
steps: 5e5
seeds: [1, 0]
envs:
  A-v0: {steps: 2e5, subsample: 20}
  B-v0:
variants:
  short: {algo: gail, steps: 10, learning_rate: 1e-4}
blocks:
  - algos: [ilcr, short]
  - {algos: bc, envs: [A-v0], seeds: 7, n_demos: [1, 10], expert_data: demos/a.npz}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **overrides):
        (tmp_path / "grid.yml").write_text(text, encoding=encoding)
        return load_grid(tmp_path / "grid.yml", **overrides)

    return load


def test_runs_come_in_file_order_with_the_nearest_setting(load, tmp_path):
    runs = load(GRID)
    seed = [("ilcr", "A-v0", 200_000, 20), ("short", "A-v0", 10, 20), ("ilcr", "B-v0", 500_000, 1)]
    assert [(run.name, run.env, run.steps, run.subsample) for run in runs[:3]] == seed
    assert [(run.seed, run.n_demos) for run in runs] == [(1, 3)] * 4 + [(0, 3)] * 4 + [(7, 1), (7, 10)]
    assert (runs[1].algo, runs[1].hyperparams) == ("gail", {"learning_rate": 0.0001})
    assert (runs[-1].subsample, runs[-1].expert_data) == (20, str(tmp_path / "demos" / "a.npz"))


def test_flags_replace_the_files_values(load):
    runs = load(GRID, steps=3.0, envs=["A-v0"], seeds=[5])
    assert {(run.env, run.steps, run.subsample, run.seed) for run in runs} == {("A-v0", 3, 20, 5)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(load, encoding):
    assert load(GRID, encoding) == load(GRID)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no envs"),
        ("- A-v0", "must be a mapping"),
        ("envs: [A-v0", "line 1"),
        ("envs: [A-v0]\nseed: 1", "unknown key 'seed'"),
        ("envs: [A-v0]\nenvs: [B-v0]", "'envs' appears twice"),
        ("envs: {A-v0: {gamma: 1}}", "env 'A-v0' has the unknown key 'gamma'"),
        ("envs: [{A-v0: {steps: 1}}]", "envs must be a list of names"),
        ("envs: [A-v0]\nsteps: 1.5", "steps must be a whole number"),
        ("envs: [A-v0]\nn_demos: [0]", "n_demos must be a whole number"),
        ("envs: [A-v0]\nseeds: [1000000]", "a seed must be a whole number from 0"),
        ("envs: [A-v0]\neval_pretrained: maybe", "eval_pretrained cannot be 'maybe'"),
        ("envs: [A-v0]\nvariants: {off: {algo: bc}}", "put it in quotes"),
        ("envs: [A-v0]\nvariants: {bc: {seed: 1}}", "cannot set seed"),
        ("envs: !!python/name:os.getcwd", "could not determine a constructor"),
    ],
)
def test_a_bad_grid_is_refused_by_name(load, text, message):
    with pytest.raises(ValueError, match=rf"(?s)grid\.yml: .*{message}"):
        load(text)
