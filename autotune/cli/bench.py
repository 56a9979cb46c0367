"""`autotune bench`."""

import importlib
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.backends.protocol import Backend
from autotune.cli import options
from autotune.cli.output import complain, show, show_json, tell
from autotune.contract import AutotuneError, Device
from autotune.measure.evaluator import Evaluator
from autotune.measure.peaks import measure_peaks
from autotune.reports.baseline import is_slower, looks_slower, read_baseline
from autotune.reports.figures import Figures, benched_figures, failed_figures
from autotune.reports.tables import bench_table
from autotune.runtime.gpu_lock import gpu_lock
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.trial import Timing
from autotune.store import Peaks, StoreError, fingerprint, problem_fields, user_store
from autotune.store.peers import PeerComparison, save_comparison
from autotune.tuning.bench import BenchResult, Clock, bench_case
from autotune.tuning.settings import Settings

_TIMING_HELP = "device: a replayed graph. system: the wall clock, with a synchronise."
_COMPARE_HELP = "Exit 1 if a problem is slower than in this output of `bench --json`."
_SECOND_CHANCES = 2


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
    versions = _peer_versions(backend) if peers else {}
    with gpu_lock(backend):
        peaks = measure_peaks(backend)  # the stored ones may be of another card of this model
    rows = []
    with Evaluator(backend, Settings.timeout) as evaluator:
        for case in cases:
            before = baseline.timing_of(case) if baseline else None
            measure = partial(bench_case, evaluator, case, peers=peers, clock=timing, seed=seed)
            try:
                with plugin_code("timing"):
                    benched = _confirmed(measure, before)
                    row = benched_figures(benched, peaks)
            except AutotuneError as error:
                tell(f"{case.id}: failed")
                rows.append(failed_figures(case, str(error)))
                continue
            _announce(benched, before)
            if benched.peers and timing == "device":  # the report's other times are by this clock
                _keep(benched, backend.device, peaks, versions)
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


def _peer_versions(backend: Backend) -> dict[str, str]:
    """A missing PyTorch fails here, once, and not for each problem."""
    torch = importlib.import_module("autotune.measure.peers").torch
    return backend.versions() | {"torch": str(torch.__version__)}


def _confirmed(measure: Callable[[], BenchResult], before: Timing | None) -> BenchResult:
    """A slowdown counts only if it repeats: one disturbed timing must not fail a build."""
    benched = measure()
    for _ in range(_SECOND_CHANCES):
        if before and looks_slower(benched.timing, before):
            benched = min(benched, measure(), key=lambda one: one.timing.time_us)
    return benched


def _announce(benched: BenchResult, before: Timing | None) -> None:
    name = benched.case.id
    tell(f"{name}: {benched.timing.time_us:,.2f} µs ({benched.choice.origin} config)")
    if before and looks_slower(benched.timing, before) and not is_slower(benched.timing, before):
        tell(f"{name}: it may be slower, but the timings are too noisy to tell")
    for peer, failure in benched.peer_failures.items():
        tell(f"{name}: {peer} could not be timed: {failure}")


def _keep(benched: BenchResult, device: Device, peaks: Peaks, versions: dict[str, str]) -> None:
    case, config = benched.case, benched.choice.config
    race = PeerComparison(
        id=case.id,
        op=case.op.name,
        problem=problem_fields(case.problem),
        config=config.as_dict(),
        time_us=round(benched.timing.time_us, 3),
        spread_us=round(benched.timing.spread_us, 3),
        peers_us={name: round(peer.time_us, 3) for name, peer in benched.peers.items()},
        source=fingerprint(case.op.plan(case.problem, device, config)),
        versions=versions,
    )
    try:
        save_comparison(user_store(), device, peaks, case.problem, race)
    except StoreError as error:
        warnings.warn(f"the peers' times are not kept: {error}", stacklevel=1)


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
