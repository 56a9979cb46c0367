"""The live display of `autotune run`."""

import math

from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from autotune.catalogue import Case
from autotune.cli.output import console
from autotune.contract import Device
from autotune.reports.tables import plain
from autotune.search.trial import Trial
from autotune.tuning.task import TuneResult


class RunProgress(Progress):
    """A live line for the problem in hand, under one line for each that is finished."""

    def __init__(self, problems: int) -> None:
        errors = console(stderr=True)
        super().__init__(
            SpinnerColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=errors,
            transient=True,
            disable=not errors.is_terminal,
            redirect_stdout=False,
        )
        self._task = self.add_task("working", total=problems)
        self._problems = problems
        self._tried, self._best_us = 0, math.inf

    def count(self, case: Case, trial: Trial) -> None:
        self._tried += 1
        self._best_us = min(self._best_us, trial.timing.time_us if trial.timing else math.inf)
        best = f", best {self._best_us:,.2f} µs" if self._best_us < math.inf else ""
        line = plain(f"{case.id}: {self._tried} candidates{best}")
        self.update(self._task, description=line.plain)

    def finish(self, tuned: TuneResult, model: Device, models: int) -> None:
        if not tuned.entry:
            news = "failed"
        elif tuned.skipped:
            news = "already tuned"
        else:
            timing = f"{tuned.entry.time_us:,.2f} ± {tuned.entry.spread_us:,.2f} µs"
            resumed = f", {tuned.resumed} of them from an earlier run" if tuned.resumed else ""
            news = f"{timing}, the best of {len(tuned.trials)} candidates{resumed}"
            news += ", from a sample of the space" if tuned.sampled else ""
        where = f" on {model.name}" if models > 1 else ""
        self.say(f"{tuned.case.id}{where}: {news}")
        self.update(self._task, advance=1, total=models * self._problems, description="working")
        self._tried, self._best_us = 0, math.inf

    def say(self, news: str) -> None:
        self.console.print(plain(news), soft_wrap=True)
