"""How near the search comes to the optimum, and how well separate runs agree.

    python benchmarks/search_quality.py optimum PROBLEM... [--seeds 3] [--spaces FOLDER]
    python benchmarks/search_quality.py agreement CACHE_FOLDER...

Both end by timing the configs side by side, and exit with 1 if one is over 2% behind the fastest.
Binaries are shared with the usual cache, and nothing else in it is read or written.
"""

import argparse
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from autotune import paths
from autotune.backends import choose_backend
from autotune.catalogue import Case
from autotune.contract import AutotuneError, Config, UsageError
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import make_fixture
from autotune.search import Sampler
from autotune.store import Store
from autotune.studies.journal import latest_study
from autotune.studies.recorded import write_recording
from autotune.tuning.cases import select_cases
from autotune.tuning.problem import ProblemSearch
from autotune.tuning.settings import Settings
from autotune.tuning.task import Task, TaskResult

ALLOWED = 1.02
REPEATS = 3


def optimum(
    evaluator: Evaluator, cases: Sequence[Case], options: argparse.Namespace
) -> Iterator[float]:
    """Sweep each problem in full, and search it cold at the default budget."""
    for case in cases:
        evaluator.load(make_fixture(case.op, case.problem, 0))
        winners = {}
        for seed in range(options.seeds):
            winners[f"seed {seed}"] = tune(evaluator, case, Settings(seed=seed, force=True))
        sweep = Settings(sampler=Sampler.GRID, force=True)
        yield side_by_side(
            evaluator, case, winners | {"sweep": tune(evaluator, case, sweep, options.spaces)}
        )


def agreement(
    evaluator: Evaluator, cases: Sequence[Case], options: argparse.Namespace
) -> Iterator[float]:
    """Compare the winners that several runs stored, on the problems that all of them tuned."""
    runs = {str(folder): Store(folder).read(evaluator.backend.device) for folder in options.folders}
    for case in cases:
        entries = {name: results.find(case.op, case.problem) for name, results in runs.items()}
        winners = {name: Config.from_dict(e.config) for name, e in entries.items() if e}
        if len(winners) == len(runs):
            evaluator.load(make_fixture(case.op, case.problem, 0))
            yield side_by_side(evaluator, case, winners)


def tune(
    evaluator: Evaluator, case: Case, settings: Settings, spaces: Path | None = None
) -> Config:
    start = time.monotonic()
    task, result = Task(settings, paths.cache_dir() / "study.log"), TaskResult()
    ProblemSearch(evaluator, case, task, result).run(
        make_fixture(case.op, case.problem, 0), math.inf
    )
    if not (entry := result.entry):
        raise AutotuneError(f"{case.id}: {result.failure}")
    tried = f"{len(result.trials)} of {latest_study(task.journal).candidates} candidates"
    print(f"{case.id}: {settings.sampler}, {tried} in {time.monotonic() - start:.1f} s", flush=True)
    if spaces:
        write_recording(spaces / f"{case.id}.csv.gz", result.trials)
    return Config.from_dict(entry.config)


def side_by_side(evaluator: Evaluator, case: Case, winners: dict[str, Config]) -> float:
    """Print fresh times of the winners, and return the slowest over the fastest."""
    plans = {c: case.op.plan(case.problem, evaluator.backend.device, c) for c in winners.values()}
    finalists = []
    for trial in evaluator.evaluate(plans):
        if not trial.timing:
            raise AutotuneError(f"{case.id}: {trial.config} {trial.outcome}: {trial.reason}")
        finalists.append((plans[trial.config], trial.timing.time_us))
    repeats = [
        [timing.time_us for timing in evaluator.time_side_by_side(finalists)]
        for _ in range(REPEATS)
    ]
    times = dict(zip(plans, map(statistics.median, zip(*repeats, strict=True)), strict=True))
    fastest = min(times.values())
    for name, config in winners.items():
        behind = times[config] / fastest - 1
        print(f"{case.id}: {name}: {times[config]:.2f} µs, +{behind:.1%}, {config}", flush=True)
    return max(times.values()) / fastest


@contextmanager
def cold_cache() -> Iterator[None]:
    """An empty cache, but for the binaries that are already compiled."""
    binaries = paths.binaries_dir().absolute()
    binaries.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / binaries.name).symlink_to(binaries)
        os.environ["AUTOTUNE_CACHE_DIR"] = folder
        yield


def parse_options() -> argparse.Namespace:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--device", default="auto")
    shared.add_argument("--catalog", type=Path)
    shared.add_argument("--dtype")
    shared.add_argument("--batch", type=int)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    sweeps = commands.add_parser("optimum", parents=[shared], help=optimum.__doc__)
    sweeps.add_argument("problems", nargs="+", metavar="PROBLEM")
    sweeps.add_argument("--seeds", type=int, default=1, help="cold searches of each problem")
    sweeps.add_argument("--spaces", type=Path, help="keep the sweeps here, for `autotune replay`")
    sweeps.set_defaults(command=optimum)
    runs = commands.add_parser("agreement", parents=[shared], help=agreement.__doc__)
    runs.add_argument("folders", nargs="+", type=Path, metavar="CACHE_FOLDER")
    runs.set_defaults(command=agreement, problems=[])
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    cases = select_cases([], options.catalog, options.problems, options.dtype, options.batch)
    backend, _ = choose_backend(options.device)
    print(backend.device.name, flush=True)
    with cold_cache(), Evaluator(backend, Settings.timeout) as evaluator:
        ratios = list(options.command(evaluator, cases, options))
    if not ratios:
        raise UsageError("the folders have no tuned problem in common")
    print(f"At worst {max(ratios) - 1:.1%} behind the fastest, over {len(ratios)} problems.")
    return int(max(ratios) > ALLOWED)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AutotuneError as error:
        sys.exit(f"error: {error}")
