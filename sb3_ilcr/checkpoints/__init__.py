"""Checkpoints that know their algorithm, their demonstrations and their normalisation."""
