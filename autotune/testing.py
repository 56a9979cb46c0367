"""`autotune check`, for a plugin's own test suite."""

from collections.abc import Iterable
from pathlib import Path

from autotune.backends import choose_backend
from autotune.conformance import ConformanceRunner, Filter
from autotune.registry import load_registry

__all__ = ["check"]


def check(
    family: str,
    *,
    op: str | None = None,
    device: str = "auto",
    seed: int = 0,
    plugins: Iterable[str | Path] = (),
) -> None:
    """Raise `AssertionError`, with a command for each failure, unless `family` conforms.

    `plugins` are files to load beside the installed plugins.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    registry = load_registry([plugins] if isinstance(plugins, str | Path) else plugins)
    families = registry.select([family])
    with ConformanceRunner(choose_backend(device)[0], seed, registry.files) as runner:
        failed = [report for report in runner.reports(families, Filter(op)) if report.failures]
    if failed:
        raise AssertionError("\n\n".join(map(str, failed)))
