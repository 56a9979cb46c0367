"""An earlier `bench --json`, to compare fresh timings with."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autotune.catalogue import Case
from autotune.contract import Device, UsageError
from autotune.reports.figures import FORMAT
from autotune.search.trial import Timing
from autotune.store import StoreError, describes
from autotune.store.codec import require_format
from autotune.store.files import read_limited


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
        rows = (
            r for r in self.results if r.op == case.op.name and describes(r.problem, case.problem)
        )
        return next((Timing(row.time_us, row.spread_us) for row in rows if row.time_us), None)


def read_baseline(path: Path, device: Device, clock: str, cases: list[Case]) -> Baseline:
    """The figures in `path`, which must be comparable with those about to be measured."""
    try:
        content = json.loads(read_limited(path))
        require_format(content, FORMAT, path)
        document = msgspec.convert(content, Baseline)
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


def _model(device: Device) -> str:
    return f"{device.name} ({device.architecture} × {device.multiprocessors})"
