"""The configs that a search tries first: the plugin's defaults, and winners from elsewhere."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autotune.catalogue import Case
from autotune.contract import Config, Device
from autotune.store import (
    Entry,
    Results,
    StoreError,
    problem_fields,
    read_results,
    shipped_store,
    user_store,
)
from autotune.store.nearest import NearestIndex
from autotune.tuning.candidates import Candidates

_FROM_DEFAULTS = 8
_FROM_EACH_SOURCE = 3
_CONSIDERED = 32


@dataclass(frozen=True)
class Starts:
    incumbents: list[Config]
    """What dispatch picks today, and the default. They stay unless they are clearly beaten."""
    musts: list[Config]
    """Those, and this problem's winners on any device. No budget or clock cuts them off."""
    first: list[Config]
    """Those, and the other good guesses, in the order to try them."""


def find_starts(case: Case, device: Device, candidates: Candidates) -> Starts:
    """Stale entries count as much as current ones."""

    def winners(entries: Iterable[Entry]) -> list[Config]:
        configs = candidates.admit([Config.from_dict(entry.config) for entry in entries])
        return _distinct(configs)[:_FROM_EACH_SOURCE]

    def entries(files: Iterable[Results]) -> list[Entry]:
        return [entry for file in files for entry in file.entries if entry.op == case.op.name]

    files = sorted(_all_results(), key=lambda results: _distance(device, results.device))
    fields, known = problem_fields(case.problem), entries(files)
    others = [entry for entry in known if entry.problem != fields]
    other_dtypes = [e for e in others if e.problem | {"dtype": fields.get("dtype")} == fields]
    here = entries(file for file in files if file.device == device)

    stored = winners(entry for entry in here if entry.problem == fields)[:1]
    default = candidates.defaults[:1]
    musts = _distinct(default, stored, winners(e for e in known if e.problem == fields))
    near = winners(NearestIndex(others).nearest(fields, _CONSIDERED))
    first = _distinct(musts, winners(other_dtypes), _leading_defaults(candidates), near)
    return Starts(stored + default, musts, first)


def _leading_defaults(candidates: Candidates) -> list[Config]:
    """Each algorithm's first default, and the first few. A long list would eat the budget."""
    defaults = _distinct(candidates.defaults)
    firsts = {config.algorithm: config for config in reversed(defaults)}.values()
    return _distinct([c for c in defaults if c in firsts], defaults[:_FROM_DEFAULTS])


def _distinct(*lists: list[Config]) -> list[Config]:
    return list(dict.fromkeys(config for configs in lists for config in configs))


def _all_results() -> Iterator[Results]:
    for path in (*user_store().files(), *shipped_store().files()):
        with contextlib.suppress(StoreError):  # a hint is not worth failing for
            yield read_results(path)


def _distance(ours: Device, theirs: Device) -> tuple[bool, bool, int]:
    return ours.is_gpu != theirs.is_gpu, ours != theirs, abs(ours.capability - theirs.capability)
