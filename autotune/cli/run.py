"""`autotune run`."""

import contextlib
from collections import Counter, defaultdict
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from autotune.catalogue import Case
from autotune.cli import options
from autotune.cli.devices import device_names
from autotune.cli.output import complain, show, show_json, tell
from autotune.cli.progress import RunProgress
from autotune.cluster import DaskHosts, RemoteExecutor, local_executor
from autotune.contract import Device, UsageError
from autotune.reports.figures import tuned_figures
from autotune.reports.tables import run_table
from autotune.search import Metric, Sampler
from autotune.search.trial import Outcome
from autotune.store import user_store
from autotune.studies.paths import JournalPaths
from autotune.tuning.executor import Executor
from autotune.tuning.races import race_layers
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.settings import CPU_TRIALS, GPU_TRIALS, MOST_GPU_TRIALS, Settings
from autotune.tuning.task import TuneResult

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
    objective: Annotated[
        Metric, typer.Option(case_sensitive=False, help="What the winner has the least of.")
    ] = Metric.TIME,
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
    start = monotonic()
    if spaces and sampler != Sampler.GRID:
        raise UsageError("--spaces records whole spaces, so it needs --sampler grid")
    cases = options.select_cases(families, catalog, problem, dtype, batch, to_tune=True)
    settings = Settings(
        trials, seed, force, timeout, sampler, time, min(jobs, len(cases)), metric=objective
    )
    progress = RunProgress(len(cases))
    backends = [] if scheduler is not None else [*map(options.open_device, device_names(device))]
    executor: Executor
    if scheduler is None:
        executor = local_executor(backends, settings, progress.count)
    else:
        executor = RemoteExecutor(DaskHosts(scheduler), device, cases, settings, progress.say)
    schedule = Scheduler(executor, cases, settings, start)
    finished: dict[Device, list[TuneResult]] = defaultdict(list)
    interrupted = False
    try:
        with progress, contextlib.closing(schedule.run()) as results:
            for model, tuned in results:
                finished[model].append(tuned)
                progress.finish(tuned, model, len(schedule.models))
                if spaces and tuned.entry:
                    _write_space(spaces, tuned.case, model, alone=len(schedule.models) == 1)
        race_layers(backends, cases)
    except KeyboardInterrupt:
        interrupted = True
    models = schedule.models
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


def _document(model: Device, finished: list[TuneResult], cases: list[Case]) -> dict[str, Any]:
    order = {case.id: position for position, case in enumerate(cases)}
    finished = sorted(finished, key=lambda tuned: order[tuned.case.id])
    peaks = user_store().read(model).peaks
    rows = [tuned_figures(tuned, model, peaks) for tuned in finished]
    return {"device": model, "peaks": peaks, "results": rows}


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
    from autotune.studies.journal import latest_study
    from autotune.studies.recorded import write_recording  # Optuna is slow to import.

    if study := latest_study(JournalPaths(user_store()).path(device, case)):
        folder = folder if alone else folder / user_store().path(device).stem
        path = folder / study.path.with_suffix(".csv.gz").name
        write_recording(path, study.trials)
        count = f"{len(study.trials)} of {study.candidates} candidates"
        sampled = ", which are a sample of the space," if study.sampled else ""
        tell(f"{case.id}: {count}{sampled} written to {path}")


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
