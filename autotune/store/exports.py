"""An export: a cache file, with the studies and the compiled kernels that it may also carry."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from autotune.contract import Device, UsageError
from autotune.store.attachments import Attachments, pack, without_reasons
from autotune.store.codec import decoding, read_results, write_results
from autotune.store.files import DamagedFile, StoreError, locked, writing
from autotune.store.maintenance import supersede
from autotune.store.records import Entry, FailedCheck
from autotune.store.results import Results
from autotune.store.store import model_name

BinariesOf = Callable[[Sequence[Entry]], Mapping[str, Mapping[str, bytes]]]
"""Gives the files that each entry's calls need, by its `source` and then by their keys."""


def read_export(file: Path) -> tuple[Results, Attachments]:
    results = read_results(file)
    with decoding(file):
        attachments = msgspec.convert(_detach(results), Attachments)
    try:
        attachments.require_unpackable()
    except ValueError as error:
        raise DamagedFile(f"{file} is damaged: {error}") from error
    return results, attachments


def write_export(
    file: Path,
    results: Results,
    studies: Mapping[str, bytes],
    binaries_of: BinariesOf,
    *,
    add_binaries: bool,
) -> Attachments:
    """Write a new file, or update an earlier export for the same device. Return all it carries."""
    with writing(file):
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} is not a regular file")
        real = file.resolve()
    with locked(file, real.with_name(f".{real.name}.lock")):
        target, attached = _earlier_export(file, results.device)
        _detach(results)  # A cache that version 0.1 imported into has kept them as unknown keys.
        taken = supersede(target, results)
        _warn_of_wrong_winners(file, results.entries, target)
        target.entries = map(_without_reason, target.entries)
        journals = attached.studies | dict(studies)
        attached.studies = {name: without_reasons(each) for name, each in journals.items()}
        if attached.binaries or add_binaries:
            lacking = taken if attached.binaries else target.entries
            _update_binaries(attached, target, binaries_of([e for e in lacking if not e.failed]))
        try:
            attached.require_unpackable()
        except ValueError as error:
            raise StoreError(f"cannot write {file}: {error}") from error
        target.unknown |= msgspec.to_builtins(attached, order="deterministic")
        write_results(file, target)
    return attached


def _earlier_export(file: Path, device: Device) -> tuple[Results, Attachments]:
    if not file.exists() or not file.stat().st_size:
        return Results(device=device), Attachments()
    try:
        results, attachments = read_export(file)
    except StoreError as error:
        raise UsageError(f"{file} exists, and is not an export to merge into") from error
    if model_name(results.device) != model_name(device):
        raise UsageError(f"{file} holds results for another device, {results.device.name}")
    return results, attachments


def _warn_of_wrong_winners(file: Path, ours: Iterable[Entry], target: Results) -> None:
    for entry in ours:
        written = target.get(entry.op, entry.problem)
        if written and entry.source in written.known_wrong and not entry.failed:
            news = f"{file} says that the winner of {entry.id} is wrong, so it will not serve"
            warnings.warn(f"{news}; if that check was at fault, export to a new file", stacklevel=1)


def _without_reason(entry: Entry) -> Entry:
    """All but the outcome can quote the user's arrays."""
    if not entry.failed:
        return entry
    failed = FailedCheck(entry.failed.reason.partition(":")[0], entry.failed.source)
    return msgspec.structs.replace(entry, failed=failed)


def _update_binaries(
    attached: Attachments, results: Results, new: Mapping[str, Mapping[str, bytes]]
) -> None:
    """Add the `new` binaries, and drop those that only replaced or failed entries needed."""
    before, needed = attached.binaries_by_source, {}
    for source in {entry.source for entry in results.entries if not entry.failed}:
        if keys := {*before.get(source, ()), *new.get(source, ())}:
            needed[source] = sorted(keys)
    unneeded = set().union(*before.values()).difference(*needed.values())
    attached.binaries = {key: b for key, b in attached.binaries.items() if key not in unneeded}
    attached.binaries |= {key: pack(b) for files in new.values() for key, b in files.items()}
    attached.binaries_by_source = needed


def _detach(results: Results) -> dict[str, object]:
    keys = results.unknown.keys() & Attachments.__struct_fields__
    return {key: results.unknown.pop(key) for key in keys}
