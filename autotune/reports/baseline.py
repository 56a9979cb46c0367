"""An earlier `bench --json`, and whether a fresh timing is slower than it beyond the noise."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autotune.catalogue import Case
from autotune.contract import Device, UsageError
from autotune.reports.figures import FORMAT
from autotune.search.trial import Timing
from autotune.store import StoreError, problem_fields
from autotune.store.codec import require_format

_SPREADS = 2
_LEAST_NOISE = 0.05  # two runs differ by more than the samples within either do


class _Row(msgspec.Struct):
    op: str
    problem: dict[str, Any]
    time_us: Annotated[float, msgspec.Meta(gt=0, lt=1e15)] | None
    spread_us: Annotated[float, msgspec.Meta(ge=0, lt=1e15)] = 0.0


class Baseline(msgspec.Struct):
    device: Device
    results: list[_Row]
    timing: str = "device"
    others: list["Baseline"] = []

    def timing_of(self, case: Case) -> Timing | None:
        fields = problem_fields(case.problem)
        rows = (row for row in self.results if (row.op, row.problem) == (case.op.name, fields))
        return next((Timing(row.time_us, row.spread_us) for row in rows if row.time_us), None)


def read_baseline(path: Path, device: Device, clock: str, cases: list[Case]) -> Baseline:
    """The figures in `path`, which must be comparable with those about to be measured."""
    try:
        content = json.loads(path.read_bytes())
        require_format(content, FORMAT, path)
        document = msgspec.convert(content, Baseline)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except StoreError as error:
        raise UsageError(str(error)) from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"{path} is not the output of `bench --json`: {error}") from None
    documents = [document, *document.others]
    baseline = next((one for one in documents if _model(one.device) == _model(device)), None)
    if not baseline:
        models = " and ".join(_model(one.device) for one in documents)
        raise UsageError(f"{path} was measured on {models}, not on {_model(device)}")
    if baseline.timing != clock:
        raise UsageError(f"{path} was measured with --timing {baseline.timing}, not {clock}")
    if not any(map(baseline.timing_of, cases)):
        raise UsageError(f"{path} has none of these problems; are --dtype and --batch the same?")
    return baseline


def looks_slower(now: Timing, before: Timing) -> bool:
    return now.time_us > (1 + _LEAST_NOISE) * before.time_us


def is_slower(now: Timing, before: Timing) -> bool:
    noise_us = _SPREADS * (now.spread_us + before.spread_us)
    return looks_slower(now, before) and now.time_us - before.time_us > noise_us


def _model(device: Device) -> str:
    return f"{device.name} ({device.architecture} × {device.multiprocessors})"
