"""Looks through the user's and the shipped results for what a search can start from."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from autotune.catalogue import Case
from autotune.contract import Config, Device, Op
from autotune.dispatch.older_entries import with_defaults
from autotune.search.warm_start import KnownWinners
from autotune.store import Entry, Fields, Results, StoreError, describes, problem_fields
from autotune.store.nearest import NearestIndex
from autotune.studies.paths import JournalPaths

_MOST_SIMILAR = 32
_MOST_STUDIES = 3
_LEAST_TRIALS = 8  # A shorter study says little more than its winner does.

Found = list[tuple[Device, Entry]]


def known_winners(
    case: Case, device: Device, files: Iterable[Results], journals: JournalPaths
) -> KnownWinners:
    files = sorted(files, key=lambda results: _distance(device, results.device))
    op, problem, fields = case.op, case.problem, problem_fields(case.problem)
    same = [(file.device, entry) for file in files if (entry := file.find(op, problem))]
    other_dtypes = [(f.device, e) for f in files for e in _in_other_dtypes(f, op, fields)]
    similar = _similar(files, op, problem)
    related = [(model, entry) for model, entry in same if model != device] + other_dtypes + similar
    studies = _studies([each for each in related if each[0].is_gpu == device.is_gpu], journals)
    return KnownWinners(
        here=_configs([(model, entry) for model, entry in same if model == device]),
        elsewhere=_configs(same),
        other_dtypes=_configs(other_dtypes),
        similar_problems=_configs(similar),
        studies=list(itertools.islice(studies, _MOST_STUDIES)),
    )


def _similar(files: Iterable[Results], op: Op[Any], problem: object) -> Found:
    """The entries come back as they were stored, because their fields name their journals."""
    fields = problem_fields(problem)
    found = [
        (file.device, entry)
        for file in files
        for entry in file.nearest(op.name, fields, _MOST_SIMILAR)
        if not describes(entry.problem, problem)
    ]
    index = NearestIndex(found, lambda each: with_defaults(op, each[1]).problem)
    return index.nearest(fields, _MOST_SIMILAR)


def _in_other_dtypes(file: Results, op: Op[Any], fields: Fields) -> Iterator[Entry]:
    for dtype in sorted(file.dtypes(op.name) - {fields.get("dtype")}):
        wanted = fields | {"dtype": dtype}
        nearest = file.nearest(op.name, wanted, 1)
        yield from (entry for entry in nearest if with_defaults(op, entry).problem == wanted)


def _studies(found: Found, journals: JournalPaths) -> Iterator[dict[Config, float]]:
    """A damaged journal is passed over here. The run that needs it will say so."""
    paths = (journals.existing(model, entry.op, entry.problem) for model, entry in found)
    for path in itertools.islice(filter(None, dict.fromkeys(paths)), 2 * _MOST_STUDIES):
        from autotune.studies.journal import latest_study  # Optuna is slow to import.

        with contextlib.suppress(StoreError):
            if (study := latest_study(path)) and len(study.trials) >= _LEAST_TRIALS:
                yield {t.config: t.timing.time_us if t.timing else math.inf for t in study.trials}


def _configs(found: Found) -> list[Config]:
    return [Config.from_dict(entry.config) for _, entry in found]


def _distance(ours: Device, theirs: Device) -> tuple[bool, bool, int]:
    return ours.is_gpu != theirs.is_gpu, ours != theirs, abs(ours.capability - theirs.capability)
