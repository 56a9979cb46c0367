"""A catalogue as a workload: what each problem costs over all of its calls."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from autotune.catalogue import Case
from autotune.reports.page.survey import Finding, Survey
from autotune.store import describes


@dataclass(frozen=True)
class Cost:
    case: Case
    finding: Finding | None
    """What the cache holds of the problem, if anything."""

    @property
    def total_us(self) -> float:
        """Zero if the problem has no current time."""
        figures = self.finding.figures if self.finding else {}
        return float(self.case.count * figures.get("time_us", 0))


def costs(survey: Survey, cases: Iterable[Case]) -> list[Cost]:
    """The costliest first."""

    def finding_of(case: Case) -> Finding | None:
        of_op = (finding for finding in survey.findings if finding.op == case.op.name)
        return next((each for each in of_op if describes(each.problem, case.problem)), None)

    found = [Cost(case, finding_of(case)) for case in cases]
    return sorted(found, key=lambda cost: -cost.total_us)


def narrowed(survey: Survey, cases: Iterable[Case]) -> Survey:
    """The survey with only the workload's problems."""
    kept = {id(cost.finding) for cost in costs(survey, cases)}
    return dataclasses.replace(survey, findings=[f for f in survey.findings if id(f) in kept])
