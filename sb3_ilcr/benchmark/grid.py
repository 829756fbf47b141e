"""Reading a grid of runs from YAML."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sb3_ilcr.common.checks import check_count, check_number

MAX_RUNS = 100_000
#: Training seeds stay below this, so that they never meet the evaluation's
MAX_SEED = 900_000

_AXES: dict[str, Any] = {"algos": ["ilcr"], "envs": None, "n_demos": [3], "seeds": [0]}
#: What a file, a block, an env or a variant may set, and the least value of each count
_COUNTS = {"steps": 0, "subsample": 1, "n_envs": 1, "eval_episodes": 1}
_TYPES: dict[str, Any] = {
    "expert_data": (str, list, dict),
    "columns": dict,
    "fresh_demos": bool,
    "env_kwargs": dict,
    "policy": str,
    "eval_pretrained": bool,
}
_SETTINGS = (*_COUNTS, *_TYPES)
_SET_BY_THE_GRID = ("env", "seed", "n_demos", "device", "verbose")


@dataclass(frozen=True)
class Run:
    """One training run as the grid asks for it. ``steps`` and ``policy`` of None suit the env."""

    name: str
    algo: str
    env: str
    n_demos: int
    seed: int
    steps: int | None = None
    subsample: int = 1
    n_envs: int = 8
    eval_episodes: int = 24
    eval_pretrained: bool = True
    expert_data: str | list[str] | dict[str, str] = "bundled"
    policy: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    hyperparams: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] | None = None
    fresh_demos: bool = False

    @property
    def demos(self) -> range:
        """Which of its source's demonstrations the run learns from."""
        first = self.seed * self.n_demos if self.fresh_demos else 0
        return range(first, first + self.n_demos)

    def __str__(self) -> str:
        return f"{self.name} on {self.env}, n_demos={self.n_demos}, seed={self.seed}"


class _Loader(yaml.SafeLoader):
    """Reads ``1e-4`` and ``5e5`` as the numbers that they look like, and refuses a repeated key."""

    def construct_number(self, node: yaml.ScalarNode) -> int | float:
        number = float(node.value)
        return int(number) if number.is_integer() else number

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("!number", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789"))
_Loader.add_constructor("!number", _Loader.construct_number)


def _mapping(value: Any, place: str, allowed: tuple[str, ...] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"{place} must be a mapping of `key: value`, not {value!r}")
    for key in value or {}:
        if not isinstance(key, str):
            raise ValueError(f"{place} has the key {key!r}, which YAML did not read as text: put it in quotes")
        if allowed is not None and key not in allowed:
            raise ValueError(f"{place} has the unknown key {key!r}. It takes {', '.join(allowed)}")
    return value or {}


def _listed(value: Any, key: str) -> list:
    if value in (None, [], {}):
        raise ValueError(f"there are no {key}: list them under `{key}:` or after --{key.replace('_', '-')}")
    return list(value) if isinstance(value, list | dict) else [value]


def _names(value: Any, key: str) -> list[str]:
    if not all(isinstance(name, str) for name in _listed(value, key)):
        raise ValueError(f"{key} must be a list of names, not {value!r}")
    return _listed(value, key)


def _settings(source: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The settings in ``source``, checked, with its files looked up in ``folder``."""
    settings = {key: check_count(key, source[key], least) for key, least in _COUNTS.items() if key in source}
    for key in _TYPES.keys() & source.keys():
        if not isinstance(source[key], _TYPES[key]):
            raise ValueError(f"{key} cannot be {source[key]!r}")
    others = {key: source[key] for key in _TYPES if key in source}
    if isinstance(data := others.get("expert_data", "bundled"), dict):
        if not isinstance(_mapping(data, "expert_data", ("demonstrator",)).get("demonstrator"), str):
            raise ValueError(f"expert_data must name its demonstrator as `module:function`, not {data!r}")
    elif data != "bundled":
        # What is no file there may be a dataset's id.
        paths = {name: folder / Path(name).expanduser() for name in _names(data, "expert_data")}
        found = [str(path) if path.exists() or path.suffix else name for name, path in paths.items()]
        others["expert_data"] = found if isinstance(data, list) else found[0]
    return settings | others


def _refuse_quoted_booleans(value: Any, key: str) -> None:
    """The text "false" would count as true."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        raise ValueError(f"{key} is the text {value!r}: write {value.lower()} without quotes")
    if isinstance(value, dict):
        for name, item in value.items():
            _refuse_quoted_booleans(item, name)
    elif isinstance(value, list):
        for item in value:
            _refuse_quoted_booleans(item, key)


def _variant(name: str, variants: dict[str, Any], folder: Path) -> dict[str, Any]:
    variant = _mapping(variants.get(name), f"variant {name!r}")
    for key in _SET_BY_THE_GRID:
        if key in variant:
            raise ValueError(f"variant {name!r} cannot set {key}: the grid and the command line do")
    hyperparams = {key: value for key, value in variant.items() if key not in (*_SETTINGS, "algo")}
    return {"algo": str(variant.get("algo", name)), "hyperparams": hyperparams, **_settings(variant, folder)}


def _env_settings(source: dict[str, Any], env: str, folder: Path) -> dict[str, Any]:
    envs = source.get("envs")
    return _settings(_mapping(envs.get(env), f"env {env!r}", _SETTINGS), folder) if isinstance(envs, dict) else {}


def _expand(grid: dict[str, Any], overrides: dict[str, Any], folder: Path) -> Iterator[Run]:
    variants = _mapping(grid.get("variants"), "variants")
    blocks = grid.get("blocks", [{}])
    if not isinstance(blocks, list) or not blocks:
        raise ValueError("blocks must be a list, with `-` before each block")
    for number, block in enumerate(blocks, 1):
        block = _mapping(block, f"block {number}", (*_AXES, *_SETTINGS))
        axes = _AXES | ({"algos": list(variants)} if variants else {}) | grid | block | overrides
        for seed, n_demos, env, name in itertools.product(
            [check_number("a seed", seed, 0, MAX_SEED, whole=True) for seed in _listed(axes["seeds"], "seeds")],
            [check_count("n_demos", n_demos) for n_demos in _listed(axes["n_demos"], "n_demos")],
            _names(axes["envs"], "envs"),
            _names(axes["algos"], "algos"),
        ):
            settings: dict[str, Any] = {}
            for source in (grid, block):
                settings |= _settings(source, folder) | _env_settings(source, env, folder)
            settings |= _variant(name, variants, folder) | _settings(overrides, Path())
            yield Run(name=name, env=env, n_demos=n_demos, seed=seed, **settings)


def load_grid(path: str | os.PathLike | None = None, **overrides: Any) -> list[Run]:
    """
    List a grid's runs: block by block, and in each block seed by seed, so that a grid cut short is still a whole table.

    :param path: A YAML file, as ``docs/benchmark.md`` describes. Its demonstrations' paths are relative to it.
    :param overrides: Keys of that file, which replace its values everywhere
    """
    try:
        grid, folder = {}, Path()
        if path is not None:
            with Path(path).expanduser().open("rb") as file:
                grid = _mapping(yaml.load(file, _Loader), "the file", (*_AXES, *_SETTINGS, "variants", "blocks"))
            folder = Path(path).expanduser().parent
        _mapping(overrides, "load_grid", (*_AXES, *_SETTINGS))
        runs = list(itertools.islice(_expand(grid, overrides, folder), MAX_RUNS + 1))
        if len(runs) > MAX_RUNS:
            raise ValueError(f"there are over {MAX_RUNS:,} runs: split the grid")
        arguments = [each for run in runs for each in (run.hyperparams, run.env_kwargs)]
        json.dumps(arguments)  # YAML also has dates, sets and cycles
        _refuse_quoted_booleans(arguments, "")
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise ValueError(f"{path or 'Bad grid'}: {error}") from error
    return runs
