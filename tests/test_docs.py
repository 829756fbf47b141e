"""The docs' Python blocks and quick commands run as they stand, with training cut short."""

import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_ilcr import cli
from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.evaluation import evaluate

ROOT = Path(__file__).parents[1]
#: Pages with tests of their own, and the one whose only block needs a Slurm cluster
APART = {"tutorial.md", "deploying.md", "benchmark.md"}
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.name not in APART and "```python" in page.read_text(encoding="utf-8")
]


def blocks(page):
    return re.findall(r"```(python|bash)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_python(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
    return names


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "sb3-ilcr" and not cli.main(arguments)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def short_training(monkeypatch):
    learn, clone = OnPolicyAlgorithm.learn, ImitationAlgorithm._clone

    def short_learn(self, total_timesteps, *args, **kwargs):
        return learn(self, min(total_timesteps, 1), *args, **kwargs)

    def short_clone(self, network, optimizer, n_steps, *args, **kwargs):
        return clone(self, network, optimizer, min(n_steps, 200), *args, **kwargs)

    monkeypatch.setattr(OnPolicyAlgorithm, "learn", short_learn)
    monkeypatch.setattr(ImitationAlgorithm, "_clone", short_clone)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_blocks_run(page, short_training):
    assert run_python(page).keys() - {"__builtins__"}


def test_the_tutorial_ends_with_a_policy_that_succeeds(short_training, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for language, code in blocks(ROOT / "docs/tutorial.md"):
            if language == "bash":
                for line in code.splitlines():
                    run_command(line)
            elif code.startswith("# puck.py"):
                Path("puck.py").write_text(code)
            else:
                exec(code, {})
    finally:
        sys.modules.pop("puck", None)
        gym.registry.pop("Puck-v0", None)
    assert capsys.readouterr().out.endswith("True\n")


def test_the_recipes_for_stock_sb3_work():
    names = run_python(ROOT / "docs/deploying.md")
    assert np.mean(evaluate(names["ppo"], "CartPole-v1", 2)) > 400
    replay, episode = names["sac"].replay_buffer, names["demos"].episodes[0]
    assert replay.pos == len(names["demos"]) + 20
    np.testing.assert_allclose(replay.rewards[: len(episode), 0], episode.rewards, rtol=1e-6)
    np.testing.assert_array_equal(replay.next_observations[: len(episode), 0], episode.obs[1:])
    assert replay.dones[: len(episode), 0].nonzero()[0] == [len(episode) - 1]


def test_links_between_pages_lead_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
