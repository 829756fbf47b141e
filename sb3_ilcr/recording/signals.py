"""Letting a recording save its work before a signal ends the process."""

import signal
import threading
from types import FrameType
from typing import Any

# Ctrl-C, a scheduler's stop, a closed terminal, and Ctrl-Break on Windows
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class StopSignals:
    """
    A context in which a stop signal raises ``KeyboardInterrupt``, until ``hold`` is called.

    On leaving, a signal other than Ctrl-C is sent again, to do what it would have done.
    """

    def __init__(self) -> None:
        self.received: list[signal.Signals] = []
        self._holding = False
        self._handlers: dict[signal.Signals, Any] = {}

    def hold(self) -> None:
        """Let no signal interrupt what follows."""
        self._holding = True

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup
                    self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in dict.fromkeys(self.received):
            if number != signal.SIGINT:
                signal.raise_signal(number)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.received.append(signal.Signals(number))
        if not self._holding:
            raise KeyboardInterrupt
