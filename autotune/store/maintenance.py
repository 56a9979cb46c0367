"""Merging and clearing results."""

import shutil
from collections.abc import Callable

from autotune.contract import Device
from autotune.store.files import writing
from autotune.store.migrations import drop_races
from autotune.store.peers import drop_comparisons
from autotune.store.records import Entry
from autotune.store.results import Results
from autotune.store.store import Store, model_name

IsCurrent = Callable[[Entry, Device], bool | None]
"""Whether an entry is of today's code, or None if its plugin is not there to tell."""


def merge(ours: Results, theirs: Results, is_current: IsCurrent) -> int:
    """Take the entries that we lack or that are better, and say how many those are."""

    def beats(entry: Entry, own: Entry) -> bool:
        current, own_current = is_current(entry, ours.device), is_current(own, ours.device)
        if current is None and entry.source != own.source:
            return False
        return (not current, entry.time_us) < (not own_current, own.time_us)

    taken = [e for e in theirs.entries if not (own := ours.get(e.op, e.problem)) or beats(e, own)]
    ours.put(*taken)
    ours.peaks = ours.peaks or theirs.peaks
    ours.unknown = theirs.unknown | ours.unknown
    return len(taken)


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
