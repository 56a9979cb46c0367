"""The stored entries that could serve a problem, in the order in which dispatch tries them."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from autotune.contract import Device, Op
from autotune.dispatch.older_entries import with_defaults
from autotune.paths import user_path
from autotune.store import (
    Entry,
    Results,
    Store,
    StoreError,
    describes,
    problem_fields,
    read_results,
    shipped_store,
    user_store,
)
from autotune.store.files import warn_unreadable
from autotune.store.nearest import NearestIndex
from autotune.store.records import Fields
from autotune.store.store import model_name

Origin = Literal["pinned", "user", "shipped", "sibling", "nearest", "default"]

Distance = Callable[[Fields], Any]
"""Ranks stored problems by their fields, for an op that the usual measure does not suit."""

PIN_VARIABLE = "AUTOTUNE_PIN"

_NEIGHBOURS_TRIED = 32


@dataclass(frozen=True)
class Stored:
    origin: Origin
    entry: Entry
    sibling: Device | None = None
    """The card that it was tuned on, if that is another model."""

    @property
    def is_borrowed(self) -> bool:
        return self.origin in ("sibling", "nearest")


def stored_entries(
    op: Op[Any],
    problem: object,
    device: Device,
    distance: Distance | None = None,
    *,
    with_failed: bool = False,
) -> Iterator[Stored]:
    """The problem's entries for this model, then those for its siblings, then its neighbours'.

    Of those that are borrowed, the failed are left out unless they are asked for.
    """
    own = _own_results(device)
    for origin, results in own.items():
        if entry := results.find(op, problem):
            yield Stored(origin, entry)
    siblings = _sibling_results(device)
    for results in siblings:
        if (entry := results.find(op, problem)) and (with_failed or not entry.failed):
            yield Stored("sibling", entry, results.device)
    # A failed entry goes only now, so that it has kept out its twins on other cards.
    found = _neighbours(op, problem, [*own.values()], siblings, distance is not None)
    found = [stored for stored in found if with_failed or not stored.entry.failed]
    if distance:
        yield from sorted(found, key=lambda stored: distance(stored.entry.problem))
    else:
        index = NearestIndex(found, lambda stored: stored.entry.problem)
        yield from index.nearest(problem_fields(problem), _NEIGHBOURS_TRIED)


def pinned_results() -> Results | None:
    """The export that `AUTOTUNE_PIN` names, which takes the place of the user's cache."""
    name = os.environ.get(PIN_VARIABLE)
    return _read_pin(name) if name else None


def device_results(device: Device) -> list[Results]:
    """All that a choice on this device can come from."""
    return [*_own_results(device).values(), *_sibling_results(device)]


def forget_results() -> None:
    """Read the caches again. A pin is read only once, so that no later edit can change a choice."""
    _results.cache_clear()
    _siblings.cache_clear()


def _own_results(device: Device) -> dict[Origin, Results]:
    shipped = _results(shipped_store(), device)
    if not (pin := pinned_results()):
        return {"user": _results(user_store(), device), "shipped": shipped}
    if model_name(pin.device) == model_name(device):
        return {"pinned": pin, "shipped": shipped}
    if device.is_gpu and pin.device.architecture != device.architecture:
        news = f"{PIN_VARIABLE} is for {pin.device.name}, and has nothing for {device.name}"
        warnings.warn(news, stacklevel=1)
    return {"shipped": shipped}


def _sibling_results(device: Device) -> list[Results]:
    """Those of the architecture's other models, the closest in size first."""
    pin = pinned_results()
    files = [*([pin] if pin else _siblings(user_store(), device))]
    files += _siblings(shipped_store(), device)
    return sorted(
        (results for results in files if _is_sibling(results.device, device)),
        key=lambda results: abs(results.device.multiprocessors - device.multiprocessors),
    )


def _is_sibling(other: Device, device: Device) -> bool:
    return other.architecture == device.architecture and model_name(other) != model_name(device)


def _neighbours(
    op: Op[Any],
    problem: object,
    own: Sequence[Results],
    siblings: Sequence[Results],
    wants_all: bool,
) -> list[Stored]:
    fields, count = problem_fields(problem), sys.maxsize if wants_all else _NEIGHBOURS_TRIED

    def nearest(results: Results) -> Iterator[Entry]:
        for entry in results.nearest(op.name, fields, count):
            if not describes(entry.problem, problem):
                yield with_defaults(op, entry)

    found = [Stored("nearest", entry) for results in own for entry in nearest(results)]
    for results in siblings:
        tuned_closer = {stored.entry.key for stored in found}
        entries = (entry for entry in nearest(results) if entry.key not in tuned_closer)
        found += (Stored("nearest", entry, results.device) for entry in entries)
    return found


@cache
def _results(store: Store, device: Device) -> Results:
    try:
        return store.read(device)
    except StoreError as error:
        warn_unreadable(error)
        return Results(device=device)


@cache
def _siblings(store: Store, device: Device) -> list[Results]:
    return list(store.read_siblings(device))


@cache
def _read_pin(name: str) -> Results:
    try:
        return read_results(user_path(name))
    except StoreError as error:
        raise StoreError(f"{PIN_VARIABLE} must name an export: {error}") from error
