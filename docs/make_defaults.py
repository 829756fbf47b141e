"""Write docs/defaults.md from the code: python docs/make_defaults.py"""

from pathlib import Path

from stable_baselines3.common.utils import LinearSchedule

from sb3_ilcr import defaults

HEAD = """# Defaults

A setting that you leave out takes the value below for the kind of observation. Dict observations count as images if
they hold one, and grids of codes count as vectors. Values in brackets hold for Box actions, unless you pass `n_bins`.
`n_steps` and `train_freq` are totals, which are divided among the envs. The [reference](reference.md) explains each.

This page is written by `python docs/make_defaults.py`.
"""


def _text(value: object) -> str:
    return f"{value.start:g} falling to {value.end:g}" if isinstance(value, LinearSchedule) else f"{value:,g}"


def _table(own: defaults.Defaults, shared: defaults.Defaults) -> str:
    mixed = defaults.under_mixture(own)
    lines = ["| Setting | Images | Vectors |", "|---|---|---|"]
    for name in (name for name in own if own[name] != shared.get(name)):
        pairs = zip(own[name], mixed[name], strict=True)
        cells = [_text(plain) + ("" if box == plain else f" ({_text(box)})") for plain, box in pairs]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def page() -> str:
    sections = {
        "Every algorithm": _table(defaults.CLONING, {}),
        "ILCR, GAIL and DRIL": _table(defaults.ON_POLICY, defaults.CLONING),
        **{name: _table(getattr(defaults, name), defaults.ON_POLICY) for name in ("ILCR", "GAIL", "DRIL")},
        **{name: _table(getattr(defaults, name), defaults.CLONING) for name in ("BC", "SQIL")},
    }
    return HEAD + "".join(f"\n## {title}\n\n{table}\n" for title, table in sections.items())


if __name__ == "__main__":
    Path(__file__).with_name("defaults.md").write_text(page(), encoding="utf-8")
