"""`autotune check`."""

from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import complain, show, show_json, tell
from autotune.conformance import ConformanceRunner, Filter
from autotune.conformance.architecture import Usage, compile_for, device_model
from autotune.conformance.runner import TIMEOUT
from autotune.contract import WIDEST_ALIGNMENT, Device, UsageError
from autotune.registry import load_registry
from autotune.reports.tables import table

_CONFIG_HELP = "Only this config, as in 'window tile=2 vector=4'."
_ALIGNMENT_HELP = "Align the tensors to just this many bytes."
_ARCH_HELP = "Only compile, for this GPU, and report registers, spills and shared memory."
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
    arch: Annotated[str | None, typer.Option(metavar="sm_80", help=_ARCH_HELP)] = None,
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
    only, faults = Filter(op, sample, config, alignment), {} if families else registry.faults
    if arch is not None:
        model = device_model(arch)
        kernels = list(compile_for(model, chosen, only, seed, timeout))
        _show_usage(model, kernels, json)
        raise typer.Exit(int(any(kernel.error for kernel in kernels) or bool(faults)))
    backend = options.open_device(device)
    reports = []
    with ConformanceRunner(backend, seed, registry.files, timeout) as runner:
        for report in runner.reports(chosen, only):
            reports.append(report)
            for line in str(report).splitlines():
                (tell if json else show)(line)
    if json:
        show_json({"device": backend.device, "results": reports, "not_loaded": faults})
    raise typer.Exit(int(any(report.failures for report in reports) or bool(faults)))


def _show_usage(model: Device, kernels: list[Usage], json: bool) -> None:
    if json:
        show_json({"device": model, "results": kernels})
        return
    rows = [
        [k.op, k.config, k.kernel, k.registers, f"{k.spilled_bytes:,}", f"{k.shared_bytes:,}"]
        for k in kernels
        if not k.error
    ]
    show(table(["op", "config", "kernel", "registers", "spilled bytes", "shared bytes"], rows, 3))
    for kernel in kernels:
        if kernel.error:
            complain(f"{kernel.op}: {kernel.config}: {kernel.error}")
