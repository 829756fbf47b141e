"""Rewards that come from the demonstrations, and the value of an episode's end."""

from sb3_ilcr.rewards.wrappers import VecEnergyReward

__all__ = ["VecEnergyReward"]
