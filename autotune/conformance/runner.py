"""Runs an op's spread of configs in a worker, and reports what fails and how to see it again."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from autotune.backends.protocol import Backend
from autotune.conformance.coverage import Coverage, Run, unused_values
from autotune.conformance.examiner import Examiner, strictest
from autotune.conformance.report import Failure, Report
from autotune.contract import (
    WIDEST_ALIGNMENT,
    AutotuneError,
    CompileError,
    Config,
    Device,
    Family,
    Op,
    Tolerance,
    UsageError,
)
from autotune.contract.names import match_name, unknown_name
from autotune.measure.checker import WrongResult
from autotune.measure.evaluator import call_in_turn, outcome_of
from autotune.measure.fixture import Fixture, make_fixture, tolerance_of
from autotune.measure.peaks import work_of
from autotune.runtime.compile_pool import CompilePool
from autotune.runtime.plugin_errors import plugin_code, reference_code
from autotune.runtime.worker import Worker
from autotune.search.trial import Outcome

TIMEOUT = 60.0
_PLANNING_TIMEOUTS = 10  # for all of an op's runs, which takes thousands of plans
_MOST_CRASHES = 4  # of one algorithm, since each costs a new worker
_CRASHES_COUNTED = {Outcome.CRASHED: 1, Outcome.TIMED_OUT: _MOST_CRASHES}


@dataclass(frozen=True)
class Filter:
    """Narrows a test. What is left as None is not narrowed."""

    op: str | None = None
    sample: int | None = None
    """Counted from 1."""
    config: str | None = None
    alignment: int | None = None


class ConformanceRunner:
    """Tests ops on one device, allowing each compile and each run `timeout` seconds."""

    def __init__(
        self, backend: Backend, seed: int, plugins: Sequence[Path], timeout: float = TIMEOUT
    ) -> None:
        self.backend, self.seed, self.plugins, self.timeout = backend, seed, plugins, timeout
        self.compilers = CompilePool(strictest(backend).compiler, timeout)
        self.compiled: set[str] = set()
        self._worker = Worker(Examiner, backend.name)

    def reports(self, families: Sequence[Family], focus: Filter) -> Iterator[Report]:
        ops = {op.name: (family.name, op) for family in families for op in family.ops}
        names = [match_name("op", focus.op, ops)] if focus.op else list(ops)
        if len(names) > 1 and (focus.sample or focus.config):
            raise UsageError(f"--sample and --config need --op, one of {', '.join(names)}")
        # All are planned first, so that the compilers are never idle.
        parts = [_OpExam(self, *ops[name], focus) for name in names]
        return (part.run() for part in parts)

    def examine(self, run: Run, fixture: Fixture, repeatable: bool) -> int:
        binaries = [self.compilers.submit(kernel).result() for kernel in run.plan.kernels]
        args = fixture, run.alignment, run.plan, binaries, repeatable
        digest: int = call_in_turn(
            self.backend, self._worker, "examine", *args, timeout=self.timeout
        )
        return digest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.stop()
        self.compilers.__exit__()


class _OpExam:
    """One op's part of the test. Making it chooses the runs, and starts compiling for them."""

    def __init__(self, exam: ConformanceRunner, family: str, op: Op[Any], focus: Filter) -> None:
        self._exam, self._op = exam, op
        self._report = Report(family, op.name)
        self._samples = dict(enumerate(op.samples, start=1))
        self._fixtures: dict[int, tuple[Fixture, Tolerance]] = {}
        self._digests: dict[int, tuple[int, Config]] = {}
        if not self._samples:
            self._fail("no samples", "give the op samples=[...], some small and awkward problems")
        elif focus.sample and focus.sample not in self._samples:
            raise UsageError(f"--sample {focus.sample}: {op.name} has {len(self._samples)}")
        config = _parse_config(op, focus.config) if focus.config else None
        defaults = self._prepare([focus.sample] if focus.sample else list(self._samples))
        self._runs: list[Run] = []
        try:
            with plugin_code("planning", _PLANNING_TIMEOUTS * exam.timeout):
                self._runs = self._choose(defaults, config, focus)
        except UsageError:
            raise
        except AutotuneError as error:
            self._fail("cannot be tried", str(error))
        kernels = {kernel.identity: kernel for run in self._runs for kernel in run.plan.kernels}
        self._report.kernels = len(kernels)
        for kernel in kernels.values():
            exam.compilers.submit(kernel)

    def run(self) -> Report:
        crashes: Counter[str] = Counter()
        skipped: Counter[str] = Counter()
        for run in self._runs:
            algorithm = run.config.algorithm
            if crashes[algorithm] >= _MOST_CRASHES:
                skipped[algorithm] += 1
                continue
            self._report.runs += 1
            try:
                self._try(run)
            except CompileError as error:
                self._fail(Outcome.NOT_COMPILED, str(error), run)
            except AutotuneError as error:
                self._fail(outcome := outcome_of(error), str(error), run)
                crashes[algorithm] += _CRASHES_COUNTED.get(outcome, 0)
        for algorithm, count in skipped.items():
            self._report.untested.append(f"{count} more runs of {algorithm}, after its failures")
        return self._report

    def _prepare(self, numbers: list[int]) -> dict[int, Config]:
        """Work out each sample's reference, and return the config that it gets untuned."""
        exam, op, defaults = self._exam, self._op, {}
        for number in numbers:
            problem = self._samples[number]
            try:
                with reference_code(exam.timeout):
                    fixture = make_fixture(op, problem, exam.seed)
                with plugin_code("planning", exam.timeout):
                    self._fixtures[number] = fixture, tolerance_of(op, problem)
                    work_of(op, problem)
                    _require_known_names(op, problem, exam.backend.device)
                    defaults[number] = op.default_config(problem, exam.backend.device)
            except AutotuneError as error:
                self._fail("cannot be tried", str(error), number)
        return defaults

    def _choose(
        self, defaults: dict[int, Config], config: Config | None, focus: Filter
    ) -> list[Run]:
        exam, samples = self._exam, {number: self._samples[number] for number in defaults}
        coverage = Coverage(self._op, samples, exam.backend.device, focus.alignment)
        # A default comes first, because other configs may have to match its bits.
        planned = (coverage.run(n, WIDEST_ALIGNMENT, default) for n, default in defaults.items())
        firsts = [run for run in planned if run]
        if config:
            runs = list(coverage.runs_of([config]))
            if samples and not (runs or coverage.raised):
                raise UsageError(f"--config {config}: its plan rejects the chosen samples")
            firsts = [run for run in firsts if self._fixtures[run.sample][1].same_bits]
            runs = list(dict.fromkeys(firsts + runs))
        else:
            runs = coverage.covering(firsts, exam.compiled, exam.seed)
            if runs and not (focus.sample or focus.alignment):
                self._report.untested += _untested(self._op, runs)
        for reason, run in coverage.raised.items():
            self._fail("plan raised", reason, run)
        return runs

    def _try(self, run: Run) -> None:
        fixture, tolerance = self._fixtures[run.sample]
        digest = self._exam.examine(run, fixture, tolerance.repeatable)
        first_digest, first = self._digests.setdefault(run.sample, (digest, run.config))
        if tolerance.same_bits and digest != first_digest:
            raise WrongResult(f"its bits differ from those of {first}")

    def _fail(self, outcome: str, reason: str, where: Run | int | None = None) -> None:
        exam = self._exam
        sample = where.sample if isinstance(where, Run) else where
        flags: list[object] = ["--op", self._op.name]
        flags += ["--sample", sample] if sample else []
        if isinstance(where, Run):
            flags += ["--config", where.config, "--alignment", where.alignment]
        flags += ["--device", exam.backend.name]
        flags += ["--seed", exam.seed] if exam.seed else []
        flags += ["--timeout", exam.timeout] if exam.timeout != TIMEOUT else []
        flags += [word for plugin in exam.plugins for word in ("--plugin", plugin)]
        command = shlex.join(["autotune", "check", self._report.family, *map(str, flags)])
        problem = repr(self._samples[sample]) if sample else ""
        self._report.failures.append(Failure(outcome, reason, command, problem))


def _untested(op: Op[Any], runs: list[Run]) -> list[str]:
    tried = {run.config.algorithm for run in runs}
    unused = [name for name in op.algorithms if name not in tried]
    unused += [f"{a} {name}={value}" for a, name, value in unused_values(op, runs) if a in tried]
    notes = [f"{', '.join(unused)}, which no sample accepts"] if unused else []
    if all(run.alignment == WIDEST_ALIGNMENT for run in runs):
        notes.append("unaligned pointers, which no config accepts")
    return notes


def _require_known_names(op: Op[Any], problem: object, device: Device) -> None:
    """Dispatch would pass over a misspelt default, as it does one that is rejected."""
    for config in op.default(problem, device) if op.default else ():
        if config.algorithm not in op.algorithms:
            raise unknown_name("algorithm", config.algorithm, op.algorithms)
        space = op.algorithms[config.algorithm].space
        for name in config.params.keys() - space.keys():
            raise unknown_name("parameter", name, space)


def _parse_config(op: Op[Any], text: str) -> Config:
    """The config that prints as `text`. Parameters left out take their first value."""
    typed, *settings = re.split(r"\s+(?=\w+=)", text.strip())
    algorithm = match_name("algorithm", typed, op.algorithms)
    space, params = op.algorithms[algorithm].space, {}
    for setting in settings:
        key, _, spelling = setting.partition("=")
        name = match_name("parameter", key, space)
        values = {str(value): value for value in space[name]}
        params[name] = values[match_name(f"{name} of", spelling, values)]
    return op.complete(Config(algorithm, **params))
