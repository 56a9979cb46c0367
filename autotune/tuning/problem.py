"""Tunes one problem: a search, then a final among the best, then the entry to store."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Config
from autotune.measure.evaluator import Evaluator, outcome_of
from autotune.search.finalists import choose_winner, pick_finalists
from autotune.search.loop import SAMPLERS, search
from autotune.search.trial import Timing, Trial
from autotune.store import Entry, fingerprint, problem_fields, user_store
from autotune.studies.journal import Journal
from autotune.tuning.candidates import Candidates
from autotune.tuning.settings import Settings
from autotune.tuning.warm_start import find_starts

_CLEARLY_SLOWER = 1.1


class ProblemTuner:
    """Takes up the problem's study, or begins one. `evaluator` must hold the problem by `tune`."""

    def __init__(
        self,
        evaluator: Evaluator,
        case: Case,
        settings: Settings,
        on_trial: Callable[[Trial], None],
    ) -> None:
        self._lab, self._case, self._settings, self._on_trial = evaluator, case, settings, on_trial
        self._device = device = evaluator.backend.device
        self.candidates = candidates = Candidates(case, device, settings.timeout)
        self.same_bits = candidates.tolerance.same_bits
        self.journal = Journal(user_store(), device, case)
        earlier = self.journal.open(
            candidates.digest(),
            len(candidates),
            candidates.rejections,
            resume=not settings.force,
            versions=evaluator.backend.versions(),
        )
        # A sampled space may not yet hold the configs that an earlier run reached.
        candidates.admit(trial.config for trial in earlier)
        self.trials = {trial.config: trial for trial in earlier}
        self.resumed = len(earlier)
        self._checked: set[Config] = set()
        self._starts = find_starts(case, device, candidates)
        self._budget = settings.budget(device, len(candidates))
        # They compile while the reference is worked out.
        self._prepare([c for c in self._starts.first[: self._budget] if c not in self.trials])

    def tune(self, deadline: float) -> Entry | None:
        """The winner, or None if no candidate passed. The search stops at `deadline`."""
        candidates, settings = self.candidates, self._settings
        for trial in candidates.raised.values():
            if trial.config not in self.trials:
                self._record(trial)
        if self.same_bits:  # the first to pass sets the bits that the others must give
            self._check([*self._passed()][:1])

        sampler = SAMPLERS[settings.sampler](
            candidates, self._starts.first, self._budget, settings.seed
        )
        late = False
        for trial in search(sampler, self._measure, self._tried()):
            self._record(trial)
            if late := time.monotonic() > deadline:
                break
        fresh = self._final()
        self.journal.conclude(
            len(self._tried()), cut_short=late and len(self._tried()) < self._budget
        )
        return self._entry(choose_winner(fresh, self._starts.incumbents), fresh) if fresh else None

    def _prepare(self, configs: Sequence[Config]) -> None:
        if self._device.is_gpu:  # on the CPU, a compiler would compete with the kernel being timed
            self._lab.prepare(*(self.candidates.plans[config] for config in configs))

    def _measure(self, batch: Sequence[Config], likely: Sequence[Config] = ()) -> Iterator[Trial]:
        plans = self.candidates.plans
        # Enough to occupy the spare compilers until the next batch. Starts are no guesses.
        guesses = 2 * (self._lab.compilers.width - len(batch))
        self._prepare(
            [*batch, *(c for n, c in enumerate(likely) if n < guesses or c in self._starts.first)]
        )
        slow_us = _CLEARLY_SLOWER * min(self._passed().values(), default=math.inf)
        for trial in self._lab.try_all({config: plans[config] for config in batch}, slow_us):
            self._checked.add(trial.config)
            yield trial

    def _final(self) -> dict[Config, Timing]:
        """Fresh timings of the best and the incumbents. One that fails gives up its place."""
        self._check([config for config in self._starts.musts if config not in self.trials])
        while finalists := pick_finalists(self._passed(), self._starts.incumbents):
            self._check(finalists)
            if all(self.trials[config].timing for config in finalists):
                fresh = self._race(finalists)
                if len(fresh) == len(finalists) and self._winner_holds(fresh):
                    return fresh
        return {}

    def _winner_holds(self, fresh: dict[Config, Timing]) -> bool:
        winner = choose_winner(fresh, self._starts.incumbents)
        if failure := self._lab.second_look(winner, self.candidates.plans[winner]):
            self._record(failure)
        return not failure

    def _check(self, configs: Sequence[Config]) -> None:
        """Try those that this run has not: an earlier run's word is not enough for a winner."""
        for trial in self._measure([config for config in configs if config not in self._checked]):
            if trial.config not in self.trials or not trial.timing:
                self._record(trial)

    def _race(self, finalists: Sequence[Config]) -> dict[Config, Timing]:
        """Time finalists side by side; or, if that fails, one by one to find the culprit."""
        rough = self._passed()
        entrants = [(self.candidates.plans[config], rough[config]) for config in finalists]
        try:
            return dict(zip(finalists, self._lab.race(entrants), strict=True))
        except AutotuneError as error:
            if len(finalists) > 1:
                return {c: t for config in finalists for c, t in self._race([config]).items()}
            self._record(Trial(finalists[0], outcome_of(error), reason=f"in the final: {error}"))
            return {}

    def _record(self, trial: Trial) -> None:
        self.journal.add(self.candidates, trial)
        self.trials[trial.config] = trial
        self._on_trial(trial)

    def _tried(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.config in self.candidates.rows]

    def _passed(self) -> dict[Config, float]:
        return {trial.config: trial.timing.time_us for trial in self._tried() if trial.timing}

    def _entry(self, winner: Config, fresh: dict[Config, Timing]) -> Entry:
        case, default = self._case, fresh.get(self.candidates.defaults[0])
        return Entry(
            id=case.id,
            op=case.op.name,
            problem=problem_fields(case.problem),
            config=winner.as_dict(),
            time_us=round(fresh[winner].time_us, 3),
            spread_us=round(fresh[winner].spread_us, 3),
            default_time_us=round(default.time_us, 3) if default else None,
            error=float(f"{self.trials[winner].error:.2g}"),
            source=fingerprint(self.candidates.plans[winner]),
            versions=self._lab.backend.versions(),
        )
