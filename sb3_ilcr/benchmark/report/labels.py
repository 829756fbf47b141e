"""Naming the runs on one env, so that unlike runs are never pooled and an unequal comparison shows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from sb3_ilcr.benchmark.rows import Row, digest, group

Flat = dict[str, Any]

#: What methods must share for their scores to be comparable
_CONDITIONS = ("data", "fresh_demos", "subsample", "expert_score", "env_kwargs", "env_code", "eval_episodes")
#: These may differ from one number of demonstrations to the next, which are never pooled anyway
_PER_COUNT = ("data", "code", "commit")
_MAX_DETAIL = 48


def _flatten(settings: dict[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in settings.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _describe(row: Row) -> Flat:
    """All that sets a row's experiment apart. Where there is no hash of the code, the commit stands in for it."""
    implied = {"fresh_demos": False, "expert_score": row["reference"]["expert"]}
    if row.get("commit_stated") or "code" not in row["settings"]:
        implied["commit"] = row.get("commit")
    flat = implied | _flatten(row["settings"])
    return {key: value for key, value in flat.items() if key not in ("seed", "eval_pretrained")}


def _varying(runs: list[Flat]) -> set[str]:
    return {key for key in set().union(*runs) if len({repr(run.get(key)) for run in runs}) > 1}


def _unusual(runs: list[Flat]) -> Iterator[tuple[str, str]]:
    """The (name, key) pairs in which a method departs from most others, among runs with as many demonstrations."""
    for key in (key for key in _varying(runs) if key.partition(".")[0] in _CONDITIONS):
        known = [run for run in runs if key != "env_code" or key in run]
        uses = {(run["name"], repr(run.get(key))) for run in known}
        (usual, most), *others = Counter(value for _, value in uses).most_common()
        tied = any(count == most for _, count in others)
        yield from ((name, key) for name, value in uses if tied or value != usual)
    most_steps = max(run.get("steps") or 0 for run in runs)
    yield from ((run["name"], "steps") for run in runs if 0 < (run.get("steps") or 0) < most_steps)


def _label(run: Flat, keys: set[str]) -> str:
    detail = ", ".join(f"{key.rpartition('.')[2]}={run.get(key)}" for key in sorted(keys))
    detail = detail if len(detail) <= _MAX_DETAIL else f"settings {digest(detail)[:6]}"
    return run["name"] + (f" ({detail})" if detail else "")


def label_rows(rows: list[Row]) -> list[str]:
    """
    Each row's name, with the settings in which it differs from other runs of that name or from the other methods.

    :param rows: Successful runs on one env
    """
    runs = list(map(_describe, rows))
    named = group(runs, lambda run: run["name"])
    shown = {name: _varying(each) - {"n_demos", *_PER_COUNT} for name, each in named.items()}
    keys: dict[tuple[str, int], set[str]] = {}
    for n_demos, peers in group(runs, lambda run: run["n_demos"]).items():
        for name, each in group(peers, lambda run: run["name"]).items():
            keys[name, n_demos] = shown[name] | _varying(each)
        for name, key in _unusual(peers):
            keys[name, n_demos].add(key)
    return [_label(run, keys[run["name"], run["n_demos"]]) for run in runs]
