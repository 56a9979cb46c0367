"""The worker's side of tuning: it holds one problem on the device, and tries candidates on it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.backends import open_backend
from autotune.backends.binaries import Binary
from autotune.backends.program import Program
from autotune.contract import Plan
from autotune.measure.buffers import RotatingBuffers, require_room
from autotune.measure.checker import OTHER_POISONS, Checked, Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import Fixture
from autotune.measure.peaks import measure_peaks
from autotune.measure.timing import interleave, knockout
from autotune.search.trial import Timing
from autotune.store import Peaks

_FIRST_SAMPLES = 2
_MORE_SAMPLES = 4
_LAUNCH_US = 100.0  # at most, for a graph of one call
_SCREENING_US = 500.0  # these replays only rank candidates; stored times come from a race
_SECONDS_A_CANDIDATE = 0.1


@dataclass(frozen=True)
class Compiled:
    plan: Plan
    binaries: Sequence[Binary]


class DeviceWorker:
    def __init__(self, device: str) -> None:
        self._backend = open_backend(device)

    @cached_property
    def _comparer(self) -> Comparer:
        """Made on first use, so that starting a worker disturbs no other job's timing."""
        return Comparer(self._backend)

    def peaks(self) -> Peaks:
        return measure_peaks(self._backend)

    def unload(self) -> None:
        for part in ("_checker", "_rotation"):
            vars(self).pop(part, None)

    def require_room(self, nbytes: int) -> None:
        self.unload()
        require_room(self._backend, nbytes)

    def receive(self, fixture: Fixture) -> None:
        self._fixture, self._signature = fixture, fixture.signature
        self._check_twice = any(e.resembles_poison for e in fixture.expected.values())

    def load(self) -> None:
        """Move the fixture that was last received to the device."""
        self.unload()
        fixture = vars(self).pop("_fixture")
        self._checker = Checker(self._backend, self._comparer, fixture)
        self._rotation = RotatingBuffers(self._backend, fixture.signature, self._checker.inputs)

    def measure(self, candidate: Compiled, slow_us: float) -> tuple[Checked, Timing]:
        """Check a candidate and only then time it, briefly if it takes longer than `slow_us`."""
        program = self._program(candidate)
        checked = self._checker.check(program, candidate.plan)
        if self._check_twice:
            self._checker.check(program, candidate.plan, OTHER_POISONS[0])
        start = time.perf_counter()
        rough_us = self._rotation.rough_us(program, candidate.plan, 1)
        if rough_us > 3 * slow_us + _LAUNCH_US:
            return checked, Timing.of([rough_us])
        timer = self._rotation.timer(program, candidate.plan, rough_us, _SCREENING_US)
        samples = timer(_FIRST_SAMPLES if self._backend.device.is_gpu else 1)
        if min(samples) < slow_us and time.perf_counter() - start < _SECONDS_A_CANDIDATE:
            samples += timer(_MORE_SAMPLES)
        return checked, Timing.of(samples)

    def check_again(self, candidate: Compiled) -> None:
        self._checker.check_again(self._program(candidate), candidate.plan)

    def race(self, candidates: Sequence[tuple[Compiled, float]]) -> list[Timing]:
        """Time checked candidates side by side. Each comes with its rough time."""
        timers = [self._rotation.timer(self._program(c), c.plan, us) for c, us in candidates]
        return knockout(timers) if self._backend.device.is_gpu else interleave(timers, 2, 1)

    def _program(self, candidate: Compiled) -> Program:
        return Program(self._backend, candidate.plan, self._signature, candidate.binaries)
