"""The expert's steps and the learner's, ready to sample: P and N in the paper."""

from sb3_ilcr.buffers.expert import ExpertBuffer, ExpertSamples
from sb3_ilcr.buffers.learner import LearnerBuffer

__all__ = ["ExpertBuffer", "ExpertSamples", "LearnerBuffer"]
