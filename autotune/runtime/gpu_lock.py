"""Gives one job at a time the use of a GPU, so that none disturbs another's timing."""

import contextlib
import fcntl
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from autotune.backends.protocol import Backend
from autotune.contract import ResourceError

_LOCKS = "/tmp"  # Batch systems give each job its own TMPDIR, so that would not be shared.
_QUIET_SECONDS = 10.0
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@contextlib.contextmanager
def gpu_lock(backend: Backend) -> Iterator[None]:
    """Wait until no other job of any user is using the GPU, and keep them off it."""
    with contextlib.ExitStack() as held:
        if backend.device.is_gpu:
            try:
                # Without this queue, the job that has just let go would take the lock again.
                with _locked(backend, "next"):
                    held.enter_context(_locked(backend, "turn"))
            except OSError as error:
                raise ResourceError(f"cannot lock {backend.name}: {error}") from error
        yield


@contextlib.contextmanager
def _locked(backend: Backend, role: str) -> Iterator[None]:
    """filelock will not do here: it refuses a file that belongs to another user."""
    descriptor = _open(Path(_LOCKS, f"autotune-{backend.serial}.{role}"))
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _wait(descriptor, f"waiting for another autotune job to release {backend.name}")
        yield
    finally:
        os.close(descriptor)


def _wait(descriptor: int, notice: str) -> None:
    timer = threading.Timer(_QUIET_SECONDS, warnings.warn, [notice])
    timer.start()
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    finally:
        timer.cancel()


def _open(path: Path) -> int:
    # In /tmp, Linux refuses a plain O_CREAT on another user's file, even one that is readable.
    try:
        descriptor = os.open(path, _FLAGS | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, _FLAGS)
    os.fchmod(descriptor, 0o666)
    return descriptor
