"""Algorithms to compare ILCR with. They share its data arguments, network, input processing and augmentation."""

from sb3_ilcr.algorithms.imitation import ImitationAlgorithm
from sb3_ilcr.baselines.bc import BC
from sb3_ilcr.baselines.constant import ConstantReward
from sb3_ilcr.baselines.dril import DRIL
from sb3_ilcr.baselines.gail import GAIL
from sb3_ilcr.baselines.sqil import SQIL
from sb3_ilcr.ilcr import ILCR

__all__ = ["ALGORITHMS", "BC", "DRIL", "GAIL", "SQIL", "ConstantReward"]

ALGORITHMS: dict[str, type[ImitationAlgorithm]] = {
    "ilcr": ILCR,
    "bc": BC,
    "gail": GAIL,
    "dril": DRIL,
    "sqil": SQIL,
    "constant": ConstantReward,
}
