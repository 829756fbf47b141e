"""Write docs/reference.md from the docstrings: python docs/make_reference.py"""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

HEAD = """# Reference

The public classes and functions, with their arguments. An algorithm also takes the arguments of its base classes,
and has SB3's `learn`, `predict`, `save` and `load`. In an algorithm, `AUTO` is `None`, and stands for the value in
[Defaults](defaults.md).

This page is written by `python docs/make_reference.py`.
"""
SECTIONS = {
    "Algorithms": [
        "sb3_ilcr:ILCR",
        "sb3_ilcr:ILCR.energy",
        *(f"sb3_ilcr.baselines:{name}" for name in ("BC", "GAIL", "DRIL", "SQIL")),
        "sb3_ilcr.algorithms.on_policy:OnPolicyImitation",
        "sb3_ilcr.algorithms.imitation:ImitationAlgorithm",
        "sb3_ilcr.policies:ILCRPolicy",
    ],
    "Demonstrations": [
        *(f"sb3_ilcr:Demonstrations{name}" for name in ("", ".load", ".save", ".select", ".filter", ".split")),
        "sb3_ilcr:ExpertBuffer",
        "sb3_ilcr.recording:record",
    ],
    "Envs": [
        "sb3_ilcr.envs:make_env",
        "sb3_ilcr.parallel:ParallelVecEnv",
        "sb3_ilcr.ale:FastAtariWrapper",
        "sb3_ilcr:VecEnergyReward",
    ],
    "After training": [
        "sb3_ilcr.evaluation:play_episodes",
        "sb3_ilcr.evaluation:evaluate",
        "sb3_ilcr.deployment.export:export",
        "sb3_ilcr.handover:to_ppo",
        "sb3_ilcr.handover:fill_replay_buffer",
    ],
}


def _markdown(text: str) -> str:
    return re.sub(r":\w+:`", "`", text.replace("``", "`"))


def _default(parameter: inspect.Parameter | None) -> str:
    if parameter is None or parameter.default is parameter.empty:
        return ""
    return f"`{parameter.default!r}`"


def entry(name: str) -> str:
    thing: Any = pkgutil.resolve_name(name)
    summary, *fields = re.split(r"\n:(?=param|return|raises)", _markdown(inspect.getdoc(thing) or ""))
    parameters = inspect.signature(thing).parameters
    rows, notes = [], []
    for field in fields:
        head, _, text = " ".join(field.split()).partition(": ")
        kind, _, argument = head.partition(" ")
        if kind == "param" and not argument.startswith("_"):
            rows.append(f"| `{argument}` | {_default(parameters.get(argument))} | {text} |")
        elif kind != "param":
            notes.append(f"Raises `{argument}`: {text}" if argument else f"Returns: {text}")
    table = "\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"### `{name.replace(':', '.')}`", summary.strip(), table, *notes]))


def page() -> str:
    sections = ("\n\n".join([f"## {title}", *map(entry, names)]) for title, names in SECTIONS.items())
    return "\n".join([HEAD, "\n\n".join(sections), ""])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page(), encoding="utf-8")
