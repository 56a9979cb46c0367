"""`autotune cache`."""

import shutil
from typing import Annotated, Any

import msgspec
import typer

from autotune.catalogue import decode_problem
from autotune.cli import options
from autotune.cli.output import show, show_json
from autotune.contract import Config, Device, Op
from autotune.registry import load_registry
from autotune.reports.tables import table
from autotune.store import Entry, user_store

app = typer.Typer(help="Look at or change the stored results.", no_args_is_help=True)


@app.command("show")
def show_entries(
    families: options.Families = None,
    device: options.DeviceName = "auto",
    json: options.Json = False,
) -> None:
    """Show what is stored for the device."""
    registry = load_registry()
    wanted = {op.name for family in registry.select(families or ()) for op in family.ops}
    model = options.open_device(device).device
    results, path = user_store().read(model), user_store().path(model)
    rows = [
        msgspec.to_builtins(entry) | {"status": _status(entry, registry.ops.get(entry.op), model)}
        for entry in results.entries
        if entry.op in wanted or not families
    ]
    if json:
        show_json({"device": model, "path": str(path), "peaks": results.peaks, "results": rows})
        return
    lines = [
        (
            row["id"],
            row["problem"].get("dtype", ""),
            row["status"],
            Config.from_dict(row["config"]),
            f"{row['time_us']:,.2f}" if row["status"] == "current" else "",
        )
        for row in rows
    ]
    if lines:
        show(table(["problem", "dtype", "status", "config", "µs"], lines, 4))
    show(f"{len(lines)} entries in {path}")


@app.command()
def clear(
    families: options.Families = None,
    device: options.DeviceName = "auto",
    binaries: Annotated[
        bool, typer.Option("--binaries", help="Delete the compiled kernels too.")
    ] = False,
) -> None:
    """Forget the device's results, or those of some families."""
    doomed = {op.name for family in load_registry().select(families or ()) for op in family.ops}
    store = user_store()
    with store.update(options.open_device(device).device) as results:
        before = len(results.entries)
        results.entries = [e for e in results.entries if families and e.op not in doomed]
        if not families:
            results.peaks = None
    if binaries:
        shutil.rmtree(store.folder / "binaries", ignore_errors=True)
    show(f"Removed {before - len(results.entries)} entries.")


def _status(entry: Entry, op: Op[Any] | None, device: Device) -> str:
    if not op:
        return "no plugin"
    try:
        problem = decode_problem(op, entry.problem)
    except (ValueError, msgspec.ValidationError):
        return "stale"
    return "current" if entry.is_current(op, problem, device) else "stale"
