"""`autotune bench`."""

from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import show, show_json, tell
from autotune.reports.figures import benched_figures
from autotune.reports.tables import bench_table
from autotune.store import user_store
from autotune.tuning.bench import Clock, bench_case
from autotune.tuning.lab import turn_on
from autotune.tuning.peaks import measure_peaks

_TIMING_HELP = "device: a replayed graph. system: the wall clock, with a synchronise."


def bench(
    families: options.Families = None,
    problem: options.Problems = None,
    catalog: options.Catalog = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    peers: Annotated[bool, typer.Option("--peers", help="Time the vendor libraries too.")] = False,
    timing: Annotated[Clock, typer.Option(case_sensitive=False, help=_TIMING_HELP)] = "device",
    seed: options.Seed = 0,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Time afresh what dispatch picks."""
    cases = options.select_cases(families, catalog, problem, dtype, batch)
    backend = options.open_device(device)
    with turn_on(backend):
        peaks = user_store().read(backend.device).peaks or measure_peaks(backend)
    rows = []
    for case in cases:
        benched = bench_case(backend, case, peers=peers, clock=timing, seed=seed)
        tell(f"{case.id}: {benched.timing.time_us:,.2f} µs ({benched.choice.origin} config)")
        for name, failure in benched.peer_failures.items():
            tell(f"{case.id}: {name} could not be timed: {failure}")
        rows.append(benched_figures(benched, peaks))
    if json:
        show_json({"device": backend.device, "peaks": peaks, "timing": timing, "results": rows})
    else:
        show(bench_table(rows))
