"""The `autotune` command."""

import sys
import warnings

import typer

from autotune.cli import bench, cache, check, doctor, listing, new, replay, run
from autotune.cli.output import complain, tell
from autotune.contract import AutotuneError, UsageError

app = typer.Typer(
    help="Tune CUDA kernels, check every candidate, and dispatch to the winners.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"token_normalize_func": str.lower, "help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("list")(listing.list_families)
app.command("bench")(bench.bench)
app.command("check")(check.check)
app.add_typer(cache.app, name="cache")
app.command("replay")(replay.replay)
app.command("new")(new.new)
app.command("doctor")(doctor.doctor)


def main() -> None:
    warnings.showwarning = lambda message, *where, **more: tell(f"warning: {message}")
    try:
        app(prog_name="autotune")
    except AutotuneError as error:
        complain(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
