"""RL Zoo's settings for the paper's form of ILCR: ``--algo ilcr -conf sb3_ilcr.zoo.paper_form``."""

from typing import Any

import yaml

from sb3_ilcr.defaults import ILCR, PAPER_FORM
from sb3_ilcr.zoo import default_config


def _paper_form(entry: dict[str, Any]) -> dict[str, Any]:
    """An entry of ``ilcr.yml``, less the settings that were tuned for the default form."""
    policy_kwargs = dict(PAPER_FORM["policy_kwargs"])
    if entry["policy"] != "CnnPolicy":
        del policy_kwargs["features_extractor_class"]
    kept = {name: value for name, value in entry.items() if name not in ILCR}
    # The zoo takes no schedule objects. Its own falls to zero, rather than to a twentieth.
    learning_rate = f"lin_{PAPER_FORM['learning_rate'].start}"
    return kept | PAPER_FORM | {"policy_kwargs": policy_kwargs, "learning_rate": learning_rate}


hyperparams = {
    env: _paper_form(entry) for env, entry in yaml.safe_load(default_config("ilcr").read_text(encoding="utf-8")).items()
}
