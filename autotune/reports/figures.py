"""The figures that tables and `--json` give for a problem."""

import statistics
from collections.abc import Iterable
from typing import Any

from autotune.catalogue import Case
from autotune.contract import Device
from autotune.measure.peaks import limit_us, memory_us, reads_of, work_of
from autotune.search.trial import Outcome
from autotune.store import Entry, Peaks, problem_fields
from autotune.tuning.bench import BenchResult
from autotune.tuning.task import TuneResult

FORMAT = 1
"""The format of every `--json` document. It goes up if a key changes its meaning."""

Figures = dict[str, Any]


def tuned_figures(tuned: TuneResult, device: Device, peaks: Peaks | None) -> Figures:
    outcomes = [trial.outcome for trial in tuned.trials]
    figures = _named(tuned.case) | {
        "status": "failed" if not tuned.entry else "current" if tuned.skipped else "tuned",
        "candidates": {str(o): outcomes.count(o) for o in Outcome if o in outcomes},
        "sampled": tuned.sampled,
    }
    if not (entry := tuned.entry):
        return figures | failed_figures(tuned.case, tuned.failure)
    return {
        **figures,
        "config": entry.config,
        **speed_figures(tuned.case, entry.time_us, entry.spread_us, device, peaks),
        "default_time_us": entry.default_time_us,
        "gain": _ratio(entry.default_time_us, entry.time_us),
        "energy_uj": entry.energy_uj,
        "energy_gain": _ratio(entry.fastest_energy_uj, entry.energy_uj or 0),
    }


def benched_figures(benched: BenchResult, device: Device, peaks: Peaks | None) -> Figures:
    timing = benched.timing
    peers_us = {name: peer.time_us for name, peer in benched.peers.items()}
    return {
        **_named(benched.case),
        "config": benched.choice.config.as_dict(),
        "origin": benched.choice.origin,
        **speed_figures(benched.case, timing.time_us, timing.spread_us, device, peaks),
        "peers_us": peers_us,
        "peer_failures": benched.peer_failures,
        "speedup": _ratio(min(peers_us.values(), default=None), timing.time_us),
    }


def failed_figures(case: Case, failure: str) -> Figures:
    return _named(case) | {"config": None, "time_us": None, "failure": failure}


def geometric_mean(rows: Iterable[Figures], key: str) -> float | None:
    values = [row[key] for row in rows if row.get(key)]
    return statistics.geometric_mean(values) if values else None


def speed_figures(
    case: Case, time_us: float, spread_us: float, device: Device, peaks: Peaks | None
) -> Figures:
    signature = case.op.tensors(case.problem)
    moved = reads_of(case.op, case.problem) + signature.bytes_written
    work = work_of(case.op, case.problem)
    limit = limit_us(case.op, case.problem, device, peaks) if peaks else None
    return {
        "time_us": time_us,
        "spread_us": spread_us,
        "gbps": _ratio(moved, time_us * 1e3),
        "tflops": _ratio(work.operations if work else None, time_us * 1e6),
        "limit_us": limit,
        "share": _ratio(limit, time_us),
    }


def traffic_figures(entry: Entry, read: int, written: int, peaks: Peaks | None) -> Figures:
    """As `speed_figures`, where only the bytes are known. Zero bytes are not known either."""
    limit = memory_us(read, written, peaks) if peaks and read + written else None
    return {
        "time_us": entry.time_us,
        "spread_us": entry.spread_us,
        "bytes": read + written,
        "gbps": _ratio(read + written, entry.time_us * 1e3),
        "tflops": None,
        "limit_us": limit,
        "share": _ratio(limit, entry.time_us),
    }


def _ratio(amount: float | None, time: float) -> float | None:
    """A stored time is rounded, so that of a problem with nothing to launch may be zero."""
    return amount / time if amount is not None and time else None


def _named(case: Case) -> Figures:
    return {"id": case.id, "op": case.op.name, "problem": problem_fields(case.problem)}
