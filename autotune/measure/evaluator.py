"""Compiles, checks and times candidates. `run`, `check`, `bench` and `verify` all check with it.

Kernels run in a `DeviceWorker`, a child process that is replaced when one of them crashes or hangs.
"""

import contextlib
import dataclasses
import math
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self
from weakref import WeakKeyDictionary

from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.contract import (
    WIDEST_ALIGNMENT,
    AutotuneError,
    CompileError,
    Config,
    Plan,
    Rejected,
    ResourceError,
    Signature,
    UsageError,
)
from autotune.measure import energy
from autotune.measure.building import Building
from autotune.measure.candidate import Built, Raised
from autotune.measure.checker import Checked, Mismatch, Strictness, WrongResult, narrowest_alignment
from autotune.measure.device_worker import DeviceWorker, Examiner, backend_for
from autotune.measure.fixture import Baseline, Fixture, make_fixture
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.gpu_lock import gpu_lock
from autotune.runtime.plugin_errors import OutOfTime, plugin_code, reference_code
from autotune.runtime.worker import SETUP_SECONDS, Worker, WorkerTimeout
from autotune.search import Metric
from autotune.search.trial import CLEARLY_SLOWER, Outcome, Timing, Trial
from autotune.store import Peaks

_COPIES = 4  # The operands are held pristine or expected, checked, and timed, beside a workspace.
_RECHECK_TIMEOUTS = 10  # A full check makes five launches, and the sanitizers slow each down.


class Evaluator:
    """Allows each compile and each run `timeout` seconds, and shares the machine among `jobs`.

    What a candidate does wrong becomes its `Trial`. Trouble with the machine is no verdict on the
    candidate, and is raised as `ResourceError`.
    """

    def __init__(
        self,
        backend: Backend,
        timeout: float,
        jobs: int = 1,
        *,
        worker: Worker | None = None,
        compilers: CompilePool | None = None,
    ) -> None:
        if not timeout > 0:
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout}")
        self.backend, self.timeout = backend, timeout
        self.compilers = compilers or CompilePool(timeout, jobs)
        self.cutoff = math.inf
        """The time at which even the step in hand is abandoned, with `OutOfTime`."""
        self._building = {
            level: Building(
                self.compilers, backend_for(backend, level).compiler, self._seconds_left
            )
            for level in Strictness
        }
        self._worker = worker or Worker(DeviceWorker, backend.name)
        self._fixture: Fixture | None = None
        self._loaded = False
        self._first_bits: WeakKeyDictionary[Fixture, dict[object, tuple[int, Config]]]
        self._first_bits = WeakKeyDictionary()
        self._timed: dict[Hashable, Trial] = {}
        """The trials of the loaded problem that passed, by their candidates' identities."""

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Start the worker while the block runs. If that fails, its first call will say why."""
        with ThreadPoolExecutor(1) as background:
            background.submit(self._worker.start)
            yield

    def measure_peaks(self) -> Peaks:
        peaks: Peaks = self._call("measure_peaks")
        return peaks

    def unload(self, room_for: Signature | None = None) -> None:
        """Give the problem's memory back to the device, and fail if the next one cannot fit."""
        self._fixture, self._loaded = None, False
        tensors = (*room_for.inputs.values(), *room_for.outputs.values()) if room_for else ()
        nbytes = sum(tensor.span_bytes for tensor in tensors)
        self._call("require_room", _COPIES * nbytes)

    def load(self, fixture: Fixture) -> None:
        """Make `fixture` the problem that candidates are run on."""
        if fixture is not self._fixture:
            self._fixture, self._loaded, self._timed = fixture, False, {}
        if fixture.baseline and not fixture.expected:
            fixture.expect(self._outputs_of(fixture.baseline))
            self._loaded = False

    def compile_ahead(
        self, plans: Iterable[Plan], strictness: Strictness = Strictness.QUICK
    ) -> list[Future[Any]]:
        return self._building[strictness].start(plans)

    def evaluate(
        self, plans: Mapping[Config, Plan], slow_us: float = math.inf, *, in_order: bool = True
    ) -> Iterator[Trial]:
        """Compile all at once. Then give each the quick check and, if it passes, a rough time."""
        building = self._building[Strictness.QUICK]
        waiting = {config: building.start([plan]) for config, plan in plans.items()}
        if not self.backend.device.is_gpu:  # Compilers would compete with the kernel being timed.
            building.wait([job for jobs in waiting.values() for job in jobs])
        while waiting:
            config = next(iter(waiting)) if in_order else building.first_finished(waiting)
            del waiting[config]
            yield (trial := self._trial(config, plans[config], Strictness.QUICK, slow_us=slow_us))
            if trial.timing and not in_order:  # Such a batch may be the whole search.
                slow_us = min(slow_us, CLEARLY_SLOWER * trial.timing.time_us)

    def examine(self, plan: Plan, examiner: Examiner) -> Any:
        """What `examiner` finds, in the worker, of this candidate on the loaded fixture."""
        return self._call("examine", self._ready(plan), examiner, timeout=self.timeout)

    def check(self, config: Config, plan: Plan, alignment: int) -> Trial:
        """Give one plan the full check, on tensors aligned to just `alignment` bytes."""
        return self._trial(config, plan, Strictness.FULL, alignment)

    def check_quickly(self, config: Config, plan: Plan) -> Trial:
        """Give one plan the quick check, and no time."""
        return self._trial(config, plan, Strictness.QUICK)

    def recheck(self, case: Case, config: Config) -> Trial | None:
        """The failure, if any, of a config under all that `autotune check` asks on a sample."""
        plans = {}
        with plugin_code("planning", self.timeout):
            for alignment in (WIDEST_ALIGNMENT, narrowest_alignment(case.op.tensors(case.problem))):
                device = dataclasses.replace(self.backend.device, alignment=alignment)
                with contextlib.suppress(Rejected):  # Dispatch then takes another config.
                    plans[alignment] = case.op.plan(case.problem, device, config)
        self.compile_ahead(plans.values(), Strictness.FULL)
        for alignment, plan in plans.items():
            trial = self._trial(config, plan, Strictness.FULL, alignment, _RECHECK_TIMEOUTS)
            if trial.outcome is not Outcome.PASSED:
                if alignment < WIDEST_ALIGNMENT:
                    reason = f"on tensors aligned to just {alignment} bytes, {trial.reason}"
                    return dataclasses.replace(trial, reason=reason)
                return trial
        return None

    def verify(self, case: Case, config: Config, plan: Plan) -> Timing:
        """The rough time of a config that is checked as a winner is, or an error that says why."""
        with plugin_code("listing the tensors"):
            self.compile_ahead([plan])
            self.unload(room_for=case.op.tensors(case.problem))
        with reference_code(self.timeout):
            fixture = make_fixture(case.op, case.problem, 0, self.backend.device)
        self.load(fixture)
        [trial] = self.evaluate({config: plan})
        if trial.timing:
            trial = self.recheck(case, config) or trial
        if not trial.timing:
            raise AutotuneError(f"{trial.outcome}: {trial.reason}")
        return trial.timing

    def time_side_by_side(
        self, finalists: Sequence[tuple[Plan, float]], metric: Metric = Metric.TIME
    ) -> list[Timing]:
        """Fresh, interleaved timings of plans that passed, each given with its rough time."""
        built = [(self._ready(plan), us) for plan, us in finalists]
        distinct = {candidate.identity: (candidate, us) for candidate, us in built}
        timeout = (self.timeout + (metric is Metric.ENERGY) * 2 * energy.SECONDS) * len(distinct)
        timings = self._call("time_side_by_side", [*distinct.values()], metric, timeout=timeout)
        by_identity = dict(zip(distinct, timings, strict=True))
        return [by_identity[candidate.identity] for candidate, _ in built]

    def _trial(
        self,
        config: Config,
        plan: Plan,
        strictness: Strictness,
        alignment: int = WIDEST_ALIGNMENT,
        timeouts: int = 1,
        slow_us: float | None = None,
    ) -> Trial:
        """Check a plan. With `slow_us` it is timed too, and only briefly if it is that slow."""
        try:
            compiled = self._building[strictness].finished(plan)
        except CompileError as error:
            return failed_trial(config, error)
        twin = None if slow_us is None else self._timed.get(compiled.identity)
        if twin and twin.config != config:
            return dataclasses.replace(twin, config=config)
        resources = compiled.resources(self.backend.device)
        self._send_fixture()
        try:
            args, timeout = (compiled, strictness, alignment), timeouts * self.timeout
            if verifier := self._fixture and self._fixture.verifier:
                outputs = self._call("outputs", *args, timeout=timeout)
                with reference_code(self.timeout, self.cutoff):
                    if complaint := verifier.complaint(outputs):
                        raise WrongResult(complaint)
            checked, timing = self._call("check_and_time", *args, slow_us, timeout=timeout)
            self._require_same_bits(config, checked, strictness)
        except AutotuneError as error:
            return dataclasses.replace(failed_trial(config, error), resources=resources)
        trial = Trial(config, Outcome.PASSED, timing, checked.error, resources=resources)
        if timing:
            self._timed[compiled.identity] = trial
        return trial

    def _outputs_of(self, baseline: Baseline) -> Any:
        with plugin_code("planning the baseline", self.timeout):
            try:
                plan = baseline.plan(self.backend.device)
            except Rejected as rejection:
                raise AutotuneError(f"the baseline is rejected: {rejection}") from None
        self.compile_ahead([plan])
        self._send_fixture()
        try:
            args = self._ready(plan), Strictness.QUICK, WIDEST_ALIGNMENT
            return self._call("outputs", *args, timeout=self.timeout)
        except AutotuneError as error:
            outcome = failed_trial(baseline.config, error).outcome
            raise AutotuneError(
                f"the baseline failed; {baseline.config} {outcome}: {error}"
            ) from None

    def _require_same_bits(self, config: Config, checked: Checked, strictness: Strictness) -> None:
        """The first config to pass sets the bits that the others must give, if the op asks so."""
        if self._fixture and self._fixture.tolerance.same_bits:
            firsts = self._first_bits.setdefault(self._fixture, {})
            digest, first = firsts.setdefault(
                self._building[strictness].compiler, (checked.digest, config)
            )
            if checked.digest != digest:
                raise WrongResult(f"its bits differ from those of {first}")

    def _ready(self, plan: Plan) -> Built:
        built = self._building[Strictness.QUICK].finished(plan)
        self._send_fixture()
        return built

    def _send_fixture(self) -> None:
        if self._fixture and not (self._loaded and self._worker.running):
            # These steps are slow, and need no lock. The worker finds the binaries on disk.
            if self._fixture.reference:
                self._building[Strictness.QUICK].finished(self._fixture.reference)
            self._worker.call("receive", self._fixture.arrays_only)
            self._call("load")
            self._loaded = True

    def _call(self, method: str, *args: object, timeout: float = SETUP_SECONDS) -> Any:
        self._worker.start()  # Its imports take seconds, which other jobs need not wait for.
        with gpu_lock(self.backend):
            self._building[Strictness.QUICK].wait(self.compilers.on_device())
            try:
                return self._worker.call(method, *args, timeout=min(timeout, self._seconds_left()))
            except Raised:
                raise
            except AutotuneError as error:
                self._loaded = False  # A stray write may have reached the reference.
                if not isinstance(error, WrongResult):
                    self._worker.stop()  # After a fault, a CUDA context is of no more use.
                if isinstance(error, WorkerTimeout) and self._seconds_left() <= 0:
                    raise OutOfTime from None
                raise

    def _seconds_left(self) -> float:
        return self.cutoff - time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.stop()
        self.compilers.__exit__()


def failed_trial(config: Config, error: AutotuneError) -> Trial:
    """What became of a candidate that ended with `error`, which is raised if it is no verdict."""
    if isinstance(error, ResourceError):
        raise ResourceError(f"{config} could not be tried: {error}") from error
    outcomes = {
        WrongResult: Outcome.WRONG,
        Mismatch: Outcome.WRONG,
        CompileError: Outcome.NOT_COMPILED,
        WorkerTimeout: Outcome.TIMED_OUT,
    }
    return Trial(config, outcomes.get(type(error), Outcome.CRASHED), reason=str(error))
