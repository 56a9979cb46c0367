"""The configs that a search tries first: the plugin's defaults, and winners from elsewhere."""

import contextlib
from collections.abc import Iterator

from autotune.catalogue import Case
from autotune.contract import Config, Device
from autotune.dispatch.nearest import nearest
from autotune.store import (
    Results,
    StoreError,
    problem_fields,
    read_results,
    shipped_store,
    user_store,
)
from autotune.tuning.candidates import Candidates

_FROM_DEFAULTS = 8
_FROM_DEVICES = 3
_FROM_PROBLEMS = 3
_CONSIDERED = 32


def leading_defaults(candidates: Candidates) -> list[Config]:
    """The first few defaults, and each algorithm's first. A long list would eat the budget."""
    defaults = list(dict.fromkeys(candidates.defaults))
    firsts = {config.algorithm: config for config in reversed(defaults)}.values()
    return [c for rank, c in enumerate(defaults) if rank < _FROM_DEFAULTS or c in firsts]


def warm_starts(case: Case, device: Device, candidates: Candidates) -> list[Config]:
    """This problem's winners on any device, stale or not, and then the nearest problems'."""
    files = sorted(_all_results(), key=lambda results: _distance(device, results.device))
    same = [entry for results in files if (entry := results.find(case.op, case.problem))]
    others = [e for results in files for e in results.entries if e.op == case.op.name]
    near = nearest(problem_fields(case.problem), [e for e in others if e not in same], _CONSIDERED)
    starts: list[Config] = []
    for entries, count in ((same, _FROM_DEVICES), (near, _FROM_PROBLEMS)):
        wanted = len(starts) + count
        for config in candidates.admit(Config.from_dict(entry.config) for entry in entries):
            if config not in starts:
                starts.append(config)
            if len(starts) == wanted:
                break
    return starts


def _all_results() -> Iterator[Results]:
    for path in (*user_store().files(), *shipped_store().files()):
        with contextlib.suppress(StoreError):  # a hint is not worth failing for
            yield read_results(path)


def _distance(ours: Device, theirs: Device) -> tuple[bool, bool, int]:
    return ours.is_gpu != theirs.is_gpu, ours != theirs, abs(ours.capability - theirs.capability)
