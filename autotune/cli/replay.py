"""`autotune replay`."""

import itertools
import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.output import show, show_json, tell
from autotune.cli.run import SamplerName
from autotune.contract import UsageError
from autotune.reports.tables import table
from autotune.search import Sampler
from autotune.tuning.settings import GPU_TRIALS


def replay(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Recorded spaces: .csv or .csv.gz.")
    ],
    trials: Annotated[int, typer.Option(min=1, help="Distinct configs a search.")] = GPU_TRIALS,
    seeds: Annotated[int, typer.Option(min=1, help="Searches of each space.")] = 10,
    seed: Annotated[int, typer.Option(min=0, help="The first of the seeds.")] = 0,
    sampler: SamplerName = Sampler.MODEL,
    prior: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The same space on another card or problem; repeatable."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Score the search on recorded spaces.

    The score is the optimum time over the best that the search finds.
    """
    from autotune.studies.recorded import read_recording  # Optuna is slow to import.

    if prior and sampler != Sampler.MODEL:
        raise UsageError("only the model sampler learns from a --prior")
    recordings = [(path, read_recording(path)) for path in files]
    priors = {path: read_recording(path) for path in prior or ()}
    for (path, recording), (other, known) in itertools.product(recordings, priors.items()):
        if not any(map(recording.space.spans, known.times_ms)):
            raise UsageError(f"the prior {other} has no config of the space {path}")
    results, scores, spent, made = [], [], 0.0, 0
    for path, recording in recordings:
        start = time.process_time()
        found = [
            recording.replay(sampler, trials, s, priors=[*priors.values()])
            for s in range(seed, seed + seeds)
        ]
        spent += time.process_time() - start
        made += seeds * min(trials, len(recording.space))
        scores.append(score := statistics.fmean(found))
        size = len(recording.space)
        results.append({"file": str(path), "configs": size, "score": score, "worst": min(found)})
        tell(f"{path}: {score:.3f}")

    mean, cost_ms = statistics.fmean(scores), 1000 * spent / made
    if json:
        search = {"sampler": sampler, "trials": trials, "seeds": seeds}
        show_json({**search, "score": mean, "ms_per_trial": cost_ms, "results": results})
        return
    rows = [
        [r["file"], f"{r['configs']:,}", f"{r['score']:.3f}", f"{r['worst']:.3f}"] for r in results
    ]
    headings = ["space", "configs", "score", "worst seed"]
    show(table(headings, [*rows, ["mean", "", f"{mean:.3f}", ""]], 1))
    show(f"{sampler} sampler, {trials} trials, {seeds} seeds; {cost_ms:.1f} ms of CPU time a trial")
