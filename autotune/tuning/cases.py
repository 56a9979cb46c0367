"""Which problems a command, or `autotune.tune`, was asked for."""

from collections.abc import Sequence
from pathlib import Path

from autotune.catalogue import Case, pick, read_catalogue, vary
from autotune.contract import UsageError
from autotune.dispatch import dispatched_ops
from autotune.registry import load_registry


def select_cases(
    families: Sequence[str] | None,
    catalog: Path | None,
    problems: Sequence[str] | None,
    dtype: str | None,
    batch: int | None,
    *,
    to_tune: bool = False,
) -> list[Case]:
    """Unless problems are named, those `to_tune` are only each family's default ones."""
    registry = load_registry()
    chosen = registry.select(families or ())
    if catalog:
        # A script can tune the ops that it defines itself, without making a plugin of them.
        cases = read_catalogue(catalog, dispatched_ops | registry.ops)
        if families:
            ops = {op for family in chosen for op in family.ops}
            cases = [case for case in cases if case.op in ops]
    else:
        cases = []
        for family in chosen:
            patterns = family.default_problems if to_tune and not problems else ()
            cases += pick(read_catalogue(family.catalog, registry.ops), patterns)
    if not cases:
        names = ", ".join(family.name for family in chosen)
        raise UsageError(f"{catalog or 'the catalogue'} has no problems for {names}")
    dtype = dtype and dtype.strip().lower()
    picked = pick(cases, problems or ())
    for name, value in (("dtype", dtype), ("batch", batch)):
        if value is not None and not any(hasattr(case.problem, name) for case in picked):
            raise UsageError(f"none of the chosen problems has a {name} to set")
    return [vary(case, dtype=dtype, batch=batch) for case in picked]
