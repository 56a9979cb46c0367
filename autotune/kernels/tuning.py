"""Runs the tuner on one kernel's problem, with a progress bar."""

import dataclasses
import math
import sys
from contextlib import nullcontext

import msgspec
from tqdm import tqdm

from autotune.backends import choose_backend
from autotune.backends.binaries import note_binaries, stored_binary
from autotune.backends.protocol import Backend
from autotune.catalogue import Case
from autotune.cluster.local import InProcessExecutor
from autotune.contract import AutotuneError, Config, Op, Rejected, ResourceError, UsageError
from autotune.dispatch import forget_choices
from autotune.dispatch.arrays import device_name
from autotune.kernels.check import Check
from autotune.kernels.problem import KernelProblem
from autotune.kernels.result import KernelResult
from autotune.measure.evaluator import Evaluator
from autotune.search.trial import Trial
from autotune.store import user_store
from autotune.studies.paths import JournalPaths
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.settings import Settings
from autotune.tuning.task import TuneResult

_NO_LIMIT = 10**9


def kernel_settings(settings: Settings) -> Settings:
    """With a time and no number of trials, the one problem has all of the time to itself."""
    trials = _NO_LIMIT if settings.time and not settings.trials else settings.trials
    return dataclasses.replace(settings, trials=trials, peaks=False)


def tune_kernel(
    op: Op[KernelProblem],
    check: Check,
    settings: Settings,
    device: str | None,
    start: float,
    evaluator: Evaluator | None = None,
) -> KernelResult:
    from autotune.studies.journal import latest_study  # Optuna is slow to import.

    problem = check.problem
    backend, _ = choose_backend(str(device or device_name(check.arguments.ordinal)))
    try:
        op, checked_by = check.applied_to(op, backend.device)
    except Rejected as rejection:
        raise UsageError(str(rejection)) from None
    case = Case(f"{check.kernel.short_name}_{problem.label}", op, problem)
    settings = dataclasses.replace(settings, vote=check.is_presumed)

    tuned = run_search(backend, case, settings, start, evaluator)
    if tuned.skipped and not _still_passes(backend, tuned, settings, evaluator):
        tuned = run_search(
            backend, case, dataclasses.replace(settings, force=True), start, evaluator
        )
    if tuned.entry and tuned.entry.comparison != check.comparison:
        with user_store().update(backend.device) as results:
            entry = results.find(op, problem) or tuned.entry
            results.replace(
                op, problem, msgspec.structs.replace(entry, comparison=check.comparison)
            )
    forget_choices()
    if not tuned.entry:
        raise AutotuneError(f"{check.kernel.short_name}: {tuned.failure}")
    trials, exhausted = tuned.trials, tuned.exhausted
    if tuned.skipped and (
        study := latest_study(JournalPaths(user_store()).path(backend.device, case))
    ):
        trials = study.trials
        exhausted = not study.sampled and len(trials) >= study.candidates
    config = Config.from_dict(tuned.entry.config)
    # `cache export --binaries` cannot plan a kernel that only the user's script declares.
    kernels = op.plan(problem, backend.device, config).kernels
    # At other sizes, a call compares the winner with the first config.
    first = op.plan(problem, backend.device, op.default_config(problem, backend.device)).kernels
    kernels += [kernel for kernel in first if stored_binary(backend.compiler, kernel)]
    note_binaries(backend.compiler, tuned.entry.source, kernels)
    return KernelResult(
        config,
        tuned.entry.time_us,
        backend.device.name,
        checked_by,
        exhausted,
        trials,
        tuned.entry.energy_uj,
    )


def run_search(
    backend: Backend,
    case: Case,
    settings: Settings,
    start: float,
    evaluator: Evaluator | None = None,
) -> TuneResult:
    with _ProgressBar(case.id, settings.trials) as bar:
        executor = InProcessExecutor(backend, settings, bar.count, evaluator)
        results = [result for _, result in Scheduler(executor, [case], settings, start).run()]
    if not results:
        raise AutotuneError(f"{settings.time:g} s are too few to check any config of {case.id}")
    return results[0]


def _still_passes(
    backend: Backend, tuned: TuneResult, settings: Settings, lent: Evaluator | None
) -> bool:
    """The cache's key has no data, so a stored winner has not yet met this call's check."""
    assert tuned.entry
    case, config = tuned.case, Config.from_dict(tuned.entry.config)
    with nullcontext(lent) if lent else Evaluator(backend, settings.timeout) as evaluator:
        try:
            evaluator.verify(case, config, case.op.plan(case.problem, backend.device, config))
        except ResourceError:
            raise
        except AutotuneError:
            return False
    return True


class _ProgressBar(tqdm):  # type: ignore[misc]
    """It is shown in a terminal and in a notebook, and not in a log."""

    monitor_interval = 0

    def __init__(self, label: str, trials: int | None) -> None:
        super().__init__(
            desc=label,
            total=None if trials == _NO_LIMIT else trials,
            unit=" configs",
            leave=False,
            disable=False if "ipykernel" in sys.modules else None,
        )
        self._best_us = math.inf

    def count(self, case: Case, trial: Trial) -> None:
        if trial.timing and trial.timing.time_us < self._best_us:
            self._best_us = trial.timing.time_us
            self.set_postfix_str(f"best {self._best_us:,.2f} µs", refresh=False)
        self.update()
