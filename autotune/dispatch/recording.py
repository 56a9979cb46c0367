"""Counts the problems that a program calls, and keeps them in a catalogue."""

import os
import threading
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from autotune.contract import AutotuneError, Op
from autotune.paths import user_path

_FREE_SECONDS = 1.0
_SHARE_OF_TIME = 0.1

_layer: ContextVar[str] = ContextVar("layer", default="")


class Recorder:
    """Saves each new problem at once, as the program may be killed, and the counts at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.users = 0
        """The open `record` blocks, and the environment variable."""
        self.restart()

    def restart(self) -> None:
        self._lock = threading.RLock()
        self.counts: Counter[tuple[Op[Any], object]] = Counter()
        self._layers: dict[tuple[Op[Any], object], dict[str, None]] = defaultdict(dict)
        """The names under which each problem was called, in order."""
        self._saved: set[tuple[Op[Any], object]] = set()
        self._at_exit: Any = None
        self._started, self._saving = time.monotonic(), 0.0

    def count(self, op: Op[Any], problem: object) -> None:
        with self._lock:
            self.counts[op, problem] += 1
            if layer := _layer.get():
                self._layers[op, problem][layer] = None
            if not (self._at_exit and self._at_exit.still_active()):
                from multiprocessing.util import Finalize

                # Unlike atexit, this also runs in the children of multiprocessing.
                self._at_exit = Finalize(None, self._save_or_warn, exitpriority=0)
            if (op, problem) not in self._saved and self._has_time():
                self._save_or_warn()

    def save(self) -> None:
        from autotune.dispatch.workload import add_calls  # slow to import

        with self._lock:
            start = time.monotonic()
            self._saved.update(self.counts)
            add_calls(self.path, self.counts, self._layers)
            self.counts.clear()
            self._saving += time.monotonic() - start

    def _has_time(self) -> bool:
        return self._saving < _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._started)

    def _save_or_warn(self) -> None:
        """Recording must not stop the program, and the counts are kept for the next try."""
        try:
            if self.counts:
                self.save()
        except AutotuneError as error:
            warnings.warn(str(error), stacklevel=1)


recorders: dict[Path, Recorder] = {}
_users_lock = threading.Lock()


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add the problems that this process calls inside the block to the catalogue at `path`."""
    recorder = _join(path)
    try:
        recorder.save()  # a bad path fails here, before the program has run
        yield
    finally:
        _leave(recorder)


@contextmanager
def named_layer(name: str) -> Iterator[None]:
    """Have recordings note that this thread's calls inside the block are a network's layer."""
    token = _layer.set(name)
    try:
        yield
    finally:
        _layer.reset(token)


def _join(path: str | os.PathLike[str]) -> Recorder:
    """Blocks on one file share a recorder, and in several threads they end in any order."""
    path = user_path(path).resolve()
    with _users_lock:
        recorder = recorders.setdefault(path, Recorder(path))
        recorder.users += 1
    return recorder


def _leave(recorder: Recorder) -> None:
    with _users_lock:
        recorder.users -= 1
        if not recorder.users:
            del recorders[recorder.path]
    if recorder.counts:
        recorder.save()


def _leave_counts_to_parent() -> None:
    for recorder in recorders.values():
        recorder.restart()


os.register_at_fork(after_in_child=_leave_counts_to_parent)
os.register_at_fork(
    before=_users_lock.acquire,
    after_in_parent=_users_lock.release,
    after_in_child=_users_lock.release,
)

if _named := os.environ.get("AUTOTUNE_RECORD"):
    _join(_named)
