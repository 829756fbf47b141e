"""Giving an earlier version's checkpoint the attributes that it lacks, with the values that it was trained with."""

from typing import Any

from sb3_ilcr.algorithms.layout import has_images
from sb3_ilcr.algorithms.settings import per_env
from sb3_ilcr.defaults import Defaults, Pair

#: Settings that came after version 0.1, by the class that has them, with the values that 0.1 trained with
ADDED_SETTINGS: dict[str, Defaults] = {
    "ImitationAlgorithm": {"sparsity_coef": Pair(0.0, 0.0), "cell_swap": Pair(0.0, 0.0)},
    "OnPolicyImitation": {
        "end_coef": Pair(images=3.0, vectors=1.0),
        "bc_fade": Pair(0.0, 0.0),
        "match_goals": Pair(False, False),
        "anchor_coef": Pair(0.0, 0.0),
        "anchor_gap_coef": Pair(0.0, 0.0),
    },
    "ILCR": {"goal_coef": Pair(0.0, 0.0), "smoothness_power": Pair(2, 2)},
    "GAIL": {"bc_coef": Pair(0.0, 0.0)},
}
#: The defaults that 0.1 shared among the envs
_SHARED: Defaults = {"n_steps": Pair(512, 1024), "train_freq": Pair(32, 32)}


def migrate(data: dict[str, Any], algorithm: type) -> None:
    """
    Complete a checkpoint's attributes in place.

    :param data: The attributes
    :param algorithm: The class that loads them
    """
    kind = "images" if has_images(data["observation_space"], data["policy_kwargs"]) else "vectors"
    for base in algorithm.__mro__:
        for name, pair in ADDED_SETTINGS.get(base.__name__, {}).items():
            data.setdefault(name, getattr(pair, kind))
    # 0.1 did not note which were defaults, so a setting that equals its default counts as one.
    shares = {name: per_env(name, getattr(pair, kind), data["n_envs"]) for name, pair in _SHARED.items()}
    data.setdefault("_shared", {name: [getattr(_SHARED[name], kind), shares[name]] for name in shares if name in data})
    if data.get("pretrained") and data.get("_last_original_obs") is None:
        data.setdefault("_normalization", {"n_updates": data["_n_updates"], "statistics": None})


def match_anchor(params: dict[str, Any], wanted: list[str]) -> dict[str, Any]:
    """Give weights an anchor, which is then their own policy, or drop theirs, as the model that takes them needs."""
    if "anchor" not in wanted:
        return {name: state for name, state in params.items() if name != "anchor"}
    return {"anchor": params["policy"]} | params if "policy" in params else params
