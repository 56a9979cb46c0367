"""Gathers what the cache, the studies and the peers' files still hold true of each problem."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from autotune.catalogue import Case, decode_problem
from autotune.contract import AutotuneError, Config, Device, Family, Op
from autotune.measure.peaks import work_of
from autotune.reports.figures import Figures, speed_figures, traffic_figures
from autotune.reports.page.analysis import without_values
from autotune.runtime.plugin_errors import plugin_code
from autotune.store import (
    Entry,
    Peaks,
    Store,
    fingerprint,
    shipped_store,
)
from autotune.store.peers import PeerComparison, load_comparisons
from autotune.studies.journal import StoredStudy, load_studies
from autotune.tuning.status import Status, entry_status

_NO_FAMILY, _OWN = "no plugin", "your kernels and functions"
_OWN_OP = re.compile(r".+-[0-9a-f]{8}")  # A name, and a hash of the code.


@dataclass
class Finding:
    """One problem on one device. `figures` is empty unless they are of today's source."""

    id: str
    op: str
    problem: dict[str, Any]
    family: str
    status: str = ""
    notes: list[str] = field(default_factory=list)
    config: Config | None = None
    figures: Figures = field(default_factory=dict)
    study: StoredStudy | None = None
    anchor: str = ""
    variant: str = ""
    """The fields that tell this problem from others with the same id."""


@dataclass
class Survey:
    device: Device
    peaks: Peaks | None = None
    versions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    findings: list[Finding] = field(default_factory=list)

    @property
    def timed(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.figures]


@dataclass
class _Records:
    entry: Entry | None = None
    comparison: PeerComparison | None = None
    study: StoredStudy | None = None
    shipped: bool = False
    """Whether the entry came with autotune."""


def survey(store: Store, families: Iterable[Family], *, only: bool = False) -> list[Survey]:
    """A survey of each device in the store, or of the shipped ones if it is empty.

    With `only`, ops of other families are left out.
    """
    owners = {op.name: (family.name, op) for family in families for op in family.ops}
    surveys, records = _load(store)
    for (model, name, _), held in records.items():
        if name in owners or not only:
            family, op = owners.get(name, (_OWN if _OWN_OP.fullmatch(name) else _NO_FAMILY, None))
            surveys[model].findings.append(_finding(surveys[model], family, op, held))
    found = sorted(
        (one for one in surveys.values() if one.findings),
        key=lambda one: (not one.device.is_gpu, one.device.name),
    )
    for position, one in enumerate(found, start=1):
        _name_variants(one.findings)
        one.findings.sort(key=lambda f: (f.family, _natural(f.id), _natural(f.variant)))
        for number, finding in enumerate(one.findings, start=1):
            finding.anchor = f"problem-{position}-{number}"
    return found


def _name_variants(findings: list[Finding]) -> None:
    namesakes: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        namesakes[finding.op, finding.id].append(finding)
    for finding in findings:
        fields = finding.problem
        others = [other.problem for other in namesakes[finding.op, finding.id]]
        differing = [key for key in fields if any(o.get(key) != fields[key] for o in others)]
        keys = [key for key in dict.fromkeys(["dtype", "batch", *differing]) if key in fields]
        words = (f"{key} {fields[key]}".removeprefix("dtype ") for key in keys)
        finding.variant = ", ".join(words)
        if finding.family == _OWN:  # Its id has the sizes, and an edit leaves the id as it was.
            finding.variant = f"code {finding.op.rpartition('-')[2]}"


def _natural(text: str) -> str:
    """Sorts layer2 before layer10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def _load(store: Store) -> tuple[dict[str, Survey], dict[tuple[str, str, bytes], _Records]]:
    surveys: dict[str, Survey] = {}
    records: dict[tuple[str, str, bytes], _Records] = defaultdict(_Records)

    def model(device: Device, peaks: Peaks | None = None) -> str:
        name = store.path(device).stem
        known = surveys.setdefault(name, Survey(device))
        known.peaks = known.peaks or peaks
        return name

    def held(model: str, record: Entry | PeerComparison | StoredStudy) -> _Records:
        return records[model, record.op, msgspec.json.encode(record.problem, order="sorted")]

    for results in store.read_all():
        name = model(results.device, results.peaks)
        for entry in results.entries:
            held(name, entry).entry = entry
    for file in load_comparisons(store):
        name = model(file.device, file.peaks)
        for comparison in file.comparisons:
            held(name, comparison).comparison = comparison
    for study in load_studies(store):
        held(model(study.device), study).study = study
    empty = not records
    for results in shipped_store().read_all():
        name = model(results.device, results.peaks)
        for entry in results.entries:
            one = held(name, entry)
            if empty or (one.comparison and not (one.entry or one.study)):
                one.entry, one.shipped = entry, True
    return surveys, {key: one for key, one in records.items() if one != _Records()}


def _finding(survey: Survey, family: str, op: Op[Any] | None, held: _Records) -> Finding:
    entry, comparison, study = held.entry, held.comparison, held.study
    named = entry or comparison or study
    assert named
    finding = Finding(named.id, named.op, named.problem, family)
    if family == _OWN:
        return _own_finding(finding, survey, entry, study)
    if not op:
        finding.status = Status.NO_PLUGIN
        finding.notes.append("Its times cannot be checked against a source. Pass its --plugin.")
        return finding
    if (
        entry
        and (known := entry_status(entry, {op.name: op}, survey.device)).status != Status.CURRENT
    ):
        finding.status, entry = known.status, None
        if known.status is Status.STALE or (study and any(t.timing for t in study.trials)):
            study = None
        finding.notes.append(f"Tune it again: {known.reason}.")
    if comparison and not _is_current(comparison, op, survey.device):
        finding.status, comparison = finding.status or Status.STALE, None
        finding.notes.append("The source has changed since the peers were timed: bench it again.")
    if entry:
        finding.status = "shipped" if held.shipped else "tuned"
    elif study and study.trials and not any(trial.timing for trial in study.trials):
        finding.status = Status.FAILED
        finding.notes.append("No candidate passed.")
    elif not finding.status:
        finding.status = "untuned"
        finding.notes.append("No search has been finished here.")
    finding.study = study
    if timed := entry or comparison:
        try:
            with plugin_code("sizing"):
                finding.figures = _figures(op, timed, survey)
        except AutotuneError as error:
            finding.notes.append(str(error))
            return finding
        finding.config = Config.from_dict(timed.config)
        finding.figures |= _comparisons(entry, comparison, finding.notes)
        for tool, version in ((comparison.versions if comparison else {}) | timed.versions).items():
            survey.versions[tool].add(version)
    return finding


def _own_finding(
    finding: Finding, survey: Survey, entry: Entry | None, study: StoredStudy | None
) -> Finding:
    """Only the user's program has the code. An edit makes another op, so these times hold."""
    finding.status = "untuned" if not entry else Status.FAILED if entry.failed else "tuned"
    finding.study = study and without_values(study)
    if entry and not entry.failed and entry.time_us:
        finding.config = Config.from_dict(entry.config)
        moved = (study.bytes_read, study.bytes_written) if study else (0, 0)
        finding.figures = traffic_figures(entry, *moved, survey.peaks) | {"work": None}
        finding.figures |= _comparisons(entry, None, finding.notes)
        for tool, version in entry.versions.items():
            survey.versions[tool].add(version)
    return finding


def _is_current(comparison: PeerComparison, op: Op[Any], device: Device) -> bool:
    try:
        with plugin_code("planning"):
            plan = op.plan(
                decode_problem(op, comparison.problem), device, Config.from_dict(comparison.config)
            )
            return fingerprint(plan) == comparison.source
    except AutotuneError:
        return False


def _figures(op: Op[Any], timed: Entry | PeerComparison, survey: Survey) -> Figures:
    if not 0 < timed.time_us < math.inf:
        raise AutotuneError(f"Its stored time, {timed.time_us} µs, cannot be right.")
    problem = decode_problem(op, timed.problem)
    signature = op.tensors(problem)
    case = Case(timed.id, op, problem)
    return speed_figures(case, timed.time_us, timed.spread_us, survey.device, survey.peaks) | {
        "bytes": signature.bytes_read + signature.bytes_written,
        "work": work_of(op, problem),
    }


def _comparisons(
    entry: Entry | None, comparison: PeerComparison | None, notes: list[str]
) -> Figures:
    figures: Figures = {}
    if entry:
        default_us = entry.default_time_us
        figures |= {"default_time_us": default_us, "error": entry.error}
        figures["gain"] = default_us and default_us / entry.time_us
    if comparison and comparison.peers_us:
        ours: Entry | PeerComparison = comparison
        if entry and entry.source != comparison.source:
            ours = entry
            notes.append("The peers were timed beside another config, and not beside this one.")
        figures |= {
            "peers_us": comparison.peers_us,
            "beside_peers_us": ours is comparison and comparison.time_us,
        }
        figures["speedup"] = ours.time_us and min(comparison.peers_us.values()) / ours.time_us
    return figures
