"""Holds stored winners against today's plugins, and runs them again."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from autotune.backends.protocol import Backend
from autotune.catalogue import decode_problem
from autotune.contract import AutotuneError, Config, Device, Op, Plan
from autotune.store import Entry, describes
from autotune.tuning.fixture import make_fixture
from autotune.tuning.guard import plugin_code, reference_code
from autotune.tuning.lab import Lab
from autotune.tuning.timing import Timing


class Status(StrEnum):
    CURRENT = "current"
    STALE = "stale"
    NO_PLUGIN = "no plugin"
    FAILED = "failed"


@dataclass(frozen=True)
class Standing:
    entry: Entry
    status: Status
    reason: str = ""
    timing: Timing | None = None
    """A fresh one, if the entry was run again and passed."""


def standing(entry: Entry, ops: Mapping[str, Op[Any]], device: Device) -> Standing:
    """What can be said of an entry without running it."""
    if not (op := ops.get(entry.op)):
        return Standing(entry, Status.NO_PLUGIN, f"no installed plugin has the op {entry.op!r}")
    try:
        with plugin_code("planning"):
            reason = entry.why_stale(op, _problem(entry, op), device)
    except AutotuneError as error:
        reason = str(error)
    return Standing(entry, Status.STALE if reason else Status.CURRENT, reason)


def verify(
    backend: Backend, entries: Iterable[Entry], ops: Mapping[str, Op[Any]], timeout: float
) -> Iterator[Standing]:
    """Check and time every entry that dispatch could launch, the stale ones too."""
    with Lab(backend, timeout) as lab:
        for entry in entries:
            known = standing(entry, ops, backend.device)
            yield _run_again(lab, known, ops[entry.op]) if entry.op in ops else known


def _run_again(lab: Lab, known: Standing, op: Op[Any]) -> Standing:
    entry = known.entry
    config = Config.from_dict(entry.config)
    try:
        with plugin_code("planning"):
            problem = _problem(entry, op)
            plan = op.plan(problem, lab.backend.device, config)
    except AutotuneError:
        return known  # stale, and for this very reason
    try:
        rough = check_alone(lab, op, problem, config, plan)
        [timing] = lab.race([(plan, rough.time_us)])  # as the stored time was taken
    except AutotuneError as error:
        return Standing(entry, Status.FAILED, str(error))
    return Standing(entry, known.status, known.reason, timing)


def check_alone(lab: Lab, op: Op[Any], problem: object, config: Config, plan: Plan) -> Timing:
    """The rough time of one config, or an error that says why it did not pass."""
    with plugin_code("listing the tensors"):
        lab.prepare(plan)
        lab.require_room(op.tensors(problem))
    with reference_code(lab.timeout):
        fixture = make_fixture(op, problem, seed=0)
    lab.begin(fixture, same_bits=False)
    [trial] = lab.try_all({config: plan})
    if trial.timing:
        trial = lab.second_look(config, plan) or trial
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
