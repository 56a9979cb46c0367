"""Merging, exporting and clearing results."""

import shutil
from collections.abc import Callable
from pathlib import Path

from autotune.contract import Device, UsageError
from autotune.store.codec import read_results, write_results
from autotune.store.files import StoreError, writing
from autotune.store.peers import drop_comparisons
from autotune.store.records import Entry
from autotune.store.results import Results
from autotune.store.store import Store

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


def export(store: Store, results: Results, file: Path, is_current: IsCurrent) -> None:
    """Write `results` to a new file, or merge them into an earlier export for the same device."""
    with writing(file):
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} is not a regular file")
        is_new = not file.exists() or not file.stat().st_size
    try:
        target = Results(device=results.device) if is_new else read_results(file)
    except StoreError as error:
        raise UsageError(f"{file} exists, and is not an export to merge into") from error
    if store.path(target.device) != store.path(results.device):
        raise UsageError(f"{file} holds results for another device, {target.device.name}")
    merge(target, results, is_current)
    write_results(file, target)


def clear(store: Store, device: Device, ops: set[str] | None) -> int:
    """Forget the entries, studies and peers' times of some ops, or of all. Count the entries."""
    with store.update(device) as results:
        before = results.entries
        results.entries = kept = [e for e in before if ops is not None and e.op not in ops]
        if ops is None:
            results.peaks = None
    drop_comparisons(store, device, ops)
    for folder in (store.studies(device, op) for op in ([None] if ops is None else ops)):
        if folder.exists():
            with writing(folder):
                shutil.rmtree(folder)
    return len(before) - len(kept)
