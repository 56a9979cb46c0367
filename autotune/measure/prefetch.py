"""Computes the references of the next problems while the GPU works on this one."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.measure.fixture import Fixture, make_fixture
from autotune.runtime.background import in_background
from autotune.runtime.plugin_errors import plugin_code, reference_code

LOOK_AHEAD = 4
_LOOK_AHEAD_BYTES = 2**30


class FixturePrefetcher:
    def __init__(self, device: Device, seed: int, timeout: float) -> None:
        self._make, self._timeout = partial(make_fixture, seed=seed, device=device), timeout
        self._ahead = LOOK_AHEAD if device.is_gpu else 0  # On the CPU it would skew timings.
        self._started: dict[Case, Future[Fixture]] = {}

    def take(self, case: Case, cutoff: float) -> Fixture:
        started = self._started.pop(case, None)
        with reference_code(self._timeout, cutoff):
            return started.result() if started else self._make(case.op, case.problem)

    def prefetch(self, cases: Sequence[Case]) -> None:
        """Start on the first of the `cases` to come, and forget any others."""
        soon = cases[: self._ahead]
        self._started = {case: job for case, job in self._started.items() if case in soon}
        for case in soon:
            if case not in self._started and self._is_small(case):
                self._started[case] = in_background(partial(self._make, case.op, case.problem))

    def _is_small(self, case: Case) -> bool:
        with contextlib.suppress(AutotuneError), plugin_code("sizing", self._timeout):
            signature = case.op.tensors(case.problem)
            return signature.bytes_read + signature.bytes_written < _LOOK_AHEAD_BYTES
        return False
