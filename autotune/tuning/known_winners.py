"""Looks through the user's and the shipped results for configs to start a search from."""

from collections.abc import Iterable

from autotune.catalogue import Case
from autotune.contract import Config, Device
from autotune.search.warm_start import KnownWinners
from autotune.store import Entry, Results, describes, problem_fields
from autotune.store.nearest import NearestIndex

_MOST_SIMILAR = 32


def known_winners(case: Case, device: Device, files: Iterable[Results]) -> KnownWinners:
    files = sorted(files, key=lambda results: _distance(device, results.device))
    op, problem, fields = case.op, case.problem, problem_fields(case.problem)
    similar = (
        entry
        for file in files
        for entry in file.nearest(op.name, fields, _MOST_SIMILAR)
        if not describes(entry.problem, problem)
    )
    other_dtypes = (
        entry
        for file in files
        for dtype in sorted(file.dtypes(op.name) - {fields.get("dtype")})
        for entry in file.nearest(op.name, fields | {"dtype": dtype}, 1)
        if entry.problem.items() <= (fields | {"dtype": dtype}).items()
    )
    return KnownWinners(
        here=_configs(file.find(op, problem) for file in files if file.device == device),
        elsewhere=_configs(file.find(op, problem) for file in files),
        other_dtypes=_configs(other_dtypes),
        similar_problems=_configs(NearestIndex(similar).nearest(fields, _MOST_SIMILAR)),
    )


def _configs(entries: Iterable[Entry | None]) -> list[Config]:
    return [Config.from_dict(entry.config) for entry in entries if entry]


def _distance(ours: Device, theirs: Device) -> tuple[bool, bool, int]:
    return ours.is_gpu != theirs.is_gpu, ours != theirs, abs(ours.capability - theirs.capability)
