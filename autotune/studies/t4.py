"""Writes trials in the T4 results format, which several autotuners share."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from autotune.search.trial import Outcome, Trial
from autotune.store.files import write_file

_INVALIDITY = {
    Outcome.PASSED: "correct",
    Outcome.WRONG: "correctness",
    Outcome.NOT_PLANNED: "constraints",
    Outcome.NOT_COMPILED: "compile",
    Outcome.CRASHED: "runtime",
    Outcome.TIMED_OUT: "timeout",
}


def write_t4(path: Path, trials: Iterable[Trial]) -> None:
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds"},
        "results": [_result(trial) for trial in trials],
    }
    write_file(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def _result(trial: Trial) -> dict[str, object]:
    times_ms = [trial.timing.time_us / 1000] if trial.timing else []
    measured = [("time", ms, "ms") for ms in times_ms]
    if trial.resources:
        measured += ((n, x, "B" * n.endswith("_bytes")) for n, x in vars(trial.resources).items())
    return {
        "configuration": trial.config.params,
        "objectives": ["time"],
        "times": {"runtimes": times_ms},
        "invalidity": _INVALIDITY[trial.outcome],
        "correctness": int(trial.outcome is Outcome.PASSED),
        "measurements": [{"name": n, "value": x, "unit": unit} for n, x, unit in measured],
    }
