"""`autotune bench`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import complain, show, show_json, tell
from autotune.contract import AutotuneError
from autotune.reports.baseline import read_baseline
from autotune.reports.figures import Figures, benched_figures, failed_figures
from autotune.reports.tables import bench_table
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.trial import Timing
from autotune.tuning.bench import Bench, BenchResult, Clock, is_slower, looks_slower

_TIMING_HELP = "device: a replayed graph. system: the wall clock, with a synchronise."
_COMPARE_HELP = "Exit 1 if a problem is slower than in this output of `bench --json`."


def bench(
    families: options.Families = None,
    problem: options.Problems = None,
    catalog: options.Catalog = None,
    dtype: options.Dtype = None,
    batch: options.Batch = None,
    peers: Annotated[bool, typer.Option("--peers", help="Time the vendor libraries too.")] = False,
    timing: Annotated[Clock, typer.Option(case_sensitive=False, help=_TIMING_HELP)] = "device",
    compare: Annotated[Path | None, typer.Option(metavar="OLD.json", help=_COMPARE_HELP)] = None,
    seed: options.Seed = 0,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Time afresh what dispatch picks."""
    cases = options.select_cases(families, catalog, problem, dtype, batch)
    backend = options.open_device(device)
    baseline = compare and read_baseline(compare, backend.device, timing, cases)
    rows = []
    with Bench(backend, peers=peers, clock=timing, seed=seed) as timer:
        peaks = timer.peaks
        for case in cases:
            before = baseline.timing_of(case) if baseline else None
            try:
                with plugin_code("timing"):
                    benched = timer.measure(case, before)
                    row = benched_figures(benched, backend.device, peaks)
            except AutotuneError as error:
                tell(f"{case.id}: failed")
                rows.append(failed_figures(case, str(error)))
                continue
            _announce(benched, before)
            rows.append(row | _change(benched.timing, before) if baseline else row)
    if json:
        show_json({"device": backend.device, "peaks": peaks, "timing": timing, "results": rows})
    else:
        show(bench_table(rows))
    faults = [f"{row['id']}: {fault}" for row in rows if (fault := _fault(row))]
    if baseline and (new := [case.id for case in cases if not baseline.timing_of(case)]):
        tell(f"Not in {compare}, so not compared: {', '.join(new)}")
    for fault in faults:
        complain(fault)
    raise typer.Exit(int(bool(faults)))


def _announce(benched: BenchResult, before: Timing | None) -> None:
    name = benched.case.id
    tell(f"{name}: {benched.timing.time_us:,.2f} µs ({benched.choice.origin} config)")
    if before and looks_slower(benched.timing, before) and not is_slower(benched.timing, before):
        tell(f"{name}: it may be slower, but the timings are too noisy to tell")
    for peer, failure in benched.peer_failures.items():
        tell(f"{name}: {peer} could not be timed: {failure}")


def _change(now: Timing, before: Timing | None) -> Figures:
    return {
        "old_time_us": before and before.time_us,
        "change": before and now.time_us / before.time_us - 1,
        "slower": bool(before and is_slower(now, before)),
    }


def _fault(row: Figures) -> str | None:
    if row.get("slower"):
        times = f"{row['old_time_us']:,.2f} µs to {row['time_us']:,.2f} µs"
        return f"{row['change']:.1%} slower, from {times}"
    return row.get("failure")
