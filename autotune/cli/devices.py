"""`--device all`, for the commands whose answer is the same on every GPU of a model."""

import contextlib
import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import typer

from autotune.cli.output import show_json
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
        if not options.get("json"):
            raise typer.Exit(max(_status(command, options | {"device": name}) for name in names))
        statuses, documents = [], []
        for name in names:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                statuses.append(_status(command, options | {"device": name}))
            documents.append(msgspec.json.decode(printed.getvalue()))
        show_documents(documents)
        raise typer.Exit(max(statuses))

    return run


def show_documents(documents: Sequence[dict[str, Any]]) -> None:
    """The first model's document, with those of any more under `others`."""
    first, *others = documents
    show_json(first | {"others": others} if others else first)


def _status(command: Callable[..., None], options: dict[str, Any]) -> int:
    try:
        command(**options)
    except typer.Exit as end:
        return end.exit_code
    return 0
