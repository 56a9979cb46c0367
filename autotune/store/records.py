"""What a cache file holds. docs/cache.md describes the format."""

import dataclasses
from typing import Annotated, Any

import msgspec
import numpy as np

from autotune.contract import Config, Device, Op, Rejected, Value
from autotune.store.fingerprints import fingerprint

FORMAT = 1

Microseconds = Annotated[float, msgspec.Meta(ge=0)]
_Rate = Annotated[float, msgspec.Meta(gt=0)]


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """The best config found for one problem."""

    id: str
    op: str
    problem: dict[str, Any]
    config: dict[str, Value]
    time_us: Microseconds
    spread_us: Microseconds
    default_time_us: Microseconds | None
    """None if the default config failed."""
    error: float
    """`‖out - ref‖ / ‖ref‖`, for the worst output."""
    source: str
    versions: dict[str, str]
    unknown: dict[str, Any] = {}
    """Keys that another version wrote, which go back into the file as they came."""

    @property
    def key(self) -> bytes:
        return msgspec.json.encode((self.op, self.problem), order="sorted")

    def is_current(self, op: Op[Any], problem: object, device: Device) -> bool:
        """Whether today's source still makes the launches that were timed."""
        return not self.why_stale(op, problem, device)

    def why_stale(self, op: Op[Any], problem: object, device: Device) -> str:
        """What has changed since the entry was timed, if anything."""
        try:
            plan = op.plan(problem, device, Config.from_dict(self.config))
        except Rejected as rejection:
            return f"its config is no longer accepted: {rejection}"
        if fingerprint(plan) != self.source:
            return "its kernels' code or their launches have changed"
        return ""


class Peaks(msgspec.Struct, frozen=True):
    """A device's measured ceilings."""

    read_gbps: _Rate
    write_gbps: _Rate
    tflops: dict[str, _Rate] = {}


class Results(msgspec.Struct, kw_only=True):
    """One device's file."""

    format: int = FORMAT
    device: Device
    peaks: Peaks | None = None
    entries: list[Entry] = []
    unknown: dict[str, Any] = {}
    """As in `Entry`, with those of `device` and `peaks` under these names."""

    def find(self, op: Op[Any], problem: object) -> Entry | None:
        fields = problem_fields(problem)
        return next((e for e in self.entries if e.op == op.name and e.problem == fields), None)

    def put(self, *entries: Entry) -> None:
        """Add entries, each in place of any for the same problem."""
        merged = {entry.key: entry for entry in (*self.entries, *entries)}
        self.entries = [merged[key] for key in sorted(merged)]


def problem_fields(problem: Any) -> dict[str, Any]:
    """A problem as it stands in a file."""
    # Given the dataclass itself, msgspec would leave out the defaults that it did not set.
    encoded = msgspec.json.encode(dataclasses.asdict(problem), enc_hook=builtin)
    return msgspec.json.decode(encoded, type=dict[str, Any])


def builtin(value: Any) -> Any:
    """A NumPy value or a range, such as plugins compute, as JSON can hold it."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else list(value)
