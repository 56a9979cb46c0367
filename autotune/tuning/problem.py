"""One problem's search, wired to its candidates, its journal and the evaluator."""

import dataclasses
import time
from collections.abc import Callable, Mapping

from autotune.catalogue import Case
from autotune.contract import Config
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import Fixture
from autotune.search.search import Search
from autotune.search.trial import Outcome, Timing, Trial
from autotune.search.warm_start import WarmStart
from autotune.store import Entry, fingerprint, problem_fields
from autotune.studies.journal import Journal, StudyInfo
from autotune.tuning.candidates import Candidates
from autotune.tuning.objective import KernelObjective
from autotune.tuning.task import Task, TaskResult
from autotune.tuning.vote import outvoting


class ProblemSearch:
    """Fills in `result` as it goes."""

    def __init__(
        self,
        evaluator: Evaluator,
        case: Case,
        task: Task,
        result: TaskResult,
        on_trial: Callable[[Case, Trial], None] | None = None,
    ) -> None:
        self._case, self._settings, self._result = case, task.settings, result
        self._evaluator, self._backend, self._on_trial = evaluator, evaluator.backend, on_trial
        device = evaluator.backend.device
        self._candidates = candidates = Candidates(case, device, task.settings.timeout)
        self._journal = Journal(
            task.journal,
            candidates,
            self._info(),
            self._still_holds,
            resume=not task.settings.force,
        )
        earlier = self._journal.earlier
        candidates.admit(trial.config for trial in earlier)  # A sample may not hold them yet.
        self._trials = {trial.config: trial for trial in earlier}
        result.trials, result.resumed, result.sampled = earlier, len(earlier), candidates.sampled

        self._budget = task.settings.budget(device, len(candidates)) + self._journal.inherited
        warm_start = WarmStart.of(candidates.defaults, task.known, candidates.admit)
        budget = self._budget
        tries_all = budget >= len(candidates) and not (task.settings.time or candidates.sampled)
        objective = KernelObjective(evaluator, case, candidates, warm_start, budget, tries_all)
        self._search = Search(candidates, warm_start, objective, self._record, earlier)
        # The first candidates compile while the reference is worked out.
        first = [*warm_start.required, *warm_start.first[: self._budget]]
        objective.compile_ahead([config for config in first if config not in self._trials])

    def run(self, fixture: Fixture, deadline: float) -> None:
        search, settings = self._search, self._settings
        self._evaluator.load(fixture := dataclasses.replace(fixture, warm=settings.warm))
        for trial in self._candidates.raised.values():
            if trial.config not in self._trials:
                self._record(trial)
        if self._candidates.tolerance.same_bits:
            search.check_first_to_pass()
        search.explore(
            settings.sampler, self._budget, settings.seed, lambda: time.monotonic() > deadline
        )
        cut_short = len(search.trials) < min(self._budget, len(self._candidates))
        if dispute := self._outvoted(fixture) or self._undecided():
            self._result.failure = dispute
            # Until the user has settled it, no call may take either side for right.
            for trial in [trial for trial in search.trials.values() if trial.timing]:
                self._record(
                    Trial(trial.config, Outcome.WRONG, reason="most configs disagree with it")
                )
            return
        selected = search.select_winner(settings.metric)
        untried = len(self._candidates) - len(search.trials)
        self._result.exhausted = not (untried or self._candidates.sampled)
        self._journal.conclude(len(search.trials), cut_short=cut_short)
        if selected:
            self._result.entry = self._entry(*selected)
        else:
            first = self._result.trials[0]
            why = f"{first.config} {first.outcome}: {first.reason}"
            self._result.failure = f"no candidate passed; {why}"

    def _outvoted(self, fixture: Fixture) -> str | None:
        """How the other configs have outvoted the baseline, if they have."""
        result, trials = self._result, self._search.trials
        if self._settings.vote:
            plans = self._candidates.plans
            result.majority = outvoting(self._evaluator, fixture, plans, trials.values())
        if not result.majority:
            return None
        rival = result.majority[0]
        return (
            f"{len(result.majority)} of {len(trials)} configs agree with each other, and not "
            f"with the first, {self._case.op.reference}. With {rival}, {trials[rival].reason}. "
            "Say which is right, with expected= or baseline="
        )

    def _undecided(self) -> str | None:
        """How the configs lack the majority that they need, if they do."""
        trials = self._search.trials.values()
        wrong = [trial for trial in trials if trial.outcome is Outcome.WRONG]
        passed = sum(bool(trial.timing) for trial in trials)
        if not (self._settings.needs_majority and wrong) or passed > len(wrong):
            return None
        return (
            "its configs give different results, and no majority says which is right. "
            f"With {wrong[0].config}, {wrong[0].reason}. "
            "Mend or remove the wrong ones, or widen tolerance= if they only round differently"
        )

    def _record(self, trial: Trial) -> None:
        if plan := self._candidates.plans.get(trial.config):
            trial = dataclasses.replace(trial, source=fingerprint(plan))
        self._journal.add(trial)
        self._trials[trial.config] = trial
        self._result.trials = list(self._trials.values())
        if self._on_trial:
            self._on_trial(self._case, trial)

    def _still_holds(self, trial: Trial) -> bool:
        """Whether a trial of an earlier study ran the plan that its config has today."""
        admitted = self._candidates.admit([trial.config]) == [trial.config]
        return admitted and trial.source == fingerprint(self._candidates.plans[trial.config])

    def _info(self) -> StudyInfo:
        case, candidates = self._case, self._candidates
        # What one baseline called wrong may be right by another.
        baseline = [str(case.op.reference)] if isinstance(case.op.reference, Config) else []
        signature = case.op.tensors(case.problem)
        return StudyInfo(
            id=case.id,
            op=case.op.name,
            problem=problem_fields(case.problem),
            device=self._backend.device,
            candidates=len(candidates),
            sampled=candidates.sampled,
            rejections=dict(candidates.rejections),
            versions=self._backend.versions() | self._settings.conditions,
            tolerance="+".join([fingerprint(candidates.tolerance), *baseline]),
            bytes_read=signature.bytes_read,
            bytes_written=signature.bytes_written,
            source=candidates.digest(),
        )

    def _entry(self, winner: Config, timings: Mapping[Config, Timing]) -> Entry:
        case, default = self._case, timings.get(self._candidates.defaults[0])
        fastest = min(timings.values(), key=lambda timing: timing.time_us)
        return Entry(
            id=case.id,
            op=case.op.name,
            problem=problem_fields(case.problem),
            config=winner.as_dict(),
            time_us=round(timings[winner].time_us, 3),
            spread_us=round(timings[winner].spread_us, 3),
            default_time_us=round(default.time_us, 3) if default else None,
            energy_uj=_rounded(timings[winner].energy_uj),
            fastest_energy_uj=_rounded(fastest.energy_uj),
            error=float(f"{self._trials[winner].error:.2g}"),
            source=fingerprint(self._candidates.plans[winner]),
            versions=self._backend.versions() | self._settings.conditions,
        )


def _rounded(microjoules: float | None) -> float | None:
    return microjoules and round(microjoules, 2)
