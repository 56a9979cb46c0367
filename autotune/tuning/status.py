"""Whether stored entries still hold under today's plugins: by their hash, or by running them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec

from autotune.backends.protocol import Backend
from autotune.catalogue import Case, decode_problem
from autotune.contract import AutotuneError, Config, Device, Op, Plan, ResourceError
from autotune.measure.evaluator import Evaluator
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.trial import Timing
from autotune.store import Entry, FailedCheck, describes, fingerprint, user_store
from autotune.tuning.verdicts import FAILED_CHECK


class Status(StrEnum):
    CURRENT = "current"
    STALE = "stale"
    NO_PLUGIN = "no plugin"
    FAILED = "failed"


@dataclass(frozen=True)
class EntryStatus:
    entry: Entry
    status: Status
    reason: str = ""
    timing: Timing | None = None
    """A fresh timing, if the entry was run again and passed."""


def entry_status(entry: Entry, ops: Mapping[str, Op[Any]], device: Device) -> EntryStatus:
    """What can be said of an entry without running it."""
    if not (op := ops.get(entry.op)):
        return EntryStatus(entry, Status.NO_PLUGIN, f"no installed plugin has the op {entry.op!r}")
    try:
        with plugin_code("planning"):
            problem = _problem(entry, op)
            if failure := entry.why_failed(op, problem, device):
                return EntryStatus(entry, Status.FAILED, failure)
            reason = entry.why_stale(op, problem, device)
    except AutotuneError as error:
        reason = str(error)
    return EntryStatus(entry, Status.STALE if reason else Status.CURRENT, reason)


def entry_plan(entry: Entry, op: Op[Any], device: Device) -> tuple[Case, Plan]:
    """The entry's problem, and the launches that today's code makes of its config."""
    with plugin_code("planning"):
        case = Case(entry.id, op, _problem(entry, op))
        return case, op.plan(case.problem, device, Config.from_dict(entry.config))


def verify(
    backend: Backend, entries: Iterable[Entry], ops: Mapping[str, Op[Any]], timeout: float
) -> Iterator[EntryStatus]:
    """Check and time every entry that dispatch could launch, and mark those that are wrong."""
    with Evaluator(backend, timeout) as evaluator:
        for entry in entries:
            known = entry_status(entry, ops, backend.device)
            yield _run_again(evaluator, known, ops[entry.op]) if entry.op in ops else known


def _run_again(evaluator: Evaluator, known: EntryStatus, op: Op[Any]) -> EntryStatus:
    entry, config = known.entry, Config.from_dict(known.entry.config)
    try:
        case, plan = entry_plan(entry, op, evaluator.backend.device)
    except AutotuneError:
        return known  # The entry is stale, and for this very reason.
    try:
        rough = evaluator.verify(case, config, plan)
        [timing] = evaluator.time_side_by_side([(plan, rough.time_us)])
    except ResourceError:
        raise
    except AutotuneError as error:
        if str(error).startswith(FAILED_CHECK):
            failed = FailedCheck(str(error), fingerprint(plan))
            with user_store().update(evaluator.backend.device) as results:
                if (now := results.get(entry.op, entry.problem)) and now.config == entry.config:
                    results.put(msgspec.structs.replace(now, failed=failed))
        return EntryStatus(entry, Status.FAILED, str(error))
    return EntryStatus(entry, known.status, known.reason, timing)


def _problem(entry: Entry, op: Op[Any]) -> Any:
    try:
        problem = decode_problem(op, entry.problem)
    except AutotuneError as error:
        raise AutotuneError(f"its problem is no longer valid: {error}") from None
    if not describes(entry.problem, problem):
        raise AutotuneError("the op reads its problem's fields otherwise now")
    return problem
