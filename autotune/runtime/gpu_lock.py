"""Makes a machine's jobs take turns on a GPU, so that none disturbs another's timing."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from autotune.backends.protocol import Backend
from autotune.contract import DeviceError

_LOCKS = "/tmp"  # not TMPDIR, which batch systems make different for each job
_POLL_SECONDS = {"next": 0.004, "turn": 0.0005}  # the GPU is idle while the next in line sleeps
_QUIET_SECONDS = 10.0


@contextlib.contextmanager
def gpu_lock(backend: Backend) -> Iterator[None]:
    """Wait until no other job is using the GPU, and keep them off it."""
    with contextlib.ExitStack() as held:
        if backend.device.is_gpu:
            try:
                # Without a queue, a job that has just had its turn would take the next too.
                with _acquire(backend, "next"):
                    held.enter_context(_acquire(backend, "turn"))
            except OSError as error:
                raise DeviceError(f"cannot take a turn on {backend.name}: {error}") from error
        yield


def _acquire(backend: Backend, role: str) -> contextlib.AbstractContextManager[object]:
    lock = filelock.FileLock(Path(_LOCKS, f"autotune-{backend.serial}.{role}"), mode=0o666)
    try:
        return lock.acquire(_QUIET_SECONDS, _POLL_SECONDS[role])
    except filelock.Timeout:
        warnings.warn(f"waiting for another autotune job's turn on {backend.name}", stacklevel=1)
    return lock.acquire(poll_interval=_POLL_SECONDS[role])
