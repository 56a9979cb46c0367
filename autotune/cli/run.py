"""`autotune run`."""

from collections import Counter
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from autotune.catalogue import Case
from autotune.cli import options
from autotune.cli.output import complain, console, show, show_json, tell
from autotune.reports.figures import tuned_figures
from autotune.reports.tables import plain, run_table
from autotune.store import user_store
from autotune.tuning.run import Tuned, tune_cases
from autotune.tuning.settings import CPU_TRIALS, GPU_TRIALS, Settings
from autotune.tuning.trial import Outcome, Trial

_INTERRUPTED = 130
_TRIALS_HELP = (
    f"Distinct candidates a problem: by default {GPU_TRIALS}, or {CPU_TRIALS} on the CPU."
)


def run(
    families: options.Families = None,
    problem: options.Problems = None,
    catalog: options.Catalog = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    trials: Annotated[int | None, typer.Option(min=1, help=_TRIALS_HELP)] = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="For each compile and measurement.")
    ] = Settings.timeout,
    seed: options.Seed = 0,
    force: Annotated[bool, typer.Option("--force", help="Tune what is current too.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say why each failed candidate failed.")
    ] = False,
    device: options.DeviceName = "auto",
    json: options.Json = False,
) -> None:
    """Tune problems, and store each winner in this device's cache."""
    cases = options.select_cases(families, catalog, problem, dtype, batch)
    backend = options.open_device(device)
    settings = Settings(trials=trials, seed=seed, force=force, timeout=timeout)
    finished: list[Tuned] = []
    try:
        with _Progress(len(cases)) as progress:
            for tuned in tune_cases(backend, cases, settings, progress.count):
                finished.append(tuned)
                progress.finish(tuned)
    except KeyboardInterrupt:
        tell(f"Interrupted. {len(finished)} of {len(cases)} problems are finished, and kept.")

    peaks = user_store().read(backend.device).peaks
    rows = [tuned_figures(tuned, peaks) for tuned in finished]
    if json:
        show_json({"device": backend.device, "peaks": peaks, "results": rows})
    elif rows:
        show(run_table(rows))
        show(f"Cache: {user_store().path(backend.device)}")
    _tell_outcomes(finished, verbose)
    for tuned in finished:
        if not tuned.entry:
            complain(f"{tuned.case.id}: {tuned.failure}")
    if len(finished) < len(cases):
        raise typer.Exit(_INTERRUPTED)
    raise typer.Exit(int(any(not tuned.entry for tuned in finished)))


def _tell_outcomes(finished: list[Tuned], verbose: bool) -> None:
    trials = [(tuned.case, trial) for tuned in finished for trial in tuned.trials]
    failures = [(case, trial) for case, trial in trials if trial.outcome is not Outcome.PASSED]
    if verbose:
        for case, trial in failures:
            tell(f"{case.id}: {trial.config}: {trial.outcome}: {trial.reason}")
    if counts := Counter(trial.outcome for _, trial in trials):
        tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])
        hint = " --verbose gives the reasons." if failures and not verbose else ""
        tell(f"Candidates: {tally}.{hint}")


class _Progress(Progress):
    """A live line for the problem in hand, under one line for each that is finished."""

    def __init__(self, problems: int) -> None:
        errors = console(stderr=True)
        super().__init__(
            SpinnerColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=errors,
            transient=True,
            disable=not errors.is_terminal,
            redirect_stdout=False,
        )
        self._task = self.add_task("preparing", total=problems)
        self._trials: list[Trial] = []

    def count(self, case: Case, trial: Trial) -> None:
        self._trials.append(trial)
        times = [trial.timing.time_us for trial in self._trials if trial.timing]
        best = f", best {min(times):,.2f} µs" if times else ""
        line = plain(f"{case.id}: {len(self._trials)} candidates{best}")
        self.update(self._task, description=line.plain)

    def finish(self, tuned: Tuned) -> None:
        if not tuned.entry:
            news = "failed"
        elif tuned.skipped:
            news = "already tuned"
        else:
            news = f"{tuned.entry.time_us:,.2f} µs, the best of {len(tuned.trials)} candidates"
        self.console.print(plain(f"{tuned.case.id}: {news}"), soft_wrap=True)
        self.update(self._task, advance=1, description="preparing")
        self._trials = []
