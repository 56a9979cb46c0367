"""Which config a problem gets, and why."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from autotune.contract import (
    WIDEST_ALIGNMENT,
    AutotuneError,
    Config,
    Device,
    Op,
    Rejected,
    ResourceError,
)
from autotune.dispatch.borrowing import should_borrow
from autotune.dispatch.stored import Distance, Origin, Stored, stored_entries
from autotune.store import Entry

Build = Callable[[Config], object]
"""Compiles a config for a call, or raises `AutotuneError`."""

_MOST_DECLINED = 2  # Entries further off know no more than the default, and cost more compiles.
_MOST_UNBUILT = 4
_WHERE = {"pinned": "Pinned", "user": "Tuned here", "shipped": "Shipped with autotune"}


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
    op: Op[Any],
    problem: object,
    device: Device,
    build: Build | None = None,
    distance: Distance | None = None,
) -> Choice:
    """The first config that is accepted: of those that are stored, and then the default.

    A config that was not tuned for this problem and this source is passed over if `build` fails.
    So is one that is known to be wrong for the problem.
    """
    model = dataclasses.replace(device, alignment=WIDEST_ALIGNMENT)
    passed_over, declined, unbuilt = "", 0, 0
    witnesses: list[Entry] = []

    def is_allowed(config: Config) -> bool:
        return not any(entry.condemns(op, problem, model, config) for entry in witnesses)

    for stored in stored_entries(op, problem, model, distance, with_failed=True):
        origin, entry = stored.origin, stored.entry
        if origin != "nearest":
            witnesses.append(entry)
        if not stored.is_borrowed and (why := entry.why_failed(op, problem, model)):
            passed_over += f"The {origin} entry failed its check: {why}. "
            advice = "no config is known to be right, so mend the plugin and tune it again"
            warnings.warn(f"{entry.id} failed its check ({why}); {advice}", stacklevel=1)
        if (stored.is_borrowed and entry.failed) or not is_allowed(Config.from_dict(entry.config)):
            continue
        try:
            config = op.complete(Config.from_dict(entry.config))
            op.plan(problem, device, config)
        except Rejected as rejection:
            if origin != "nearest":
                passed_over += f"The {origin} entry cannot serve this call: {rejection}. "
            continue
        if origin == "nearest" and not should_borrow(op, problem, device, entry, config):
            declined += 1
            if declined == _MOST_DECLINED:
                break
            continue
        current = not stored.is_borrowed and entry.is_current(op, problem, model)
        if not current and build and (fault := _fault(build, config)):
            passed_over += f"The config of {entry.id} cannot be built for this call: {fault}. "
            unbuilt += 1
            if unbuilt == _MOST_UNBUILT:
                break
            continue
        reason = passed_over + _reason(stored, current)
        time_us = entry.time_us if current else None
        return Choice(op.name, problem, device.name, config, origin, reason, time_us)
    reason = passed_over + "No tuned entry fits, so this is the plugin's default."
    config = op.default_config(problem, device)
    if not is_allowed(config):
        if not (other := first_accepted(op, problem, device, is_allowed, build)):
            raise AutotuneError(f"every config of {op.name} is known to be wrong for {problem}")
        config = other
    return Choice(op.name, problem, device.name, config, "default", reason)


def substitute(op: Op[Any], choice: Choice, device: Device, build: Build) -> Choice | None:
    """A default that can be built, for a choice that this version of the compiler refuses."""
    problem, model = choice.problem, dataclasses.replace(device, alignment=WIDEST_ALIGNMENT)
    stored = stored_entries(op, problem, model, with_failed=True)
    witnesses = [x.entry for x in itertools.takewhile(lambda x: x.origin != "nearest", stored)]

    def is_allowed(config: Config) -> bool:
        is_wrong = any(entry.condemns(op, problem, model, config) for entry in witnesses)
        return config != choice.config and not is_wrong

    defaults = op.default(problem, device) if op.default else ()
    if not (config := first_accepted(op, problem, device, is_allowed, build, defaults)):
        return None
    reason = f"{choice.config} does not compile, so this is one of the plugin's defaults."
    return Choice(op.name, problem, device.name, config, "default", reason)


def first_accepted(
    op: Op[Any],
    problem: object,
    device: Device,
    is_allowed: Callable[[Config], bool],
    build: Build | None,
    among: Iterable[Config] | None = None,
) -> Config | None:
    """The first valid config that is allowed and builds: of the defaults, then of the space."""
    if among is None:
        defaults = op.default(problem, device) if op.default else ()
        among = itertools.chain(defaults, op.fallbacks(problem, device))
    unbuilt: set[Config] = set()
    for config in among:
        with contextlib.suppress(Rejected):
            op.plan(problem, device, config := op.complete(config))
            if config not in unbuilt and is_allowed(config):
                if not (build and _fault(build, config)):
                    return config
                unbuilt.add(config)
        if len(unbuilt) == _MOST_UNBUILT:
            break
    return None


def _fault(build: Build, config: Config) -> str | None:
    try:
        build(config)
    except ResourceError:
        raise
    except AutotuneError as error:
        lines = str(error).splitlines() or [type(error).__name__]
        return next((line for line in lines if "error" in line), lines[0])
    return None


def _reason(stored: Stored, current: bool) -> str:
    entry, card = stored.entry, ""
    if sibling := stored.sibling:
        card = f" on {sibling.name} ({sibling.multiprocessors} multiprocessors)"
    if stored.origin == "sibling":
        return f"Borrowed from {entry.id}{card}, a card of the same architecture."
    if stored.origin == "nearest":
        return f"Borrowed from {entry.id}{card}, the nearest tuned problem whose config fits."
    where = _WHERE[stored.origin]
    if current:
        energy = f", chosen for its {entry.energy_uj:,.1f} µJ" if entry.energy_uj else ""
        return f"{where} as {entry.id}: {entry.time_us:.2f} ± {entry.spread_us:.2f} µs{energy}."
    return f"{where} as {entry.id}, but stale: the source has changed since, so tune it again."
