"""Hashes of the code behind a run, so that a row is reused or pooled only while that code stays the same."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from stable_baselines3.common.vec_env import VecEnv

from sb3_ilcr.benchmark.rows import digest, plain
from sb3_ilcr.envs import env_spec

#: Their envs get a new id when they change, and rows record their versions.
_LIBRARIES = ("gymnasium", "ale_py", "stable_baselines3", "torch")


@cache
def _analyse(source: bytes) -> tuple[str, list[tuple[int, str]]]:
    """A hash that comments, docstrings and layout leave alone, and what the source imports, as (dots, name)."""
    tree = ast.parse(source)
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            imports += [(node.level, module), *((node.level, f"{module}.{alias.name}") for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return digest(ast.unparse(tree)), imports


def _sources(module: str) -> Iterator[tuple[str, str]]:
    """The path and hash of a module, and of all that it imports from the same installed package or project folder."""
    package = module.partition(".")[0]
    spec = None if package in (*_LIBRARIES, "__main__") else find_spec(module)
    if spec is None or not str(spec.origin).endswith(".py"):
        return
    files = [Path(str(spec.origin))]
    root = files[0].parents[module.count(".") + (files[0].stem == "__init__")]
    installed = root.name in ("site-packages", "dist-packages")
    for file in files:
        content, imports = _analyse(file.read_bytes())
        yield file.relative_to(root).as_posix(), content
        for dots, name in imports:
            if dots or not installed or name.partition(".")[0] == package:
                path = (file.parents[dots - 1] if dots else root).joinpath(*name.split("."))
                candidates = (path / "__init__.py", Path(f"{path}.py"))
                files += [each for each in candidates if each.is_file() and each not in files]


def source_fingerprint(modules: Iterable[str]) -> str:
    """A hash of the source of these modules, and of what they import from beside them."""
    return digest(sorted({source for module in set(modules) - {""} for source in _sources(module)}))


def env_fingerprint(env_id: str, env: VecEnv) -> str:
    """A hash of how an env is registered, and of its source."""
    spec = env_spec(env_id)
    wrappers = [(wrapper.entry_point, wrapper.kwargs) for wrapper in spec.additional_wrappers]
    entry = spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__module__", "")
    modules = [env_id.rpartition(":")[0], type(env.get_attr("unwrapped", 0)[0]).__module__]
    modules += [name.partition(":")[0] for name in (entry, *(name for name, _ in wrappers))]
    return digest(
        [plain([spec.entry_point, spec.kwargs, spec.max_episode_steps, wrappers]), source_fingerprint(modules)]
    )
