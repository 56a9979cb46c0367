"""The processes that tune Triton kernels. They linger, since new keys come in bursts."""

import atexit
import contextlib
import math
import os
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from autotune.backends import open_backend
from autotune.measure.device_worker import DeviceWorker
from autotune.runtime.background import in_background
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.worker import Worker
from autotune.triton.launching import prepare
from autotune.tuning.settings import Settings

if TYPE_CHECKING:
    from autotune.measure.evaluator import Evaluator

_IDLE_SECONDS = 10.0
_MOST_COMPILERS = 14  # The device worker and this process are busy too, with their imports.

_lock = threading.RLock()
_held: dict[object, "_Workers"] = {}
os.register_at_fork(after_in_child=_held.clear)  # A forked child must not stop its parent's.


class _Workers:
    def __init__(self, device: str) -> None:
        self.worker = Worker(DeviceWorker, device, prepare)
        self.starting = in_background(self.worker.start)
        self.compilers = CompilePool(Settings.timeout, most=_MOST_COMPILERS)
        self.timer = threading.Timer(0, _close)
        self.linger()

    def linger(self) -> None:
        self.timer.cancel()
        self.timer = threading.Timer(_IDLE_SECONDS, self._expire)
        self.timer.daemon = True
        self.timer.start()

    def _expire(self) -> None:
        with _lock:
            if threading.current_thread() is self.timer:
                _close()


def start_early(device: str) -> None:
    """The device worker takes longest to be ready, so it starts before anything else is loaded."""
    with _lock:
        _workers(device)


@contextlib.contextmanager
def evaluator_for(device: str) -> Iterator["Evaluator"]:
    """One thread has it at a time."""
    from autotune.measure.evaluator import Evaluator

    with _lock:
        held = _workers(device)
        evaluator = Evaluator(
            open_backend(device), Settings.timeout, worker=held.worker, compilers=held.compilers
        )
        try:
            yield evaluator
            held.compilers.clear_queue()
            evaluator.cutoff = math.inf
            if held.worker.running:
                evaluator.unload()
        except BaseException:
            _close()
            raise
        held.linger()


def _workers(device: str) -> _Workers:
    # A worker has the environment that it was started in.
    key = device, tuple(os.environ.items()), tuple(sys.path)
    if key not in _held:
        _close()
        _held[key] = _Workers(device)
    return _held[key]


@atexit.register
def _close() -> None:
    for key in [*_held]:
        held = _held.pop(key)
        held.timer.cancel()
        held.worker.cancel()
        held.compilers.__exit__()
        held.worker.stop()
