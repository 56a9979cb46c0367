"""`autotune new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.output import show
from autotune.scaffold import write_plugin


def new(
    name: Annotated[Path, typer.Argument(help="The plugin's name, and the folder to create.")],
) -> None:
    """Write an installable plugin that is ready to tune."""
    for file in write_plugin(name):
        show(f"Wrote {file}")
    # Without a slash, pip would look for the name in its index.
    folder = shlex.quote(str(name) if name.is_absolute() else f"./{name}")
    show("Next:")
    show(f"  pip install --editable {folder}")
    show(f"  autotune check {name.name.lower()}")
    show(f"  autotune run {name.name.lower()}")
