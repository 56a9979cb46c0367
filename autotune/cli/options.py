"""The options that commands share, and what they select."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from autotune.backends import choose_backend
from autotune.backends.protocol import Backend
from autotune.cli.output import tell
from autotune.contract import DeviceError, UsageError
from autotune.registry import PLUGINS_VARIABLE
from autotune.tuning.cases import select_cases as select_cases


def _add_plugins(context: typer.Context, files: list[Path] | None) -> None:
    """List the files in the environment, where the registry and child processes find them."""
    if not files:
        return
    for file in files:
        if not file.is_file():
            raise UsageError(f"--plugin {file}: there is no such file")
        if os.pathsep in str(file.resolve()):
            raise UsageError(f"--plugin {file}: the path must not contain {os.pathsep!r}")
    before = os.environ.get(PLUGINS_VARIABLE, "")
    os.environ[PLUGINS_VARIABLE] = os.pathsep.join([before, *(str(f.resolve()) for f in files)])
    context.call_on_close(lambda: os.environ.update({PLUGINS_VARIABLE: before}))


_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}

Families = Annotated[
    list[str] | None, typer.Argument(metavar="FAMILY...", help="By default, all of them.")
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
DeviceName = Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or all.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the inputs and the search.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE", callback=_add_plugins, help="Load this Python file too."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_device(name: str) -> Backend:
    """The back end that `--device` asks for, announced with the reason for it."""
    try:
        backend, reason = choose_backend(name)
    except DeviceError as error:
        raise UsageError(f"--device {name}: {error}") from error
    except UsageError:
        raise UsageError(f"--device must be auto, cpu, cuda, cuda:N or all, not {name!r}") from None
    device = backend.device
    units = "multiprocessors" if device.is_gpu else "cores"
    model = f"{device.name}, {device.architecture}, {device.multiprocessors} {units}"
    tell(f"Device: {backend.name}, {model} ({reason})")
    return backend


def seconds(text: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(s|m|min|h|)", str(text).strip().lower())
    if not match or not float(match[1]):
        raise typer.BadParameter(f"{text!r} is not a time above zero, such as 90, 90s, 5m or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]
