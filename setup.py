"""The build step that adds what lies outside the package. The metadata is in setup.cfg."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

HOOK = "_sb3_ilcr_zoo_hook"


class BuildPy(build_py):
    """Also ships ``hyperparams/`` and the start-up hook that registers the algorithms with RL Zoo."""

    def run(self) -> None:
        super().run()
        # An editable wheel drops build_lib and data_files, but keeps what is put in install_lib.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        shutil.copyfile("sb3_ilcr/zoo/hook.py", root / f"{HOOK}.py")
        (root / f"{HOOK}.pth").write_text(f"import {HOOK}; {HOOK}.install()\n")
        if not self.editable_mode:
            shutil.copytree("hyperparams", root / "sb3_ilcr" / "hyperparams", dirs_exist_ok=True)


setup(cmdclass={"build_py": BuildPy})
