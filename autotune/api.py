"""`autotune run`, from Python."""

import os
from collections.abc import Sequence
from time import monotonic

from autotune.backends import choose_backend
from autotune.cluster import local_backends, local_executor, means_all
from autotune.contract import AutotuneError, UsageError, per_axis
from autotune.dispatch import Choice, choose, forget_choices
from autotune.paths import user_path
from autotune.tuning.cases import select_cases
from autotune.tuning.races import race_layers
from autotune.tuning.scheduler import Scheduler
from autotune.tuning.settings import checked_settings


def tune(
    *families: str,
    catalog: str | os.PathLike[str] | None = None,
    problem: str | Sequence[str] = (),
    dtype: str | None = None,
    batch: int | None = None,
    trials: int | None = None,
    time: float | None = None,
    seed: int = 0,
    force: bool = False,
    device: str = "auto",
    objective: str = "time",
) -> list[Choice]:
    """Tune and store problems, and return what calls in this process get from now on.

    The arguments are as in `autotune run`. If a problem gets no correct config, the others are
    still tuned and stored, and then `AutotuneError` says what failed. With `device="all"`, the
    choices are those for the first GPU.
    """
    start = monotonic()
    for family in families:
        if not isinstance(family, str) or family.lower().endswith(".toml"):
            raise UsageError(f"{family!r} is no family's name; pass a file as catalog=")
    settings = checked_settings(trials, time, seed, force, objective)
    if batch is not None:
        (batch,) = per_axis("batch", batch, 1)
    path = None if catalog is None else user_path(catalog)
    patterns = [problem] if isinstance(problem, str) else problem
    cases = select_cases(families, path, patterns, dtype, batch, to_tune=True)

    backends = local_backends() if means_all(str(device)) else [choose_backend(str(device))[0]]
    scheduler = Scheduler(local_executor(backends, settings), cases, settings, start)
    results = [result for _, result in scheduler.run()]
    forget_choices()  # Another process may have tuned what was skipped here.
    race_layers(backends, cases)
    if failures := [f"{tuned.case.id}: {tuned.failure}" for tuned in results if not tuned.entry]:
        raise AutotuneError("\n".join(failures))
    return [choose(case.op, case.problem, backends[0].device) for case in cases]
