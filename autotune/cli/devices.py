"""`--device all`, for the commands whose answer is the same on every GPU of a model."""

import functools
from collections.abc import Callable
from typing import Any

import typer

from autotune.cli.output import one_document
from autotune.cluster import local_backends, means_all


def each_model(command: Callable[..., None]) -> Callable[..., None]:
    """With `--device all`, run `command` on the first GPU of each model."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if not means_all(options["device"]):
            return command(**options)
        firsts = {backend.device: backend.name for backend in reversed(local_backends())}
        # With no GPU, `auto` takes the CPU and says why.
        names = [name.replace("cpu", "auto") for name in sorted(firsts.values())]
        raise typer.Exit(max(_status(command, options | {"device": name}) for name in names))

    return one_document(run)


def _status(command: Callable[..., None], options: dict[str, Any]) -> int:
    try:
        command(**options)
    except typer.Exit as end:
        return end.exit_code
    return 0
