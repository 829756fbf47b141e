import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

from sb3_ilcr import cli

ROOT = Path(__file__).parents[1]


def python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_wheel_holds_its_data_and_a_working_hook(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("sb3_ilcr", "hyperparams"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "MANIFEST.in", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=source)
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        wheel.extractall(site)

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}

    assert files(site / "sb3_ilcr") == files(source / "sb3_ilcr") | {
        "hyperparams" / name for name in files(source / "hyperparams")
    }
    # -S hides the installed copy. An empty module stands in for the zoo's, which would take seconds to import.
    (site / "rl_zoo3").mkdir()
    (site / "rl_zoo3/__init__.py").touch()
    code = """if True:
        import site, sys
        before = set(sys.modules)
        site.addsitedir("site")
        print(*(name for name in set(sys.modules) - before if not name.startswith("encodings")))
        from sb3_ilcr import zoo
        zoo.add_algorithms = lambda module: print(module.__name__, zoo.default_config("ilcr").relative_to(sys.path[-1]))
        import rl_zoo3
    """
    output = python("-S", "-c", code, cwd=tmp_path).split()
    assert output == ["_sb3_ilcr_zoo_hook", "rl_zoo3", str(Path("sb3_ilcr/hyperparams/ilcr.yml"))]


def test_help_lists_the_commands_without_importing_numpy_or_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "sb3_ilcr", "--help"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {"demo", "record", "inspect", "benchmark", "report"} <= set(result.stdout.split())
    assert not {"numpy", "torch"} & set(result.stderr.split())


def test_a_command_is_required(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([])
    assert "COMMAND" in capsys.readouterr().err


def test_a_vec_env_can_show_a_window():
    assert "opencv-python>=" in (ROOT / "setup.cfg").read_text()
    if list(distributions(name="opencv-python-headless")) or not shutil.which("xvfb-run"):
        pytest.skip("This needs xvfb-run, and an install without the headless OpenCV")
    code = """if True:
        import cv2
        from sb3_ilcr.envs import make_env
        env = make_env("CartPole-v1", 2)
        env.reset()
        env.render("human")
        print(cv2.getWindowProperty("vecenv", cv2.WND_PROP_VISIBLE))
    """
    assert float(subprocess.check_output(["xvfb-run", "-a", sys.executable, "-c", code], text=True).split()[-1]) == 1


def test_only_atari_needs_opencv():
    code = """if True:
        import sys
        sys.modules["cv2"] = None
        from sb3_ilcr.envs import make_env
        make_env("CartPole-v1", 1).reset()
        try:
            make_env("PongNoFrameskip-v4", 1)
        except ImportError as error:
            print(error)
    """
    assert "libgl1" in python("-c", code, cwd=ROOT)
