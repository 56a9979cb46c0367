"""Merging and clearing results."""

import shutil
from collections.abc import Callable

import msgspec

from autotune.contract import Device
from autotune.store.files import writing
from autotune.store.migrations import drop_races
from autotune.store.peers import drop_comparisons
from autotune.store.records import Entry, FailedCheck
from autotune.store.results import Results
from autotune.store.store import Store, model_name

IsCurrent = Callable[[Entry, Device], bool | None]
"""Whether an entry is of today's code, or None if its plugin is not there to tell."""


def merge(ours: Results, theirs: Results, is_current: IsCurrent) -> list[Entry]:
    """Take and list the entries that we lack or that are better."""

    def beats(entry: Entry, own: Entry) -> bool:
        current, own_current = is_current(entry, ours.device), is_current(own, ours.device)
        if current is None and entry.source != own.source:
            return False
        return (not current, entry.time_us) < (not own_current, own.time_us)

    return _combine(ours, theirs, beats)


def supersede(older: Results, newer: Results) -> list[Entry]:
    """Take and list the newer entries, whatever their times."""
    return _combine(older, newer, lambda entry, own: True)


def _combine(ours: Results, theirs: Results, beats: Callable[[Entry, Entry], bool]) -> list[Entry]:
    """What either side knows to be wrong stays known, and loses to any config that is not."""
    taken = []
    for entry in theirs.entries:
        if not (own := ours.get(entry.op, entry.problem)):
            ours.put(entry)
            taken.append(entry)
            continue
        entry, own = _informed(entry, own), _informed(own, entry)
        is_wrong, own_is_wrong = (each.source in each.known_wrong for each in (entry, own))
        is_taken = beats(entry, own) if is_wrong == own_is_wrong else own_is_wrong
        ours.put(entry if is_taken else own)
        taken += [entry] * is_taken
    ours.peaks = ours.peaks or theirs.peaks
    ours.unknown = theirs.unknown | ours.unknown
    return taken


def _informed(entry: Entry, other: Entry) -> Entry:
    """`entry`, with what another entry of its problem has found out."""
    failed = entry.failed
    if entry.source in other.known_wrong and not failed:
        is_the_same = other.failed and other.failed.source == entry.source
        failed = other.failed if is_the_same else FailedCheck("wrong", entry.source)
    wrong = other.known_wrong | entry.wrong
    return msgspec.structs.replace(entry, failed=failed, wrong=wrong, race=entry.race or other.race)


def clear(store: Store, device: Device, ops: set[str] | None) -> int:
    """Forget the entries, studies and peers' times of some ops, or of all. Count the entries."""
    with store.update(device) as results:
        before = results.entries
        results.entries = kept = [e for e in before if ops is not None and e.op not in ops]
        if ops is None:
            results.peaks = None
    drop_comparisons(store, device, ops)
    drop_races(store.folder / "races" / model_name(device), ops)
    for folder in (store.studies(device, op) for op in ([None] if ops is None else ops)):
        if folder.exists():
            with writing(folder):
                shutil.rmtree(folder)
    return len(before) - len(kept)
