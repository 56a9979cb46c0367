"""`autotune cache`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.backends.binaries import delete_binaries, import_binary
from autotune.cli import options
from autotune.cli.devices import each_model
from autotune.cli.output import show, show_json, tell
from autotune.contract import Config, Device, UsageError
from autotune.paths import binaries_dir
from autotune.registry import Registry, load_registry
from autotune.reports.tables import table
from autotune.store import (
    Entry,
    Results,
    StoreError,
    attachments,
    entry_document,
    exports,
    maintenance,
    user_store,
    writing,
)
from autotune.tuning.settings import Settings
from autotune.tuning.status import EntryStatus, Status, entry_status, verify
from autotune.tuning.winner_binaries import winner_binaries

app = typer.Typer(help="Look at or change the stored results.", no_args_is_help=True)

_LABELS = ("problem", "dtype", "batch", "status", "config")


@app.command("show")
@each_model
def show_entries(
    families: options.Families = None,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Show what is stored for the device."""
    registry, model = load_registry(), options.open_device(device).device
    results, path = user_store().read(model), user_store().path(model)
    ops = registry.ops
    found = [entry_status(entry, ops, model) for entry in _chosen(results, registry, families)]
    if json:
        rows = [_row(one) for one in found]
        show_json({"device": model, "path": str(path), "peaks": results.peaks, "results": rows})
        return
    if found:
        lines = [(*_labels(one), _stored_time(one)) for one in found]
        show(table([*_LABELS, "µs"], lines, len(_LABELS)))
    show(f"{_entries(len(found))} in {path}")


@app.command("verify")
@each_model
def verify_entries(
    families: options.Families = None,
    timeout: Annotated[
        float,
        typer.Option(
            parser=options.seconds, metavar="SECONDS", help="For each compile and each check."
        ),
    ] = Settings.timeout,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Check and time the stored winners again, and say which are stale."""
    registry, backend = load_registry(), options.open_device(device)
    entries = _chosen(user_store().read(backend.device, strict=True), registry, families)
    found = []
    for one in verify(backend, entries, registry.ops, timeout):
        found.append(one)
        tell(": ".join(filter(None, (one.entry.id, one.status, one.reason))))
    times = [one.timing and one.timing.time_us for one in found]
    counts = Counter(one.status for one in found)
    if json:
        rows = [_row(one) | {"fresh_time_us": us} for one, us in zip(found, times, strict=True)]
        show_json({"device": backend.device, "results": rows})
    elif found:
        lines = [
            (*_labels(one), _stored_time(one), "" if us is None else f"{us:,.2f}")
            for one, us in zip(found, times, strict=True)
        ]
        show(table([*_LABELS, "stored µs", "µs now"], lines, len(_LABELS)))
    tell(", ".join([_entries(len(found)), *(f"{n} {status}" for status, n in counts.items())]))
    if unchecked := counts[Status.NO_PLUGIN]:
        tell(
            f"{_entries(unchecked)} could not be checked. Load a plugin with --plugin. A kernel or "
            "function of your own is checked by its `tune`, since only your program has its data."
        )
    if counts[Status.FAILED]:
        tell("`run --force` replaces a failed entry, and `cache clear` drops it.")
    if counts[Status.FAILED] or 0 < unchecked == len(found):
        raise typer.Exit(1)


@app.command("export")
@each_model
def export_entries(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Made, or updated if it is an export.")
    ],
    families: options.Families = None,
    studies: Annotated[
        bool, typer.Option("--studies", help="Add the searches, for others to learn from.")
    ] = False,
    binaries: Annotated[
        bool, typer.Option("--binaries", help="Add the winners' compiled kernels.")
    ] = False,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
) -> None:
    """Write the device's results to a file, for `import` on another machine."""
    registry, backend, store = load_registry(), options.open_device(device), user_store()
    ours = store.read(backend.device, strict=True)
    ours.entries = entries = _chosen(ours, registry, families)
    counts, journals = [_entries(len(entries))], {}
    if studies:
        journals = attachments.journals(store, backend.device, {entry.op for entry in entries})
        counts.append(_studies(len(journals)))
    binaries_of = partial(winner_binaries, backend, registry.ops)
    attached = exports.write_export(file, ours, journals, binaries_of, add_binaries=binaries)
    if attached.binaries:
        counts.append(_binaries(len(attached.binaries)))
    show(f"Exported {', '.join(counts)} to {file}")


@app.command("import")
def import_entries(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Exports or cache files.")],
    binaries: Annotated[
        bool,
        typer.Option("--binaries", help="Take the compiled kernels too. Your programs run them."),
    ] = False,
    plugin: options.Plugins = None,
) -> None:
    """Merge results into the cache, each file under the device that it was measured on."""
    registry, store = load_registry(), user_store()
    read = [_read(file) for file in files]  # All are read before any is used.
    for file, (theirs, attached) in zip(files, read, strict=True):
        with store.update(theirs.device) as ours:
            taken = maintenance.merge(ours, theirs, _currency(registry))
        counts = [f"{len(taken)} of {_entries(len(theirs.entries))}"]
        if attached.studies:
            new = attachments.import_studies(store, theirs.device, attached.studies)
            counts.append(f"{new} of {_studies(len(attached.studies))}")
        if attached.binaries and binaries:
            for key, content in attached.binaries.items():
                import_binary(key, attachments.unpack(content))
            counts.append(_binaries(len(attached.binaries)))
        show(f"Imported {', '.join(counts)} from {file} into {store.path(theirs.device)}")
        if attached.binaries and not binaries:
            tell("Its binaries are left out. They are code: add --binaries if you trust the file.")
        elif binaries and not attached.binaries:
            tell("It has no binaries. `cache export --binaries` adds them.")


@app.command()
@each_model
def clear(
    families: options.Families = None,
    binaries: Annotated[
        bool, typer.Option("--binaries", help="Delete the compiled kernels too.")
    ] = False,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
) -> None:
    """Forget the device's results, studies and peers' times, or those of some families."""
    registry, model, store = load_registry(), options.open_device(device).device, user_store()
    removed = maintenance.clear(store, model, _op_names(registry, families) if families else None)
    if binaries:
        with writing(binaries_dir()):
            delete_binaries()
    show(f"Removed {_entries(removed)} from {store.path(model)}")


def _currency(registry: Registry) -> maintenance.IsCurrent:
    ops = registry.ops

    def is_current(entry: Entry, device: Device) -> bool | None:
        status = entry_status(entry, ops, device).status
        return None if status == Status.NO_PLUGIN else status == Status.CURRENT

    return is_current


def _read(file: Path) -> tuple[Results, attachments.Attachments]:
    try:
        return exports.read_export(file)
    except StoreError as error:
        raise UsageError(str(error)) from error


def _op_names(registry: Registry, families: Sequence[str] | None) -> set[str]:
    return {op.name for family in registry.select(families or ()) for op in family.ops}


def _chosen(results: Results, registry: Registry, families: Sequence[str] | None) -> list[Entry]:
    ops = _op_names(registry, families)
    chosen = (entry for entry in results.entries if not families or entry.op in ops)
    return sorted(chosen, key=lambda entry: entry.id)


def _row(one: EntryStatus) -> dict[str, Any]:
    return entry_document(one.entry) | {"status": one.status, "reason": one.reason}


def _labels(one: EntryStatus) -> tuple[object, ...]:
    entry = one.entry
    variant = (entry.problem.get(field, "") for field in ("dtype", "batch"))
    return entry.id, *variant, one.status, Config.from_dict(entry.config)


def _stored_time(one: EntryStatus) -> str:
    return f"{one.entry.time_us:,.2f}" if one.status == Status.CURRENT else ""


def _counted(one: str, many: str, count: int) -> str:
    return f"{count:,} {one if count == 1 else many}"


_entries = partial(_counted, "entry", "entries")
_studies = partial(_counted, "study", "studies")
_binaries = partial(_counted, "binary", "binaries")
