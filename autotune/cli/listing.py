"""`autotune list`."""

from typing import Any

from autotune.catalogue import Case, read_catalogue
from autotune.cli import options
from autotune.cli.output import show, show_json, tell
from autotune.contract import AutotuneError, Config, Device, Family, Op
from autotune.dispatch import choose
from autotune.dispatch.stored import pinned_results
from autotune.registry import load_registry
from autotune.reports.tables import table
from autotune.runtime.plugin_errors import plugin_code
from autotune.store import problem_fields


def list_families(
    families: options.Families = None,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Show families, ops, spaces and problems, and what is tuned here."""
    registry = load_registry()
    chosen = registry.select(families or ())
    model = options.open_device(device).device
    pinned_results()  # A bad pin is one error, and not one for each problem.
    listings = [_listing(family, registry.ops, model) for family in chosen]
    if json:
        show_json({"device": model, "families": listings})
    else:
        for listing in listings:
            _show(listing)


def _listing(family: Family, ops: dict[str, Op[Any]], device: Device) -> dict[str, Any]:
    return {
        "name": family.name,
        "ops": {
            op.name: {
                name: {parameter: list(values) for parameter, values in algorithm.space.items()}
                for name, algorithm in op.algorithms.items()
            }
            for op in family.ops
        },
        "problems": [_problem(case, device) for case in read_catalogue(family.catalog, ops)],
    }


def _problem(case: Case, device: Device) -> dict[str, Any]:
    labels: dict[str, Any] = {
        "id": case.id,
        "op": case.op.name,
        "tags": case.tags,
        "problem": problem_fields(case.problem),
    }
    try:
        with plugin_code(f"planning {case.op.name}"):
            choice = choose(case.op, case.problem, device)
    except AutotuneError as error:
        tell(f"{case.id}: {error}")
        return labels | {"status": "no config", "config": None, "time_us": None}
    if choice.origin in ("sibling", "nearest", "default"):
        status = "untuned"
    elif choice.time_us is None:
        status = "stale"
    else:
        status = "tuned" if choice.origin == "user" else choice.origin
    return labels | {"status": status, "config": choice.config.as_dict(), "time_us": choice.time_us}


def _show(listing: dict[str, Any]) -> None:
    ops_by_spaces: dict[str, list[str]] = {}
    for op, algorithms in listing["ops"].items():
        spaces = "\n".join(f"{name}: {_space(space)}" for name, space in algorithms.items())
        ops_by_spaces.setdefault(spaces, []).append(op)
    ops = [("\n".join(names), spaces) for spaces, names in ops_by_spaces.items()]
    problems = [
        (
            row["id"],
            " ".join(row["tags"]),
            row["status"],
            Config.from_dict(row["config"]) if row["config"] else "",
            f"{row['time_us']:,.2f}" if row["time_us"] else "",
        )
        for row in listing["problems"]
    ]
    show(f"\n{listing['name']}\n")
    show(table(["ops", "algorithms and their spaces"], ops, 2))
    show("")
    show(table(["problem", "tags", "here", "config", "µs"], problems, 4))


def _space(space: dict[str, list[object]]) -> str:
    return " ".join(f"{name}={','.join(map(str, values))}" for name, values in space.items())
