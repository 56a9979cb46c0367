"""What a search leaves in its problem's entry: a winner, and the configs that must never serve."""

import contextlib

import msgspec

from autotune.catalogue import Case
from autotune.contract import AutotuneError, Config, Device
from autotune.runtime.plugin_errors import plugin_code
from autotune.search.trial import Outcome, Trial
from autotune.store import Entry, FailedCheck, fingerprint, problem_fields
from autotune.tuning.task import TaskResult

FAILED_CHECK = (Outcome.WRONG, Outcome.CRASHED)


def has_failed_check(trial: Trial) -> bool:
    return trial.outcome in FAILED_CHECK and bool(trial.source)


def entry_after(case: Case, model: Device, result: TaskResult, former: Entry | None) -> Entry:
    """The entry to store, for a search that has a winner or a config that failed its check."""
    failures = {trial.source: trial for trial in result.trials if has_failed_check(trial)}
    entry = result.entry or former or _without_a_winner(case, next(iter(failures.values())))
    if not result.entry:
        with contextlib.suppress(AutotuneError), plugin_code("planning"):
            plan = case.op.plan(case.problem, model, Config.from_dict(entry.config))
            if trial := failures.get(fingerprint(plan)):
                failed = FailedCheck(f"{trial.outcome}: {trial.reason}", trial.source)
                entry = msgspec.structs.replace(entry, failed=failed)
    # A config that passes is cleared, since the fault may have lain in the earlier reference.
    judged = {str(t.config) for t in result.trials if t.timing or has_failed_check(t)}
    earlier = former.known_wrong if former else {}
    wrong = {source: config for source, config in earlier.items() if config not in judged}
    wrong |= {source: str(trial.config) for source, trial in failures.items()}
    if result.entry:
        wrong.pop(entry.source, None)
    return msgspec.structs.replace(entry, wrong=wrong)


def _without_a_winner(case: Case, trial: Trial) -> Entry:
    return Entry(
        id=case.id,
        op=case.op.name,
        problem=problem_fields(case.problem),
        config=trial.config.as_dict(),
        time_us=0.0,
        spread_us=0.0,
        default_time_us=None,
        error=0.0,
        source=trial.source,
        versions={},
    )
