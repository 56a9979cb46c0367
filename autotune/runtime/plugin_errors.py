"""Runs a plugin's Python so that its mistakes fail one problem, and not the run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from autotune.contract import AutotuneError
from autotune.contract.blame import blame

_PATIENCE = 10


class PluginTimeout(BaseException):
    """Not an `Exception`, so that the loop being interrupted does not swallow it."""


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


def reference_code(timeout: float) -> AbstractContextManager[None]:
    """`plugin_code` for a reference, which may take far longer than the `timeout` of a kernel."""
    return plugin_code("the reference", _PATIENCE * timeout)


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
