"""The options that commands share, and what they select."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.backends import choose_backend
from autotune.backends.protocol import Backend
from autotune.catalogue import Case, pick, read_catalogue, vary
from autotune.cli.output import tell
from autotune.contract import DeviceError, UsageError
from autotune.registry import load_registry

Families = Annotated[
    list[str] | None, typer.Argument(metavar="[FAMILY]...", help="By default, all of them.")
]
Problems = Annotated[
    list[str] | None,
    typer.Option("--problem", metavar="GLOB", help="Only problems with such an id or tag."),
]
Catalog = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Take the problems from this TOML file.")
]
Dtype = Annotated[str | None, typer.Option(help="Give the problems this dtype.")]
Batch = Annotated[int | None, typer.Option(min=1, help="Give the problems this batch size.")]
DeviceName = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the inputs and the search.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def select_cases(
    families: Sequence[str] | None,
    catalog: Path | None,
    problems: Sequence[str] | None,
    dtype: str | None,
    batch: int | None,
) -> list[Case]:
    registry = load_registry()
    chosen = registry.select(families or ())
    if catalog:
        ops = {op for family in chosen for op in family.ops}
        cases = [case for case in read_catalogue(catalog, registry.ops) if case.op in ops]
    else:
        cases = [case for family in chosen for case in read_catalogue(family.catalog, registry.ops)]
    if not cases:
        names = ", ".join(family.name for family in chosen)
        raise UsageError(f"{catalog or 'the catalogue'} has no problems for {names}")
    dtype = dtype and dtype.strip().lower()
    return [vary(case, dtype=dtype, batch=batch) for case in pick(cases, problems or ())]


def open_device(name: str) -> Backend:
    """The back end that `--device` asks for, announced with the reason for it."""
    try:
        backend, reason = choose_backend(name)
    except DeviceError as error:
        raise UsageError(f"--device {name}: {error}") from error
    device = backend.device
    units = "multiprocessors" if device.is_gpu else "cores"
    model = f"{device.name}, {device.architecture}, {device.multiprocessors} {units}"
    tell(f"Device: {backend.name}, {model} ({reason})")
    return backend
