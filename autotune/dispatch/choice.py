"""Which config a problem gets, and why."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from autotune.contract import (
    WIDEST_ALIGNMENT,
    AutotuneError,
    Config,
    Device,
    Op,
    Plan,
    Rejected,
    ResourceError,
)
from autotune.store import (
    Entry,
    Results,
    Store,
    StoreError,
    describes,
    problem_fields,
    shipped_store,
    user_store,
)
from autotune.store.files import warn_unreadable
from autotune.store.nearest import NearestIndex, has_same_sizes

Origin = Literal["user", "shipped", "nearest", "default"]

_NEIGHBOURS_TRIED = 32
_MOST_DECLINED = 2  # Entries further off know no more than the default, and cost more compiles.
_MOST_UNBUILT = 4


@dataclass(frozen=True)
class Choice:
    """The config that a call gets."""

    op: str
    problem: Any
    device: str
    config: Config
    origin: Origin
    reason: str
    time_us: float | None = None
    """The stored time, if this very problem was tuned on today's source."""

    def __str__(self) -> str:
        return f"{self.op} on {self.device}: {self.config}\n{self.reason}"


def choose(
    op: Op[Any], problem: object, device: Device, build: Callable[[Plan], object] | None = None
) -> Choice:
    """The first config that is accepted: the user's, the shipped, a neighbour's, the default.

    A config that was not tuned for this problem and this source is passed over if `build` fails.
    """
    model = dataclasses.replace(device, alignment=WIDEST_ALIGNMENT)
    passed_over, declined, unbuilt = "", 0, 0
    failed = None
    for origin, entry in _stored(op, problem, model):
        if origin != "nearest" and (why := entry.why_failed(op, problem, model)):
            failed = entry.config
            passed_over += f"The {origin} entry failed its check: {why}. "
            advice = "no config is known to be right, so mend the plugin and tune it again"
            warnings.warn(f"{entry.id} failed its check ({why}); {advice}", stacklevel=1)
        if entry.config == failed:
            continue
        try:
            config = op.complete(Config.from_dict(entry.config))
            plan = op.plan(problem, device, config)
        except Rejected as rejection:
            if origin != "nearest":
                passed_over += f"The {origin} entry cannot serve this call: {rejection}. "
            continue
        doubtful = origin == "nearest" and not has_same_sizes(problem_fields(problem), entry)
        if doubtful and op.borrows and not op.borrows(problem, device, plan):
            declined += 1
            if declined == _MOST_DECLINED:
                break
            continue
        current = origin != "nearest" and entry.is_current(op, problem, model)
        if not current and build and (fault := _fault(build, plan)):
            passed_over += f"The config of {entry.id} cannot be built for this call: {fault}. "
            unbuilt += 1
            if unbuilt == _MOST_UNBUILT:
                break
            continue
        reason = passed_over + _reason(origin, entry, current)
        time_us = entry.time_us if current else None
        return Choice(op.name, problem, device.name, config, origin, reason, time_us)
    reason = passed_over + "No tuned entry fits, so this is the plugin's default."
    config = op.default_config(problem, device)
    return Choice(op.name, problem, device.name, config, "default", reason)


@cache
def loaded_results(store: Store, device: Device) -> Results:
    try:
        return store.read(device)
    except StoreError as error:
        warn_unreadable(error)
        return Results(device=device)


def _stored(op: Op[Any], problem: object, device: Device) -> Iterator[tuple[Origin, Entry]]:
    stores: dict[Origin, Store] = {"user": user_store(), "shipped": shipped_store()}
    for origin, store in stores.items():
        if exact := loaded_results(store, device).find(op, problem):
            yield origin, exact
    fields = problem_fields(problem)
    others = (
        entry
        for store in stores.values()
        for entry in loaded_results(store, device).nearest(op.name, fields, _NEIGHBOURS_TRIED)
        if not (entry.failed or describes(entry.problem, problem))
    )
    for entry in NearestIndex(others).nearest(fields, _NEIGHBOURS_TRIED):
        yield "nearest", entry


def _fault(build: Callable[[Plan], object], plan: Plan) -> str | None:
    try:
        build(plan)
    except ResourceError:
        raise
    except AutotuneError as error:
        lines = str(error).splitlines() or [type(error).__name__]
        return next((line for line in lines if "error" in line), lines[0])
    return None


def _reason(origin: Origin, entry: Entry, current: bool) -> str:
    if origin == "nearest":
        return f"Borrowed from {entry.id}, the nearest tuned problem whose config fits."
    where = "Tuned here" if origin == "user" else "Shipped with autotune"
    if current:
        return f"{where} as {entry.id}: {entry.time_us:.2f} ± {entry.spread_us:.2f} µs."
    return f"{where} as {entry.id}, but stale: the source has changed since, so tune it again."
