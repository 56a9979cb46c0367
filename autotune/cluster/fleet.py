"""Machines that run errands, and the simplest fleet of them: this machine alone."""

import math
import tempfile
import threading
import uuid
from pathlib import Path
from typing import Any, Protocol

from autotune.cluster.errands import Errands
from autotune.contract import AutotuneError
from autotune.runtime.worker import Worker


class MachineLost(AutotuneError):
    """A machine stopped answering."""


class Fleet(Protocol):
    name: str
    is_local: bool
    """Whether its machines use the caller's own cache."""
    patience: float
    """How many seconds to wait for a machine to join, when there is none to work on."""

    def machines(self) -> dict[str, str]:
        """The address of each that is there now, and what to call it."""

    def call(self, address: str, errand: str, *args: object) -> Any:
        """Run a method of `Errands` there, and wait. Several threads do this at once."""

    def close(self) -> None:
        """Stop the errands that are still running."""


class LocalFleet:
    name = "this machine"
    is_local = True
    patience = 0.0

    def __init__(self) -> None:
        self._run = uuid.uuid4().hex

    def machines(self) -> dict[str, str]:
        return {"local": self.name}

    def call(self, address: str, errand: str, *args: object) -> Any:
        return run_errand(self._run, errand, *args)

    def close(self) -> None:
        cancel_errands(self._run)


# A GPU that hangs on being opened must not hold up the run. Tuning's steps have their own limits.
_SECONDS = {"introduce": 300.0, "tune": math.inf}

_lock = threading.Lock()
_running: dict[Worker, str] = {}
_cancelled: set[str] = set()


def run_errand(run: str, errand: str, *args: object) -> Any:
    """Run one in a process of its own. `run` names the caller, for `cancel_errands`."""
    with (
        tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as scratch,
        Worker(Errands, Path(scratch)) as worker,
    ):
        with _lock:
            _running[worker] = run
            if run in _cancelled:
                worker.cancel()
        try:
            return worker.call(errand, *args, timeout=_SECONDS[errand])
        finally:
            with _lock:
                del _running[worker]


def cancel_errands(run: str) -> None:
    with _lock:
        _cancelled.add(run)
        for worker, owner in _running.items():
            if owner == run:
                worker.cancel()
