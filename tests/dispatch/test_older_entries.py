"""An entry that predates a field is as near to a problem as it would be with the default there."""

import dataclasses

import pytest

from autotune import Config
from autotune.catalogue import Case
from autotune.dispatch.stored import stored_entries
from autotune.store import Results, user_store, write_results
from autotune.studies.paths import JournalPaths
from autotune.tuning.known_winners import known_winners
from tests.store import writers
from tests.tuning.fake_evaluator import GPU, OP


@dataclasses.dataclass(frozen=True)
class Grown:
    size: int
    dtype: str = "float32"
    fused: bool = False


GROWN = dataclasses.replace(OP, problem=Grown)


def entry(id, **problem):
    return writers.entry(
        id, OP.name, problem={"dtype": "float32", **problem}, config={"algorithm": id}
    )


def known(problem, *entries):
    files = [Results(device=GPU, entries=entries)]
    return known_winners(Case("case", GROWN, problem), GPU, files, JournalPaths(user_store()))


@pytest.mark.parametrize("older_entries", [1, 100])
@pytest.mark.parametrize(("fused", "nearest"), [(False, "older"), (True, "newer")])
def test_calls_and_searches_start_from_the_entry_that_is_truly_nearest(
    older_entries, fused, nearest
):
    entries = [entry("older", size=1001 + step) for step in range(older_entries)]
    entries.append(entry("newer", size=2000, fused=True))
    write_results(user_store().path(GPU), Results(device=GPU, entries=entries))
    problem = Grown(1000, fused=fused)
    assert next(stored_entries(GROWN, problem, GPU)).entry.id == nearest
    assert known(problem, *entries).similar_problems[0] == Config(nearest)


@pytest.mark.parametrize(("fused", "twin"), [(False, "older"), (True, "newer")])
def test_in_another_dtype_an_older_entry_is_the_same_problem_only_at_the_default(fused, twin):
    older = entry("older", size=1000, dtype="float16")
    newer = entry("newer", size=1000, dtype="float16", fused=True)
    assert known(Grown(1000, fused=fused), older, newer).other_dtypes == [Config(twin)]
