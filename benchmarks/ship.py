"""Tunes the problems whose results ship with autotune, and writes this GPU's file in cache/.

The file is written after each problem. A later run takes up those that are missing or stale.
"""

import argparse
import sys

from autotune.backends import choose_backend
from autotune.catalogue import vary
from autotune.cli.options import seconds
from autotune.cluster import tune_cases
from autotune.store import shipped_store, user_store, write_results
from autotune.tuning.cases import select_cases
from autotune.tuning.settings import Settings, busy_jobs

FAMILIES = ["pool", "conv", "norm", "random"]
WITHOUT_BFLOAT16 = ["resize", "reduce"]


def shipped_cases():
    """One dtype after another, so that each starts from the winners of those before it."""
    cases = []
    for dtype in ("float16", "float32", "tf32", "bfloat16"):
        cases += select_cases(["conv"], None, ["layers"], dtype, 32)
        if dtype == "tf32":
            cases += select_cases(["conv"], None, ["layers"], dtype, None)
        else:
            families = FAMILIES + WITHOUT_BFLOAT16 * (dtype != "bfloat16")
            cases += select_cases(families, None, None, dtype, None)
    return cases + matmul_cases()


def matmul_cases():
    """The catalogue, and CubeK's shapes with a column-major B. Its squares get two more forms."""
    cases = select_cases(["matmul"], None, None, None, None)
    cases += [vary(x, layout="nt") for x in cases if "cubek" in x.tags]
    cases += [vary(x, layout="tn") for x in cases if "square" in x.tags]
    cases += select_cases(["matmul"], None, ["square"], "float32", None)
    return list({case.problem: case for case in cases}.values())  # A vector has just one layout.


def ship(backend, cases, settings, again=False):
    """Bring the device's file up to date, and return how many cases have no current entry."""
    device, store = backend.device, shipped_store()
    results = store.read(device, strict=True)
    results.entries = [entry for case in cases if (entry := results.find(case.op, case.problem))]

    def is_missing_or_stale(case):
        entry = results.find(case.op, case.problem)
        return not (entry and entry.is_current(case.op, case.problem, device))

    wanted = [case for case in cases if again or is_missing_or_stale(case)]
    for count, tuned in enumerate(tune_cases(backend, wanted, settings), start=1):
        news = tuned.failure
        if tuned.entry:
            results.replace(tuned.case.op, tuned.case.problem, tuned.entry)
            results.peaks = user_store().read(device).peaks or results.peaks
            write_results(store.path(device), results)
            passed = sum(bool(trial.timing) for trial in tuned.trials)
            news = f"{tuned.entry.time_us:.2f} µs, {passed} of {len(tuned.trials)} trials passed"
        problem = tuned.case.problem
        variant = " ".join(str(getattr(problem, name, "")) for name in ("dtype", "batch"))
        print(f"{count}/{len(wanted)} {tuned.case.id} {variant}: {news}", flush=True)
    return sum(map(is_missing_or_stale, cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, help="candidates for each problem")
    parser.add_argument("--time", type=seconds, help="for the whole run: 90, 5m or 1h")
    parser.add_argument("--jobs", type=int, default=busy_jobs())
    parser.add_argument("--again", action="store_true", help="search on from current entries too")
    parser.add_argument(
        "--refresh", action="store_true", help="check and time the stale winners, with no search"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    backend, _ = choose_backend(options.device)
    trials = 0 if options.refresh else options.trials
    settings = Settings(trials, options.seed, time=options.time, jobs=options.jobs)
    left = ship(backend, shipped_cases(), settings, options.again)
    print(f"{shipped_store().path(backend.device).resolve()}: {left} problems are left")
    sys.exit(bool(left))
