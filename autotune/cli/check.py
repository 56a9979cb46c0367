"""`autotune check`."""

from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import show, show_json, tell
from autotune.conformance import ConformanceRunner, Filter
from autotune.conformance.runner import TIMEOUT
from autotune.contract import WIDEST_ALIGNMENT, UsageError
from autotune.registry import load_registry

_CONFIG_HELP = "Only this config, as in 'window tile=2 vector=4'."
_ALIGNMENT_HELP = "Align the tensors to just this many bytes."
_TIMEOUT_HELP = "Seconds allowed for one compile or one run."


def check(
    families: options.Families = None,
    op: Annotated[str | None, typer.Option(help="Only this op.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Only this sample, from 1.")] = None,
    config: Annotated[str | None, typer.Option(help=_CONFIG_HELP)] = None,
    alignment: Annotated[int | None, typer.Option(min=1, help=_ALIGNMENT_HELP)] = None,
    timeout: Annotated[
        float, typer.Option(parser=options.seconds, metavar="SECONDS", help=_TIMEOUT_HELP)
    ] = TIMEOUT,
    seed: options.Seed = 0,
    device: options.DeviceName = "auto",
    plugin: options.Plugins = None,
    json: options.Json = False,
) -> None:
    """Test a spread of configs on each op's sample problems."""
    if alignment and WIDEST_ALIGNMENT % alignment:
        raise UsageError(f"--alignment must be 1, 2, 4, 8 or 16, not {alignment}")
    registry = load_registry()
    chosen = registry.select(families or ())
    backend = options.open_device(device)
    reports = []
    with ConformanceRunner(backend, seed, registry.files, timeout) as runner:
        for report in runner.reports(chosen, Filter(op, sample, config, alignment)):
            reports.append(report)
            for line in str(report).splitlines():
                (tell if json else show)(line)
    faults = {} if families else registry.faults
    if json:
        show_json({"device": backend.device, "results": reports, "not_loaded": faults})
    raise typer.Exit(int(any(report.failures for report in reports) or bool(faults)))
