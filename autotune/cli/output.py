"""Where the command line's words go: results to standard output, all else to standard error."""

import contextlib
import ctypes
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from rich.console import Console, RenderableType

from autotune.reports.figures import FORMAT
from autotune.reports.tables import plain
from autotune.store.records import builtin

_PIPED_WIDTH = 200  # At this width, a table in a log file keeps each row on one line.

_documents: list[dict[str, object]] = []


def console(*, stderr: bool = False) -> Console:
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, width=None if terminal else _PIPED_WIDTH)


def show(result: RenderableType) -> None:
    if isinstance(result, str):
        console().print(plain(result), soft_wrap=True)
    else:
        console().print(result)


def show_json(document: Mapping[str, object]) -> None:
    """Give one device model's document to the `one_document` around the command."""
    _documents.append({"format": FORMAT, **document})


def one_document(command: Callable[..., None]) -> Callable[..., None]:
    """With `--json`, print only the first model's document, with any more under `others`."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if not options.get("json"):
            return command(**options)
        _documents.clear()
        try:
            with _prints_diverted():
                command(**options)
        finally:
            if _documents:
                first, *others = msgspec.to_builtins(_documents, enc_hook=builtin)
                whole = first | {"others": others} if others else first
                print(json.dumps(whole, indent=2, ensure_ascii=False), flush=True)

    return run


def tell(news: object) -> None:
    console(stderr=True).print(plain(news), soft_wrap=True)


def complain(problem: object) -> None:
    console(stderr=True).print(plain("error:", "bold red"), plain(problem), soft_wrap=True)


@contextlib.contextmanager
def _prints_diverted() -> Iterator[None]:
    """Send a plugin's `print`, and a kernel's `printf`, to standard error."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)
