"""Works out problems' references, some of them ahead of need."""

import contextlib
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Device
from autotune.measure.fixture import Fixture, make_fixture
from autotune.runtime.plugin_errors import plugin_code, reference_code

_LOOK_AHEAD = 4
_LOOK_AHEAD_BYTES = 2**30


class Fixtures:
    """Makes the cases' fixtures, a few of them before they are needed."""

    def __init__(self, device: Device, seed: int, timeout: float) -> None:
        self._seed, self._timeout = seed, timeout
        self._ahead = _LOOK_AHEAD if device.is_gpu else 0  # on the CPU it would skew the timings
        self._started: dict[Case, Future[Fixture]] = {}

    def take(self, case: Case) -> Fixture:
        started = self._started.pop(case, None)
        with reference_code(self._timeout):
            return started.result() if started else make_fixture(case.op, case.problem, self._seed)

    def expect(self, cases: Sequence[Case]) -> None:
        """Start on the first of the `cases` to come, and forget any others."""
        soon = cases[: self._ahead]
        self._started = {case: job for case, job in self._started.items() if case in soon}
        for case in soon:
            if case not in self._started and self._is_small(case):
                future = self._started[case] = Future()
                # A daemon, so that Ctrl-C does not wait for a slow reference.
                threading.Thread(target=self._make, args=(case, future), daemon=True).start()

    def _is_small(self, case: Case) -> bool:
        with contextlib.suppress(AutotuneError), plugin_code("sizing", self._timeout):
            signature = case.op.tensors(case.problem)
            return signature.bytes_read + signature.bytes_written < _LOOK_AHEAD_BYTES
        return False

    def _make(self, case: Case, future: Future[Fixture]) -> None:
        try:
            future.set_result(make_fixture(case.op, case.problem, self._seed))
        except BaseException as error:
            future.set_exception(error)
