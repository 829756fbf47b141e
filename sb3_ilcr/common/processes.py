"""Starting a process from a script that has no ``if __name__ == "__main__"`` guard."""

import sys
import threading
from multiprocessing.process import BaseProcess
from types import ModuleType

_starting = threading.Lock()


def start_without_main(process: BaseProcess) -> None:
    """Start a spawned process, which would otherwise run the caller's script again."""
    with _starting:
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            process.start()
        finally:
            sys.modules["__main__"] = main
