"""Holds stored winners against today's plugins, and runs them again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from autotune.backends.protocol import Backend
from autotune.catalogue import decode_problem
from autotune.contract import AutotuneError, Config, Device, Op, Plan
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import make_fixture
from autotune.runtime.plugin_errors import plugin_code, reference_code
from autotune.search.trial import Timing
from autotune.store import Entry, describes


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
    """A fresh one, if the entry was run again and passed."""


def standing(entry: Entry, ops: Mapping[str, Op[Any]], device: Device) -> EntryStatus:
    """What can be said of an entry without running it."""
    if not (op := ops.get(entry.op)):
        return EntryStatus(entry, Status.NO_PLUGIN, f"no installed plugin has the op {entry.op!r}")
    try:
        with plugin_code("planning"):
            reason = entry.why_stale(op, _problem(entry, op), device)
    except AutotuneError as error:
        reason = str(error)
    return EntryStatus(entry, Status.STALE if reason else Status.CURRENT, reason)


def verify(
    backend: Backend, entries: Iterable[Entry], ops: Mapping[str, Op[Any]], timeout: float
) -> Iterator[EntryStatus]:
    """Check and time every entry that dispatch could launch, the stale ones too."""
    with Evaluator(backend, timeout) as evaluator:
        for entry in entries:
            known = standing(entry, ops, backend.device)
            yield _run_again(evaluator, known, ops[entry.op]) if entry.op in ops else known


def _run_again(evaluator: Evaluator, known: EntryStatus, op: Op[Any]) -> EntryStatus:
    entry = known.entry
    config = Config.from_dict(entry.config)
    try:
        with plugin_code("planning"):
            problem = _problem(entry, op)
            plan = op.plan(problem, evaluator.backend.device, config)
    except AutotuneError:
        return known  # stale, and for this very reason
    try:
        rough = check_alone(evaluator, op, problem, config, plan)
        [timing] = evaluator.race([(plan, rough.time_us)])  # as the stored time was taken
    except AutotuneError as error:
        return EntryStatus(entry, Status.FAILED, str(error))
    return EntryStatus(entry, known.status, known.reason, timing)


def check_alone(
    evaluator: Evaluator, op: Op[Any], problem: object, config: Config, plan: Plan
) -> Timing:
    """The rough time of one config, or an error that says why it did not pass."""
    with plugin_code("listing the tensors"):
        evaluator.prepare(plan)
        evaluator.require_room(op.tensors(problem))
    with reference_code(evaluator.timeout):
        fixture = make_fixture(op, problem, seed=0)
    evaluator.begin(fixture, same_bits=False)
    [trial] = evaluator.try_all({config: plan})
    if trial.timing:
        trial = evaluator.second_look(config, plan) or trial
    if not trial.timing:
        raise AutotuneError(f"{trial.outcome}: {trial.reason}")
    return trial.timing


def _problem(entry: Entry, op: Op[Any]) -> Any:
    try:
        problem = decode_problem(op, entry.problem)
    except AutotuneError as error:
        raise AutotuneError(f"its problem is no longer valid: {error}") from None
    if not describes(entry.problem, problem):
        raise AutotuneError("the op's problems have other fields now")
    return problem
