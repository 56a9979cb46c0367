"""What `--device all` stands for."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from autotune.cli.output import one_document
from autotune.cluster import local_backends, means_all


def device_names(device: str, *, one_a_model: bool = False) -> list[str]:
    if not means_all(device):
        return [device]
    backends = local_backends()
    if one_a_model:
        backends = list({backend.device: backend for backend in reversed(backends)}.values())
    # With no GPU, `auto` takes the CPU and says why.
    return sorted(backend.name.replace("cpu", "auto") for backend in backends)


def each_model(command: Callable[..., None]) -> Callable[..., None]:
    """With `--device all`, run `command` on the first GPU of each model."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        names = device_names(options["device"], one_a_model=True)
        raise typer.Exit(max(_status(command, options | {"device": name}) for name in names))

    return one_document(run)


def _status(command: Callable[..., None], options: dict[str, Any]) -> int:
    try:
        command(**options)
    except typer.Exit as end:
        return end.exit_code
    return 0
