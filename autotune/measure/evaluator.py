"""The parent's side of tuning on one device: it compiles candidates, and has a worker try them."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Self

from autotune.backends.protocol import Backend
from autotune.contract import (
    AutotuneError,
    CompileError,
    Config,
    Plan,
    Signature,
    UsageError,
)
from autotune.measure.checker import OTHER_POISONS, WrongResult
from autotune.measure.device_worker import Compiled, DeviceWorker
from autotune.measure.fixture import Fixture
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.gpu_lock import gpu_lock
from autotune.runtime.worker import Worker, WorkerTimeout
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Peaks

_COPIES = 4  # pristine or expected, checked, timed, and room for a workspace


def outcome_of(error: AutotuneError) -> Outcome:
    """What became of a candidate whose run in a worker ended with `error`."""
    if isinstance(error, WrongResult):
        return Outcome.WRONG
    return Outcome.TIMED_OUT if isinstance(error, WorkerTimeout) else Outcome.CRASHED


class Evaluator:
    """Compiles, checks and times candidates, allowing each step `timeout` seconds."""

    def __init__(self, backend: Backend, timeout: float, jobs: int = 1) -> None:
        if not timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout}")
        self.backend = backend
        self.compilers = CompilePool(backend.compiler, timeout, jobs)
        self.timeout = timeout
        self._worker = Worker(DeviceWorker, backend.name)
        self._fixture: Fixture | None = None
        self._loaded = False
        self._same_bits = False
        self._digest: int | None = None

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Start the worker while the block runs. If that fails, its first call will say why."""
        with ThreadPoolExecutor(1) as background:
            background.submit(self._worker.start)
            yield

    def measure_peaks(self) -> Peaks:
        peaks: Peaks = self._call("peaks")
        return peaks

    def require_room(self, signature: Signature) -> None:
        """Drop the last problem, and fail if this one cannot fit."""
        self._make_room(_COPIES * (signature.bytes_read + signature.bytes_written))

    def end(self) -> None:
        """Drop the problem, and give its memory back to the device."""
        self._make_room(0)

    def begin(self, fixture: Fixture, same_bits: bool) -> None:
        """Make `fixture` the problem that candidates are tried on."""
        self._fixture, self._loaded = fixture, False
        self._same_bits, self._digest = same_bits, None

    def prepare(self, *plans: Plan) -> None:
        """Start compiling plans that will be tried soon, in place of earlier guesses."""
        self.compilers.clear_queue()
        for plan in plans:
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
        timings: list[Timing] = self._call("race", entrants, timeout=self.timeout * len(entrants))
        return timings

    def second_look(self, config: Config, plan: Plan) -> Trial | None:
        """The failure, if any, of a plan that passed, under checks too slow for every candidate."""
        self._load()
        timeout = self.timeout * len(OTHER_POISONS)
        try:
            self._call("check_again", self._compiled(plan), timeout=timeout)
        except AutotuneError as error:
            return self._failure(config, error)
        return None

    def _try(self, config: Config, plan: Plan, slow_us: float) -> Trial:
        try:
            compiled = self._compiled(plan)
        except CompileError as error:
            return Trial(config, Outcome.NOT_COMPILED, reason=str(error))
        self._load()
        try:
            checked, timing = self._call("measure", compiled, slow_us, timeout=self.timeout)
        except AutotuneError as error:
            return self._failure(config, error)
        if self._digest is None:
            self._digest = checked.digest
        if self._same_bits and checked.digest != self._digest:
            return Trial(config, Outcome.WRONG, reason="its bits differ from the first config's")
        return Trial(config, Outcome.PASSED, timing, checked.error)

    def _failure(self, config: Config, error: AutotuneError) -> Trial:
        self._loaded = False  # a stray write may have gone anywhere, the reference included
        return Trial(config, outcome_of(error), reason=str(error))

    def _compiled(self, plan: Plan) -> Compiled:
        return Compiled(plan, [self.compilers.submit(kernel).result() for kernel in plan.kernels])

    def _make_room(self, nbytes: int) -> None:
        self._fixture, self._loaded = None, False
        self._call("require_room", nbytes)

    def _load(self) -> None:
        if not (self._loaded and self._worker.running):
            self._worker.call("receive", self._fixture)  # slow, and the device has no part in it
            self._call("load")
            self._loaded = True

    def _call(self, method: str, *args: object, **limit: float) -> Any:
        return call_in_turn(self.backend, self._worker, method, *args, **limit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.stop()
        self.compilers.__exit__()


def call_in_turn(
    backend: Backend, worker: Worker, method: str, *args: object, **limit: float
) -> Any:
    """Call a worker that uses the device, during this job's turn on it."""
    worker.start()  # its imports take seconds, which other jobs need not wait for
    with gpu_lock(backend):
        try:
            return worker.call(method, *args, **limit)
        except AutotuneError as error:
            if not isinstance(error, WrongResult):
                worker.stop()  # after a fault, a CUDA context is of no more use
            raise
