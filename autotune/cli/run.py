"""`autotune run`."""

import contextlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from autotune.catalogue import Case
from autotune.cli import options
from autotune.cli.output import complain, console, show, show_json, tell
from autotune.cluster import DaskFleet, Finished, LocalFleet, Spread, local_backends, means_all
from autotune.contract import Device, UsageError
from autotune.reports.figures import tuned_figures
from autotune.reports.tables import plain, run_table
from autotune.search import Sampler
from autotune.search.trial import Outcome, Trial
from autotune.store import user_store
from autotune.tuning.job import TuneResult
from autotune.tuning.run import tune_cases
from autotune.tuning.settings import CPU_TRIALS, GPU_TRIALS, MOST_GPU_TRIALS, Settings

_INTERRUPTED = 130
_MOST_JOBS = 64
_TRIALS_HELP = (
    f"Distinct candidates a problem, those of earlier runs included. By default {GPU_TRIALS} to "
    f"{MOST_GPU_TRIALS} with the size of the space, or {CPU_TRIALS} on the CPU."
)

SamplerName = Annotated[
    Sampler, typer.Option("--sampler", case_sensitive=False, help="What picks the candidates.")
]


def run(
    families: options.Families = None,
    problem: options.Problems = None,
    catalog: options.Catalog = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    trials: Annotated[int | None, typer.Option(min=1, help=_TRIALS_HELP)] = None,
    time: Annotated[
        float | None,
        typer.Option(
            parser=options.seconds, metavar="SECONDS", help="For the whole run; or 5m, 1h."
        ),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(
            parser=options.seconds, metavar="SECONDS", help="For each compile and measurement."
        ),
    ] = Settings.timeout,
    jobs: Annotated[
        int, typer.Option(min=1, max=_MOST_JOBS, help="Problems to tune at once on one device.")
    ] = Settings.jobs,
    sampler: SamplerName = Sampler.MODEL,
    spaces: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            file_okay=False,
            help="With --sampler grid: write each problem's times here, for `replay`.",
        ),
    ] = None,
    seed: options.Seed = 0,
    force: Annotated[bool, typer.Option("--force", help="Tune what is current too.")] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Say why each failed candidate failed.")
    ] = False,
    device: options.DeviceName = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Tune on this Dask cluster's workers.")
    ] = None,
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Tune problems, and store each winner in its device's cache."""
    if spaces and sampler != Sampler.GRID:
        raise UsageError("--spaces records whole spaces, so it needs --sampler grid")
    cases = options.select_cases(families, catalog, problem, dtype, batch)
    settings = Settings(trials, seed, force, timeout, sampler, time, jobs)
    progress = _Progress(len(cases))
    models, results = _begin(cases, settings, device, scheduler, progress)
    finished: dict[Device, list[TuneResult]] = defaultdict(list)
    interrupted = False
    try:
        with progress, contextlib.closing(results):
            for model, tuned in results:
                finished[model].append(tuned)
                progress.finish(tuned, model, len(models))
                if spaces and tuned.entry:
                    _write_space(spaces, tuned.case, model, alone=len(models) == 1)
    except KeyboardInterrupt:
        interrupted = True
    every = [tuned for model in models for tuned in finished[model]]
    total = len(cases) * max(len(models), 1)
    if interrupted:
        tell(f"Interrupted. {len(every)} of {total} problems are finished, and kept.")
    elif left := total - len(every):
        tell(f"Out of time. {left} of {total} problems are left for another run.")

    _show([_document(model, finished[model], cases) for model in models], json)
    _tell_outcomes(every, verbose)
    for tuned in every:
        if not tuned.entry:
            complain(f"{tuned.case.id}: {tuned.failure}")
    if interrupted:
        raise typer.Exit(_INTERRUPTED)
    raise typer.Exit(int(any(not tuned.entry for tuned in every)))


def _begin(
    cases: list[Case], settings: Settings, device: str, scheduler: str | None, progress: "_Progress"
) -> tuple[list[Device], Finished]:
    """The device models, to which a cluster adds as its workers join, and what is tuned on them."""
    several = scheduler is not None or (means_all(device) and len(local_backends()) > 1)
    if several and settings.jobs > 1:
        raise UsageError("--jobs is for one device; several devices take one problem each")
    if scheduler is not None:
        spread = Spread(DaskFleet(scheduler), device, cases, settings, progress.say)
    elif several:
        spread = Spread(LocalFleet(), device, cases, settings, progress.say)
    else:
        backend = options.open_device("auto" if means_all(device) else device)
        results = tune_cases(backend, cases, settings, progress.count)
        return [backend.device], ((backend.device, tuned) for tuned in results)
    return spread.models, spread.tune()


def _document(model: Device, finished: list[TuneResult], cases: list[Case]) -> dict[str, Any]:
    order = {case.id: position for position, case in enumerate(cases)}
    finished = sorted(finished, key=lambda tuned: order[tuned.case.id])
    peaks = user_store().read(model).peaks
    return {"device": model, "peaks": peaks, "results": [tuned_figures(t, peaks) for t in finished]}


def _show(documents: list[dict[str, Any]], json: bool) -> None:
    if json:
        for document in documents or [{"device": None, "peaks": None, "results": []}]:
            show_json(document)
        return
    for document in documents:
        if document["results"]:
            show(run_table(document["results"]))
            show(f"Cache: {user_store().path(document['device'])}")


def _write_space(folder: Path, case: Case, device: Device, *, alone: bool) -> None:
    from autotune.studies.journal import Journal
    from autotune.studies.recorded import write_recording  # Optuna is slow to import

    if study := Journal(user_store(), device, case).latest():
        folder = folder if alone else folder / user_store().path(device).stem
        path = folder / study.path.with_suffix(".csv.gz").name
        write_recording(path, study.trials)
        tell(f"{case.id}: {len(study.trials)} of {study.candidates} candidates written to {path}")


def _tell_outcomes(finished: list[TuneResult], verbose: bool) -> None:
    trials = [(tuned.case, trial) for tuned in finished for trial in tuned.trials]
    failures = [(case, trial) for case, trial in trials if trial.outcome is not Outcome.PASSED]
    if verbose:
        for case, trial in failures:
            tell(f"{case.id}: {trial.config}: {trial.outcome}: {trial.reason}")
        for tuned in finished:
            if tuned.study:
                tell(f"{tuned.case.id}: study in {tuned.study}")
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
        self._task = self.add_task("working", total=problems)
        self._problems = problems
        self._trials: list[Trial] = []

    def count(self, case: Case, trial: Trial) -> None:
        self._trials.append(trial)
        times = [trial.timing.time_us for trial in self._trials if trial.timing]
        best = f", best {min(times):,.2f} µs" if times else ""
        line = plain(f"{case.id}: {len(self._trials)} candidates{best}")
        self.update(self._task, description=line.plain)

    def finish(self, tuned: TuneResult, model: Device, models: int) -> None:
        if not tuned.entry:
            news = "failed"
        elif tuned.skipped:
            news = "already tuned"
        else:
            timing = f"{tuned.entry.time_us:,.2f} ± {tuned.entry.spread_us:,.2f} µs"
            resumed = f", {tuned.resumed} of them from an earlier run" if tuned.resumed else ""
            news = f"{timing}, the best of {len(tuned.trials)} candidates{resumed}"
        where = f" on {model.name}" if models > 1 else ""
        self.say(f"{tuned.case.id}{where}: {news}")
        self.update(self._task, advance=1, total=models * self._problems, description="working")
        self._trials = []

    def say(self, news: str) -> None:
        self.console.print(plain(news), soft_wrap=True)
