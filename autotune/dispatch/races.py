"""The verdicts of races against PyTorch, which are part of the stored entries."""

import hashlib
from typing import Any

import msgspec

from autotune.contract import AutotuneError, Device, Op
from autotune.contract.strides import without_layout
from autotune.dispatch.memo import forget_choices
from autotune.dispatch.stored import pinned_results, stored_entries
from autotune.store import Race, problem_fields, shipped_store, user_store
from autotune.store.store import model_name


def stored_race(op: Op[Any], problem: object, device: Device) -> Race | None:
    """The race of the problem's first entry, or else of the same layer on other slices.

    As for configs, a pin hides the user's cache.
    """
    found, fields = [*stored_entries(op, problem, device)], problem_fields(problem)
    own = [stored.entry for stored in found if stored.origin != "nearest"]
    sliced = [
        stored.entry
        for stored in found
        if stored.origin == "nearest"
        and without_layout(problem, stored.entry.problem) == without_layout(problem, fields)
    ]
    return next((entry.race for entry in own[:1] + sliced if entry.race), None)


def store_race(op: Op[Any], problem: object, device: Device, race: Race) -> None:
    """Add `race` to the problem's entry in the user's cache, which may start as the shipped one."""
    with user_store().update(device) as results:
        entry = results.find(op, problem) or shipped_store().read(device).find(op, problem)
        if not entry:
            raise AutotuneError(f"this problem of {op.name} must be tuned before it is raced")
        results.replace(op, problem, msgspec.structs.replace(entry, race=race))
    forget_choices()


def races_digest() -> str:
    """A hash that changes with any verdict that the pin, or else the user's cache, would give."""
    pin = pinned_results()
    verdicts = [
        (model_name(results.device), entry.key, entry.race and entry.race.pytorch_won)
        for results in ([pin] if pin else user_store().read_all())
        for entry in results.entries
        if entry.race
    ]
    return hashlib.sha256(repr(verdicts).encode()).hexdigest()
