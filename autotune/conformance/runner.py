"""Checks a selection of each op's configs, and reports what fails and how to see it again."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from autotune.backends.protocol import Backend
from autotune.conformance.coverage import Coverage, Run, unused_values
from autotune.conformance.report import Failure, Report
from autotune.contract import (
    WIDEST_ALIGNMENT,
    AutotuneError,
    Config,
    Device,
    Family,
    Op,
    Plan,
    UsageError,
)
from autotune.contract.names import match_name, unknown_name
from autotune.measure.checker import Strictness
from autotune.measure.device_reference import reference_plan
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import Fixture, make_fixture
from autotune.measure.peaks import reads_of, rereads_of, work_of
from autotune.runtime.plugin_errors import plugin_code, reference_code
from autotune.search.trial import Outcome

TIMEOUT = 60.0
_PLANNING_TIMEOUTS = 10  # Choosing an op's runs takes thousands of plans.
_MOST_CRASHES = 4  # An algorithm is given up after these, since each costs a new worker.
_CRASHES_COUNTED = {Outcome.CRASHED: 1, Outcome.TIMED_OUT: _MOST_CRASHES}


@dataclass(frozen=True)
class Filter:
    """Narrows a test. What is left as None is not narrowed."""

    op: str | None = None
    sample: int | None = None
    """Counted from 1."""
    config: str | None = None
    alignment: int | None = None


def chosen_ops(families: Sequence[Family], only: Filter) -> list[tuple[str, Op[Any]]]:
    """The ops that the filter leaves, each with its family's name."""
    ops = {op.name: (family.name, op) for family in families for op in family.ops}
    names = [match_name("op", only.op, ops)] if only.op else list(ops)
    if len(names) > 1 and (only.sample or only.config):
        raise UsageError(f"--sample and --config need --op, one of {', '.join(names)}")
    return [ops[name] for name in names]


class ConformanceRunner:
    """Tests ops on one device, allowing each compile and each run `timeout` seconds."""

    def __init__(
        self, backend: Backend, seed: int, plugins: Sequence[Path], timeout: float = TIMEOUT
    ) -> None:
        self.backend, self.seed, self.plugins = backend, seed, plugins
        self.evaluator = Evaluator(backend, timeout)
        self.compiled: set[str] = set()

    def reports(self, families: Sequence[Family], only: Filter) -> Iterator[Report]:
        # All are planned first, so that the compilers are never idle.
        parts = [_OpCheck(self, family, op, only) for family, op in chosen_ops(families, only)]
        return (part.run() for part in parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.evaluator.__exit__()


class _OpCheck:
    """One op's part of the test. Making it chooses the runs, and starts compiling for them."""

    def __init__(self, runner: ConformanceRunner, family: str, op: Op[Any], only: Filter) -> None:
        self._runner, self._op = runner, op
        self._report = Report(family, op.name)
        self._samples = dict(enumerate(op.samples, start=1))
        self._fixtures: dict[int, Fixture] = {}
        if not self._samples:
            self._fail("no samples", "give the op samples=[...], some small and awkward problems")
        elif only.sample and only.sample not in self._samples:
            raise UsageError(f"--sample {only.sample}: {op.name} has {len(self._samples)}")
        config = parse_config(op, only.config) if only.config else None
        defaults = self._prepare([only.sample] if only.sample else list(self._samples))
        self._runs: list[Run] = []
        try:
            with plugin_code("planning", _PLANNING_TIMEOUTS * runner.evaluator.timeout):
                self._runs = self._choose(defaults, config, only)
        except UsageError:
            raise
        except AutotuneError as error:
            self._fail("cannot be tried", str(error))
        kernels = {kernel.identity for run in self._runs for kernel in run.plan.kernels}
        self._report.kernels = len(kernels)
        runner.evaluator.compile_ahead((run.plan for run in self._runs), Strictness.FULL)
        self._references = {} if config or only.alignment else self._plan_references(defaults)
        runner.evaluator.compile_ahead(self._references.values())

    def run(self) -> Report:
        evaluator = self._runner.evaluator
        crashes: Counter[str] = Counter()
        skipped: Counter[str] = Counter()
        for run in self._runs:
            algorithm = run.config.algorithm
            if crashes[algorithm] >= _MOST_CRASHES:
                skipped[algorithm] += 1
                continue
            self._report.runs += 1
            evaluator.load(self._fixtures[run.sample])
            trial = evaluator.check(run.config, run.plan, run.alignment)
            if trial.outcome is not Outcome.PASSED:
                self._fail(trial.outcome, trial.reason, run)
                crashes[algorithm] += _CRASHES_COUNTED.get(trial.outcome, 0)
        for algorithm, count in skipped.items():
            self._report.untested.append(f"{count} more runs of {algorithm}, after its failures")
        for sample, plan in self._references.items():
            evaluator.load(self._fixtures[sample])
            trial = evaluator.check_quickly(Config("device_reference"), plan)
            if trial.outcome is not Outcome.PASSED:
                self._fail(f"device_reference {trial.outcome}", trial.reason, sample)
        return self._report

    def _plan_references(self, samples: Iterable[int]) -> dict[int, Plan]:
        """The op's reference on the device, as a candidate for each sample."""
        runner, plans = self._runner, {}
        for number in samples if self._op.device_reference else ():
            problem, outputs = self._samples[number], self._fixtures[number].signature.outputs
            try:
                with plugin_code("planning device_reference", runner.evaluator.timeout):
                    plans[number] = reference_plan(
                        self._op, problem, runner.backend.device, outputs
                    )
            except AutotuneError as error:
                self._fail("cannot be tried", str(error), number)
        return plans

    def _prepare(self, numbers: list[int]) -> dict[int, Config]:
        """Work out each sample's reference, and return the config that it gets untuned."""
        runner, op, defaults = self._runner, self._op, {}
        for number in numbers:
            problem = self._samples[number]
            try:
                with reference_code(runner.evaluator.timeout):
                    self._fixtures[number] = make_fixture(op, problem, runner.seed)
                runner.evaluator.load(self._fixtures[number])  # This runs a baseline.
                with plugin_code("planning", runner.evaluator.timeout):
                    work_of(op, problem)
                    rereads_of(op, problem)
                    reads_of(op, problem)
                    _require_known_names(op, problem, runner.backend.device)
                    defaults[number] = op.default_config(problem, runner.backend.device)
            except AutotuneError as error:
                self._fail("cannot be tried", str(error), number)
        return defaults

    def _choose(
        self, defaults: dict[int, Config], config: Config | None, only: Filter
    ) -> list[Run]:
        runner, samples = self._runner, {number: self._samples[number] for number in defaults}
        coverage = Coverage(self._op, samples, runner.backend.device, only.alignment)
        # A default comes first, because other configs may have to match its bits.
        planned = (coverage.run(n, WIDEST_ALIGNMENT, default) for n, default in defaults.items())
        firsts = [run for run in planned if run]
        if config:
            runs = list(coverage.runs_of([config]))
            if samples and not (runs or coverage.raised):
                raise UsageError(f"--config {config}: its plan rejects the chosen samples")
            firsts = [run for run in firsts if self._fixtures[run.sample].tolerance.same_bits]
            runs = list(dict.fromkeys(firsts + runs))
        else:
            runs = coverage.covering(firsts, runner.compiled, runner.seed)
            if runs and not (only.sample or only.alignment):
                self._report.untested += _untested(self._op, runs)
        for reason, run in coverage.raised.items():
            self._fail("plan raised", reason, run)
        return runs

    def _fail(self, outcome: str, reason: str, where: Run | int | None = None) -> None:
        runner = self._runner
        sample = where.sample if isinstance(where, Run) else where
        flags: list[object] = ["--op", self._op.name]
        flags += ["--sample", sample] if sample else []
        if isinstance(where, Run):
            flags += ["--config", where.config, "--alignment", where.alignment]
        flags += ["--device", runner.backend.name]
        flags += ["--seed", runner.seed] if runner.seed else []
        flags += (
            ["--timeout", runner.evaluator.timeout] if runner.evaluator.timeout != TIMEOUT else []
        )
        flags += [word for plugin in runner.plugins for word in ("--plugin", plugin)]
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


def parse_config(op: Op[Any], text: str) -> Config:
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
