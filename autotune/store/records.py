"""The records in a cache file. docs/cache.md describes the format."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from autotune.contract import Config, Device, Op, Rejected, Value
from autotune.contract.strides import is_layout
from autotune.store.fingerprints import fingerprint

Microseconds = Annotated[float, msgspec.Meta(ge=0)]
_Rate = Annotated[float, msgspec.Meta(gt=0)]

Fields = dict[str, Any]
"""A problem as it stands in a file."""

UNKNOWN_KEYS = "(unknown keys)"


class FailedCheck(msgspec.Struct, frozen=True):
    """Why a stored config failed when it was last run, and the fingerprint of that plan."""

    reason: str
    source: str


class Race(msgspec.Struct, frozen=True):
    """A layer on our kernel and on PyTorch's, timed side by side."""

    config: str
    """The config that ran, as it prints. A race outlives a change of winner until the next one."""
    time_us: Microseconds
    pytorch_us: Microseconds

    @property
    def pytorch_won(self) -> bool:
        return self.pytorch_us < self.time_us


class Comparison(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the outputs of a user's kernel were checked, and so can be at other sizes."""

    tolerance: dict[str, Any] = {}
    """The fields of its `Tolerance` that are not at their defaults."""
    unchecked: tuple[str, ...] = ()
    """The outputs that were compared with nothing, and may differ from config to config."""
    is_verified_only: bool = False
    """Whether a function alone judged some output."""


class Entry(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The best config found for one problem."""

    id: str
    op: str
    problem: Fields
    config: dict[str, Value]
    time_us: Microseconds
    spread_us: Microseconds
    default_time_us: Microseconds | None
    """The default config's time, or None if that config failed."""
    error: float
    """`‖out - ref‖ / ‖ref‖`, for the worst output."""
    source: str
    """The fingerprint of the plan that was timed."""
    versions: dict[str, str]
    energy_uj: _Rate | None = None
    """The microjoules of a call, if the config was chosen by them."""
    fastest_energy_uj: _Rate | None = None
    """Those of the fastest finalist of that run."""
    failed: FailedCheck | None = None
    wrong: dict[str, str] = {}
    """The fingerprint of each plan that has failed this problem's check, with its config."""
    race: Race | None = None
    comparison: Comparison | None = None
    unknown: dict[str, Any] = msgspec.field(default={}, name=UNKNOWN_KEYS)
    """Keys that another version wrote, which go back into the file as they came."""

    @property
    def key(self) -> bytes:
        return problem_key(self.op, self.problem)

    def is_current(self, op: Op[Any], problem: object, device: Device) -> bool:
        """Whether today's code still makes the launches that were timed, and has not failed."""
        return not (self.why_stale(op, problem, device) or self.why_failed(op, problem, device))

    def why_stale(self, op: Op[Any], problem: object, device: Device) -> str:
        """What has changed since the entry was timed, if anything."""
        try:
            plan = op.plan(problem, device, Config.from_dict(self.config))
        except Rejected as rejection:
            return f"its config is no longer accepted: {rejection}"
        if fingerprint(plan) != self.source:
            return "its kernels' code or their launches have changed"
        return ""

    def why_failed(self, op: Op[Any], problem: object, device: Device) -> str:
        """How the config failed its check, if it did so with today's code."""
        if not self.condemns(op, problem, device, Config.from_dict(self.config)):
            return ""
        return self.failed.reason if self.failed else "wrong"

    def condemns(self, op: Op[Any], problem: object, device: Device, config: Config) -> bool:
        """Whether any `config`, with today's code, is known to be wrong for this problem."""
        if not (known := self.known_wrong):
            return False
        try:
            return fingerprint(op.plan(problem, device, config)) in known
        except Rejected:
            return False

    @property
    def known_wrong(self) -> dict[str, str]:
        """`wrong`, with the entry's own config if that has failed."""
        if not self.failed:
            return self.wrong
        return self.wrong | {self.failed.source: str(Config.from_dict(self.config))}


class Peaks(msgspec.Struct, frozen=True):
    """A device's measured ceilings."""

    read_gbps: _Rate
    write_gbps: _Rate
    tflops: dict[str, _Rate] = {}


def problem_fields(problem: Any) -> Fields:
    # Given the dataclass itself, msgspec would leave out the defaults that it did not set.
    values = {
        field.name: getattr(problem, field.name)
        for field in dataclasses.fields(problem)
        if not (is_layout(field) and getattr(problem, field.name) == field.default)
    }
    return msgspec.json.decode(msgspec.json.encode(values, enc_hook=builtin), type=Fields)


def problem_key(op: str, fields: Mapping[str, Any]) -> bytes:
    """The key that entries are found and sorted by. As in Python, 1, 1.0 and True are one value."""
    key = msgspec.json.encode((op, fields), order="sorted")
    key = key.replace(b'":true', b'":1').replace(b'":false', b'":0')
    return key.replace(b'.0,"', b',"').replace(b".0}]", b"}]")


def builtin(value: Any) -> Any:
    """A NumPy value or a range, such as plugins compute, as JSON can hold it."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else list(value)
