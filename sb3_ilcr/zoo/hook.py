"""
The start-up hook that makes sb3_ilcr's algorithms known to an unmodified RL Zoo.

The zoo has no plugin interface, and fixes its ``--algo`` choices before it imports any user code. So the build copies
this file into site-packages, beside a ``.pth`` file that calls ``install()`` in every Python process. It imports only
``sys``, and does nothing until the zoo is imported.
"""

import sys

TYPE_CHECKING = False  # typing is too slow to import in every process
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# A module of the zoo, and the function of sb3_ilcr.zoo that extends it.
EXTENSIONS = {
    "rl_zoo3": "add_algorithms",
    "rl_zoo3.hyperparams_opt": "add_search_spaces",
    "rl_zoo3.exp_manager": "add_default_configs",
}


def _extend(module: "ModuleType") -> None:
    try:
        from sb3_ilcr import zoo

        getattr(zoo, EXTENSIONS[module.__name__])(module)
    except Exception as error:  # The zoo must go on working for its own algorithms.
        print(f"sb3_ilcr could not extend {module.__name__}: {error!r}", file=sys.stderr)


class ZooFinder:
    """Lets the other finders locate the zoo's modules, and extends each once it has run."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in EXTENSIONS:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_extend(module: "ModuleType") -> None:
            execute(module)
            if module.__name__ == name:  # Some loaders serve many modules.
                _extend(module)

        spec.loader.exec_module = execute_and_extend  # type: ignore[method-assign]
        return spec


def install() -> None:
    """Put the hook in place, once: a virtual environment reads its ``.pth`` files twice."""
    if not any(isinstance(finder, ZooFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, ZooFinder())
