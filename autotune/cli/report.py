"""`autotune report`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import show, tell
from autotune.cluster import means_all
from autotune.contract import UsageError
from autotune.registry import load_registry
from autotune.store import user_store


def report(
    families: options.Families = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ] = Path("report.html"),
    device: Annotated[
        str, typer.Option(help="Only this device; by default all in the cache.")
    ] = "all",
    catalog: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show this workload's problems, by cost.")
    ] = None,
    plugin: options.Plugins = None,
) -> None:
    """Write what the cache holds as one page, which works offline."""
    try:
        from autotune.reports.page.render import render
    except ModuleNotFoundError as error:
        extra = 'in a clone of autotune: pip install ".[report]"'
        raise UsageError(f"the report needs {error.name}; {extra}") from None
    from autotune.reports.page.survey import survey  # Optuna is slow to import.

    cases = options.select_cases(families, catalog, None, None, None) if catalog else []
    store = user_store()
    surveys = survey(store, load_registry().select(families or ()), only=bool(families))
    if not means_all(device):
        wanted = store.path(options.open_device(device).device)
        surveys = [one for one in surveys if store.path(one.device) == wanted]
    if not surveys:
        tell(f"There are no such results in {store.folder} yet: `autotune run` makes them.")
    page = render(surveys, cases)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}") from None
    show(f"Wrote {output}")
