"""Counts the problems that a program calls, and keeps them in a catalogue."""

import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from autotune.contract import AutotuneError, Op

_FREE_SECONDS = 1.0
_SHARE_OF_TIME = 0.1


class Recorder:
    """Saves each new problem at once, as the program may be killed, and the counts at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.restart()

    def restart(self) -> None:
        self._lock = threading.RLock()
        self._counts: Counter[tuple[Op[Any], object]] = Counter()
        self._saved: set[tuple[Op[Any], object]] = set()
        self._at_exit: Any = None
        self._started, self._saving = time.monotonic(), 0.0

    def count(self, op: Op[Any], problem: object) -> None:
        with self._lock:
            self._counts[op, problem] += 1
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
            self._saved.update(self._counts)
            add_calls(self.path, self._counts)
            self._counts.clear()
            self._saving += time.monotonic() - start

    def _has_time(self) -> bool:
        return self._saving < _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._started)

    def _save_or_warn(self) -> None:
        """Recording must not stop the program, and the counts are kept for the next try."""
        try:
            if self._counts:
                self.save()
        except AutotuneError as error:
            warnings.warn(str(error), stacklevel=1)


recorders: dict[Path, Recorder] = {}


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add the problems that this process calls inside the block to the catalogue at `path`."""
    recorder = Recorder(Path(path).expanduser().resolve())
    recorder.save()  # a bad path fails here, before the program has run
    if recorders.setdefault(recorder.path, recorder) is not recorder:
        yield  # it is being recorded already
        return
    try:
        yield
    finally:
        del recorders[recorder.path]
        recorder.save()


def _leave_counts_to_parent() -> None:
    for recorder in recorders.values():
        recorder.restart()


os.register_at_fork(after_in_child=_leave_counts_to_parent)

if _named := os.environ.get("AUTOTUNE_RECORD"):
    _path = Path(_named).expanduser().resolve()
    recorders[_path] = Recorder(_path)
