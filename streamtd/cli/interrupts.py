"""Making Ctrl-C, and the SIGTERM of a job queue, stop a command cleanly wherever they land."""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_SECONDS_TO_RETRY = 0.01


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, either signal raises KeyboardInterrupt, unless it is being ignored."""
    report = sys.unraisablehook

    def swallowed(unraisable: Any) -> None:
        """Python drops exceptions in finalisers, of which h5py runs many."""
        if unraisable.exc_type is KeyboardInterrupt:
            _retry()
        else:
            report(unraisable)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    restore.callback(signal.signal, number, signal.signal(number, _interrupt))
            sys.unraisablehook = swallowed
            restore.callback(setattr, sys, "unraisablehook", report)
        yield


def _interrupt(number: int, frame: FrameType | None) -> None:
    # An exception inside a callback from LLVM is lost, and breaks the kernel being compiled.
    modules = (caller.f_globals.get("__name__", "") for caller, _ in traceback.walk_stack(frame))
    if not any(module.startswith("llvmlite.binding") for module in modules):
        raise KeyboardInterrupt
    _retry()


def _retry() -> None:
    caught = signal.getsignal(signal.SIGINT) is _interrupt
    number = signal.SIGINT if caught else signal.SIGTERM
    timer = threading.Timer(_SECONDS_TO_RETRY, _thread.interrupt_main, [number])
    timer.daemon = True
    timer.start()
