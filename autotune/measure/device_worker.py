"""The evaluator's child process: it holds one problem on the device, and runs candidates on it."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from autotune.accuracy import HostArray
from autotune.backends import open_backend
from autotune.backends.cpu import CpuBackend
from autotune.backends.program import Program
from autotune.backends.protocol import Backend
from autotune.contract import Plan
from autotune.measure.buffers import RotatingBuffers, require_room
from autotune.measure.candidate import Built, Runner
from autotune.measure.checker import Checked, Checker, Strictness
from autotune.measure.compare import Comparer
from autotune.measure.energy import with_energy
from autotune.measure.fixture import Fixture
from autotune.measure.peaks import measure_peaks
from autotune.measure.timing import interleave, interleave_leaders
from autotune.search import Metric
from autotune.search.trial import Timing
from autotune.store import Peaks

Examiner = Callable[[Checker, Runner], Any]
"""Finds something out about a candidate, in the worker."""

_FIRST_SAMPLES = 2
_MORE_SAMPLES = 4
_GRAPH_LAUNCH_US = 30.0  # Launching a graph of one call takes no longer than this.
_SCREENING_US = 500.0  # Short replays only rank candidates. The finalists get longer ones.
_SECONDS_A_CANDIDATE = 0.1


def backend_for(backend: Backend, strictness: Strictness) -> Backend:
    """On the CPU, a full check builds and launches kernels with the sanitizers."""
    sanitize = strictness is Strictness.FULL and not backend.device.is_gpu
    return CpuBackend(sanitize=True) if sanitize else backend


class DeviceWorker:
    def __init__(self, device: str, prepare: Callable[[Backend], None] | None = None) -> None:
        self._backend = open_backend(device)
        if prepare:
            prepare(self._backend)

    @cached_property
    def _comparer(self) -> Comparer:
        """It is made on first use, so that starting a worker disturbs no other job's timing."""
        return Comparer(self._backend)

    @cached_property
    def _buffers(self) -> RotatingBuffers:
        return RotatingBuffers(self._backend, self._signature, self._checker.inputs, self._warm)

    def measure_peaks(self) -> Peaks:
        return measure_peaks(self._backend)

    def require_room(self, nbytes: int) -> None:
        self._unload()
        require_room(self._backend, nbytes)

    def receive(self, fixture: Fixture) -> None:
        self._fixture, self._signature, self._warm = fixture, fixture.signature, fixture.warm

    def load(self) -> None:
        """Move the fixture that was last received to the device."""
        self._unload()
        self._checker = Checker(self._backend, self._comparer, vars(self).pop("_fixture"))

    def check_and_time(
        self, candidate: Built, strictness: Strictness, alignment: int, slow_us: float | None
    ) -> tuple[Checked, Timing | None]:
        """Check a candidate, and only then time it. Without `slow_us` it is not timed."""
        runner, plan = self._runner(candidate, strictness), candidate.plan
        self._checker.align(alignment)
        checked = self._checker.check(runner, plan, strictness)
        if slow_us is None:
            return checked, None
        timed = runner if isinstance(runner, Program) else self._timed(candidate)
        return checked, self._screen(timed, plan, slow_us)

    def examine(self, candidate: Built, examiner: Examiner) -> Any:
        return examiner(self._checker, self._runner(candidate))

    def outputs(
        self, candidate: Built, strictness: Strictness, alignment: int
    ) -> dict[str, HostArray]:
        self._checker.align(alignment)
        return self._checker.outputs(self._runner(candidate, strictness), candidate.plan)

    def time_side_by_side(
        self, candidates: Sequence[tuple[Built, float]], metric: Metric
    ) -> list[Timing]:
        """Time candidates that have passed. Each comes with its rough time."""
        timers = [self._buffers.timer(self._timed(c), c.plan, us) for c, us in candidates]
        is_gpu = self._backend.device.is_gpu
        timings = interleave_leaders(timers) if is_gpu else interleave(timers, 2, 1)
        if metric is Metric.TIME:
            return timings
        pairs = zip(timings, timers, strict=True)
        return [with_energy(timing, timer, self._backend.joules_used) for timing, timer in pairs]

    def _screen(self, program: Runner, plan: Plan, slow_us: float) -> Timing:
        """A rough time, from fewer samples if the candidate takes longer than `slow_us`."""
        buffers, start = self._buffers, time.perf_counter()
        rough_us = buffers.rough_us(program, plan, 1)
        if rough_us > 1.2 * slow_us + _GRAPH_LAUNCH_US:
            return Timing.of([rough_us])
        timer = buffers.timer(program, plan, rough_us, _SCREENING_US)
        samples = timer(_FIRST_SAMPLES if self._backend.device.is_gpu else 1)
        if min(samples) < slow_us and time.perf_counter() - start < _SECONDS_A_CANDIDATE:
            samples += timer(_MORE_SAMPLES)
        return Timing.of(samples)

    def _runner(self, candidate: Built, strictness: Strictness = Strictness.QUICK) -> Runner:
        return candidate.bind(backend_for(self._backend, strictness), self._signature)

    def _timed(self, candidate: Built) -> Runner:
        return candidate.bind(self._backend, self._signature, timed=True)

    def _unload(self) -> None:
        for part in ("_checker", "_buffers"):
            vars(self).pop(part, None)
