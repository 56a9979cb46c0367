"""What the scheduler asks of a tuner, and what it gets back. Both can cross between processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from autotune.catalogue import Case, decode_problem
from autotune.contract import AutotuneError, Config, Op
from autotune.search.trial import Trial
from autotune.search.warm_start import KnownWinners
from autotune.store import Entry, Fields, problem_fields
from autotune.tuning.settings import Settings


@dataclass(frozen=True)
class CaseRef:
    """A case without its op, which cannot be pickled. Another process loads its own plugins."""

    id: str
    op: str
    problem: Fields

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(case.id, case.op.name, problem_fields(case.problem))

    def resolve(self, ops: Mapping[str, Op[Any]]) -> Case:
        if self.op not in ops:
            raise AutotuneError(f"it lacks the plugin for {self.op}")
        return Case(self.id, ops[self.op], decode_problem(ops[self.op], self.problem))


@dataclass(frozen=True)
class Task:
    """All that a tuner needs besides the case. It reads no cache file, and writes none."""

    settings: Settings
    journal: Path
    known: KnownWinners = field(default_factory=KnownWinners)
    search_seconds: float = float("inf")
    """After this long, no new candidate is tried and the finalists are timed."""
    most_seconds: float = float("inf")
    """After this long, even that is abandoned."""


@dataclass(kw_only=True)
class TaskResult:
    entry: Entry | None = None
    failure: str = ""
    """Why there is no entry."""
    out_of_time: bool = False
    trials: list[Trial] = field(default_factory=list)
    resumed: int = 0
    """How many of the trials an earlier run made."""
    sampled: bool = False
    """Whether the search saw only a sample of the space."""
    exhausted: bool = False
    """Whether every valid config has been tried."""
    majority: list[Config] = field(default_factory=list)
    """The configs that outvoted the baseline, if any did."""


@dataclass(kw_only=True)
class TuneResult(TaskResult):
    """What a run did about one problem."""

    case: Case
    skipped: bool = False
    """Whether the entry was already there, and current."""
    study: Path | None = None
