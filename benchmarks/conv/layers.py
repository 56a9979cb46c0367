"""Untuned convolutions beside cuDNN, on the layers of real networks in all passes. Needs a GPU.

    python benchmarks/conv/layers.py [LAYERS.csv ...]

Every pass gets the heuristic's config, whatever any cache holds. A pass that loses is then tried
with the configs that a search would begin with.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from layer_timer import OPS, label, read_layers
from sweep import Sweep

from autotune.backends import open_backend

_LOSS = 0.95
_TUNING_TRIALS = 32


def speed_ups(backend, configs):
    """Each problem's speed over cuDNN under its config."""
    found = {}
    with Sweep(backend, [(problem, [config]) for problem, config in configs.items()]) as sweep:
        for problem, ours_us, cudnn_us in sweep.beside_cudnn():
            found[problem] = cudnn_us / ours_us
            times = f"{ours_us:7.2f} µs, cuDNN {cudnn_us:7.2f}, {found[problem]:.2f}x"
            print(f"{OPS[type(problem)].name:21}{label(problem):30}{times}  {configs[problem]}")
    return found


def tuned_configs(backend, problems):
    def first_trials(problem):
        defaults = OPS[type(problem)].default(problem, backend.device)
        return list(itertools.islice(defaults, _TUNING_TRIALS))

    with Sweep(backend, [(problem, first_trials(problem)) for problem in problems]) as sweep:
        return {problem: min(times, key=times.get) for problem, times in sweep.screen()}


def summarise(path, rows, untuned, tuned):
    by_pass = defaultdict(dict)
    for _, name, problem in rows:
        by_pass[name][problem] = untuned[problem]
    print(f"\n{path.name}\n| Pass | Layers | Mean | Worst | Below {_LOSS} | After tuning |")
    for name, speeds in by_pass.items():
        mean, worst = geometric_mean(speeds.values()), min(speeds.values())
        losses = [tuned[problem] < _LOSS for problem in speeds.keys() & tuned.keys()]
        print(f"| {name} | {len(speeds)} | {mean:.2f} | {worst:.2f} ", end="")
        print(f"| {len(losses)} | {sum(losses)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    here = sorted(Path(__file__).parent.glob("*.csv"))
    parser.add_argument("files", nargs="*", type=Path, default=here)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--dtype", default="bfloat16")
    options = parser.parse_args()
    backend = open_backend("cuda:0")
    tables = {path: list(read_layers(path, options.batch, options.dtype)) for path in options.files}
    problems = [problem for rows in tables.values() for _, _, problem in rows]
    defaults = {each: OPS[type(each)].default_config(each, backend.device) for each in problems}
    untuned = speed_ups(backend, defaults)
    print("After tuning:")
    losers = [problem for problem, speed in untuned.items() if speed < _LOSS]
    tuned = speed_ups(backend, tuned_configs(backend, losers))
    for path, rows in tables.items():
        summarise(path, rows, untuned, tuned)
