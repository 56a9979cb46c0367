"""Runs a plugin's Python so that its mistakes fail one problem, and not the run."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from autotune.contract import AutotuneError
from autotune.contract.blame import blame

_REFERENCE_TIMEOUTS = 10


class PluginTimeout(BaseException):
    """Interrupts a plugin's code. It is no `Exception`, so that the code does not swallow it."""


class OutOfTime(BaseException):
    """The run's time is up. The step in hand is abandoned, with no verdict on its candidate."""


@contextmanager
def plugin_code(doing: str, seconds: float | None = None) -> Iterator[None]:
    """Turn whatever the block raises, or its taking over `seconds`, into an `AutotuneError`."""
    try:
        with _alarm(seconds):
            yield
    except AutotuneError:
        raise
    except (Exception, SystemExit, PluginTimeout) as error:
        raise AutotuneError(f"{doing} failed: {blame(error)}") from error


@contextmanager
def reference_code(timeout: float, cutoff: float = math.inf) -> Iterator[None]:
    """`plugin_code` for a reference, which may take far longer than the `timeout` of a kernel."""
    seconds_left = max(cutoff - time.monotonic(), 1e-3)
    try:
        with plugin_code("the reference", min(_REFERENCE_TIMEOUTS * timeout, seconds_left)):
            yield
    except AutotuneError:
        if time.monotonic() < cutoff:
            raise
        raise OutOfTime from None


@contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    # Only the main thread gets signals, and a program that has set an alarm keeps its own.
    in_main = threading.current_thread() is threading.main_thread()
    if not seconds or not in_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def interrupt(*_: object) -> None:
        raise PluginTimeout(f"still running after {seconds:g} s")

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, threading.TIMEOUT_MAX / 100))
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
