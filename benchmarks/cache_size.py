"""How the cost of tuning and of dispatch grows with the cache. It runs on the CPU back end."""

import argparse
import statistics
import time

import common

from autotune.backends import open_backend
from autotune.catalogue import Case
from autotune.cluster import tune_cases
from autotune.dispatch import choose
from autotune.registry import load_registry
from autotune.store import Entry, Peaks, fingerprint, problem_fields, user_store
from autotune.studies.paths import JournalPaths
from autotune.tuning.known_winners import known_winners
from autotune.tuning.settings import Settings

NEW_PROBLEMS = 9


def case_of(op, number):
    side, batch = divmod(number, 100)
    problem = op.problem(batch=1 + batch, size=(8 + side, 8 + side), channels=16, kernel_size=3)
    return Case(f"pool_{number}", op, problem)


def entry_of(case, device):
    config = case.op.default_config(case.problem, device)
    return Entry(
        id=case.id,
        op=case.op.name,
        problem=problem_fields(case.problem),
        config=config.as_dict(),
        time_us=1.0,
        spread_us=0.0,
        default_time_us=1.0,
        error=0.0,
        source=fingerprint(case.op.plan(case.problem, device, config)),
        versions={},
    )


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def measure(op, backend, entries):
    device, store = backend.device, user_store()
    cases = [case_of(op, number) for number in range(entries + NEW_PROBLEMS)]
    cached, new = cases[:entries], cases[entries:]
    with store.update(device) as results:
        results.peaks = Peaks(1.0, 1.0)
        results.put(*(entry_of(case, device) for case in cached))

    def warm_start_and_store(case):
        known_winners(case, device, store.read_all(), JournalPaths(store))
        with store.update(device) as results:
            results.replace(op, case.problem, entry_of(case, device))

    run_s = seconds(list, tune_cases(backend, cached, Settings()))
    shape_s = statistics.median(seconds(choose, op, case.problem, device) for case in new)
    problem_s = statistics.median(seconds(warm_start_and_store, case) for case in new)
    print(
        f"{entries:,} entries: a run that finds all tuned takes {run_s:.1f} s, a new problem's "
        f"warm start and storing {problem_s:.3f} s, and a new shape's choice {1e3 * shape_s:.1f} ms"
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for entries in (2_000, 20_000):
        with common.scratch_cache() as cache:
            for results in cache.glob("*.json"):
                results.unlink()
            measure(load_registry().ops["max_pool"], open_backend("cpu"), entries)
