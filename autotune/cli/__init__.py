"""The `autotune` command."""

import contextlib
import io
import sys
import warnings
from typing import Annotated

import typer

import autotune
from autotune.cli import bench, cache, check, doctor, listing, new, replay, report, run
from autotune.cli.devices import each_model
from autotune.cli.output import complain, one_document, show, tell
from autotune.contract import AutotuneError, UsageError

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"token_normalize_func": str.lower, "help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        show(f"autotune {autotune.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tune CUDA kernels, check every candidate, and dispatch to the winners."""


app.command("run")(one_document(run.run))
app.command("list")(each_model(listing.list_families))
app.command("bench")(each_model(bench.bench))
app.command("check")(each_model(check.check))
app.add_typer(cache.app, name="cache")
app.command("report")(report.report)
app.command("replay")(one_document(replay.replay))
app.command("new")(new.new)
app.command("doctor")(one_document(doctor.doctor))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8, and a table may hold any id.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *where, **more: tell(f"warning: {message}")
    try:
        app(prog_name="autotune")
    except AutotuneError as error:
        complain(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:  # Redirected output may have filled the disk.
        complain(error)
        with contextlib.suppress(OSError):
            sys.stdout.close()  # Otherwise Python fails to flush it once more.
        sys.exit(1)
