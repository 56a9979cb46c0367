"""Several jobs on one device, each in a process: while one has its turn, the others compile."""

import math
import warnings
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Self

from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.registry import load_registry
from autotune.runtime.worker import Worker, WorkerLost
from autotune.store import Peaks
from autotune.tuning.job import Job, Order, TuneResult
from autotune.tuning.schedule import Schedule
from autotune.tuning.settings import Settings


class _Hand:
    """A job in a child process. An op cannot be pickled, so it loads the plugins for itself."""

    def __init__(self, device: str, settings: Settings, jobs: int) -> None:
        self._ops = load_registry().ops
        self._job = Job(open_backend(device), settings, jobs)

    def measure_peaks(self) -> Peaks:
        return self._job.measure_peaks()

    def tune(self, order: Order, deadline: float) -> tuple[dict[str, Any], list[str]]:
        """What became of the case, and the warnings."""
        with warnings.catch_warnings(record=True) as caught:
            tuned = self._job.tune(order.case(self._ops), deadline)
        return tuned.without_case(), [str(warning.message) for warning in caught]


class Crew:
    def __init__(self, backend: Backend, settings: Settings, jobs: int) -> None:
        self._hands = [Worker(_Hand, backend.name, settings, jobs) for _ in range(jobs)]
        self._threads = ThreadPoolExecutor(jobs)

    def measure_peaks(self) -> Peaks:
        list(self._threads.map(Worker.start, self._hands))
        peaks: Peaks = self._hands[0].call("measure_peaks")
        return peaks

    def tune_all(self, schedule: Schedule) -> Iterator[TuneResult]:
        running: dict[Future[TuneResult], tuple[Worker, float]] = {}

        def occupy(hand: Worker) -> None:
            if task := schedule.take():
                case, deadline = task
                running[self._threads.submit(_tune, hand, case, deadline)] = hand, deadline

        for hand in self._hands:
            occupy(hand)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                hand, deadline = running.pop(future)
                schedule.finished(deadline)
                yield future.result()
                occupy(hand)  # after the winner is stored, so that the next search can borrow it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for hand in self._hands:
            hand.cancel()
        self._threads.shutdown()
        for hand in self._hands:
            hand.stop()


def _tune(hand: Worker, case: Case, deadline: float) -> TuneResult:
    try:
        outcome, notices = hand.call("tune", Order.of(case), deadline, timeout=math.inf)
    except WorkerLost as error:
        return TuneResult(case, failure=f"its job died: {error}")
    for notice in notices:
        warnings.warn(notice, stacklevel=1)
    return TuneResult(case, **outcome)
