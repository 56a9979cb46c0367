"""Builds candidates in the compile pool, and waits for them no longer than the run may take."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, wait
from typing import Any

from autotune.backends.binaries import Compiler
from autotune.contract import Config, Plan
from autotune.measure.candidate import Built, CompiledPlan
from autotune.measure.routine import Routine
from autotune.runtime.compile_pool import CompilePool, Job, KernelJob
from autotune.runtime.plugin_errors import OutOfTime


class Building:
    def __init__(
        self, pool: CompilePool, compiler: Compiler, seconds_left: Callable[[], float]
    ) -> None:
        self.compiler, self._pool, self._seconds_left = compiler, pool, seconds_left

    def start(self, plans: Iterable[Plan]) -> list[Future[Any]]:
        return [self._pool.start(job) for plan in plans for job in self._jobs(plan)]

    def finished(self, plan: Plan) -> Built:
        self.wait(futures := self.start([plan]))
        results = [future.result() for future in futures]
        if isinstance(plan, Routine) and plan.builder:
            return plan.builder.built(results)
        return CompiledPlan(plan, results)

    def first_finished(self, waiting: Mapping[Config, Sequence[Future[Any]]]) -> Config:
        while True:
            unfinished = []
            for config, futures in waiting.items():
                if not (own := [future for future in futures if not future.done()]):
                    return config
                unfinished += own
            self.wait(unfinished, FIRST_COMPLETED)

    def wait(self, futures: Sequence[Future[Any]], until: str = ALL_COMPLETED) -> None:
        seconds = self._seconds_left()
        done, not_done = wait(futures, None if seconds == math.inf else seconds, until)
        if not_done and not (done and until == FIRST_COMPLETED):
            raise OutOfTime

    def _jobs(self, plan: Plan) -> Sequence[Job]:
        if isinstance(plan, Routine) and plan.builder:
            return plan.builder.jobs()
        return [KernelJob(self.compiler, kernel) for kernel in plan.kernels]
