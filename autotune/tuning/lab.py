"""The parent's side of tuning on one device: it compiles candidates, and has a worker try them."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import Any, Self

import filelock

from autotune.backends.protocol import Backend
from autotune.contract import (
    AutotuneError,
    CompileError,
    Config,
    DeviceError,
    Plan,
    Signature,
    UsageError,
)
from autotune.store import Peaks
from autotune.tuning.checker import WrongResult
from autotune.tuning.compile_pool import CompilePool
from autotune.tuning.fixture import Fixture
from autotune.tuning.timing import Timing
from autotune.tuning.trial import Outcome, Trial
from autotune.tuning.workbench import Compiled, Workbench
from autotune.tuning.worker import Worker, WorkerTimeout

_COPIES = 4  # pristine or expected, checked, timed, and room for a workspace
_POLL_SECONDS = 0.005
_LOCKS = "/tmp"  # not TMPDIR, which batch systems make different for each job


@contextlib.contextmanager
def turn_on(backend: Backend) -> Iterator[None]:
    """Make the machine's jobs take turns at timing on one GPU."""

    def lock(role: str) -> contextlib.AbstractContextManager[object]:
        path = Path(_LOCKS, f"autotune-{backend.serial}.{role}")
        return filelock.FileLock(path, mode=0o666).acquire(poll_interval=_POLL_SECONDS)

    with contextlib.ExitStack() as held:
        if backend.device.is_gpu:
            try:
                with lock("next"):  # or a job that has just had its turn would take the next too
                    held.enter_context(lock("turn"))
            except OSError as error:
                raise DeviceError(f"cannot take a turn on {backend.name}: {error}") from error
        yield


def call_in_turn(
    backend: Backend, worker: Worker, method: str, *args: object, **limit: float
) -> Any:
    """Call a worker that uses the device, during this job's turn on it."""
    worker.start()  # its imports take seconds, which other jobs need not wait for
    with turn_on(backend):
        try:
            return worker.call(method, *args, **limit)
        except AutotuneError as error:
            if not isinstance(error, WrongResult):
                worker.stop()  # after a fault, a CUDA context is of no more use
            raise


class Lab:
    """Compiles, checks and times candidates, allowing each step `timeout` seconds."""

    def __init__(self, backend: Backend, timeout: float) -> None:
        if not timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout}")
        self.backend = backend
        self.compilers = CompilePool(backend.compiler, timeout)
        self._timeout = timeout
        self._worker = Worker(Workbench, backend.name)
        self._fixture: Fixture | None = None
        self._loaded = False
        self._same_bits = False
        self._digest: int | None = None

    def measure_peaks(self) -> Peaks:
        peaks: Peaks = self._call("peaks")
        return peaks

    def require_room(self, signature: Signature) -> None:
        """Drop the last problem, and fail if this one cannot fit."""
        self._fixture, self._loaded = None, False
        self._call("require_room", _COPIES * (signature.bytes_read + signature.bytes_written))

    def begin(self, fixture: Fixture, same_bits: bool) -> None:
        """Make `fixture` the problem that candidates are tried on."""
        self._fixture, self._loaded = fixture, False
        self._same_bits, self._digest = same_bits, None

    def prepare(self, plan: Plan) -> None:
        """Start compiling a plan that will be tried soon."""
        for kernel in plan.kernels:
            self.compilers.submit(kernel)

    def try_all(self, plans: dict[Config, Plan], slow_us: float = math.inf) -> Iterator[Trial]:
        """Compile all at once; check and time one at a time."""
        futures = [self.compilers.submit(k) for plan in plans.values() for k in plan.kernels]
        if not self.backend.device.is_gpu:
            wait(futures)  # compilers would compete with the kernel being timed
        for config, plan in plans.items():
            yield self._try(config, plan, slow_us)

    def race(self, finalists: Sequence[tuple[Plan, float]]) -> list[Timing]:
        """Fresh, interleaved timings of plans that passed, each given with its rough time."""
        self._load()
        entrants = [(self._compiled(plan), time_us) for plan, time_us in finalists]
        timings: list[Timing] = self._call("race", entrants, timeout=self._timeout * len(entrants))
        return timings

    def _try(self, config: Config, plan: Plan, slow_us: float) -> Trial:
        try:
            compiled = self._compiled(plan)
        except CompileError as error:
            return Trial(config, Outcome.NOT_COMPILED, reason=str(error))
        self._load()
        try:
            checked, timing = self._call("measure", compiled, slow_us, timeout=self._timeout)
        except WrongResult as error:
            # A stray write may have gone anywhere, the reference included.
            self._loaded = False
            return Trial(config, Outcome.WRONG, reason=str(error))
        except AutotuneError as error:
            outcome = Outcome.TIMED_OUT if isinstance(error, WorkerTimeout) else Outcome.CRASHED
            return Trial(config, outcome, reason=str(error))
        if self._digest is None:
            self._digest = checked.digest
        if self._same_bits and checked.digest != self._digest:
            return Trial(config, Outcome.WRONG, reason="its bits differ from the first config's")
        return Trial(config, Outcome.PASSED, timing, checked.error)

    def _compiled(self, plan: Plan) -> Compiled:
        return Compiled(plan, [self.compilers.submit(kernel).result() for kernel in plan.kernels])

    def _load(self) -> None:
        if not (self._loaded and self._worker.running):
            self._call("load", self._fixture)
            self._loaded = True

    def _call(self, method: str, *args: object, **limit: float) -> Any:
        return call_in_turn(self.backend, self._worker, method, *args, **limit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.stop()
        self.compilers.__exit__()
