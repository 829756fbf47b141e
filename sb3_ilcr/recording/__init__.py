"""Recording demonstrations from a model, a function or a person, and looking at them."""

from sb3_ilcr.recording.keyboard import Keyboard
from sb3_ilcr.recording.recorder import record

__all__ = ["Keyboard", "record"]
