"""Untuned convolutions beside cuDNN, on the layers of real networks in all passes. Needs a GPU.

    python benchmarks/conv/layers.py [LAYERS.csv ...]

Every pass gets the heuristic's config, whatever any cache holds, and is checked before it is timed.
"""

import argparse
import itertools
import json
import math
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from layer_timer import OPS, PASSES, label, read_layers
from sweep import Sweep

from autotune import Config
from autotune.backends import open_backend
from autotune.contract import Rejected

_LOSS = 0.95
_TUNING_TRIALS = 32
_WIDE_CUBES = "3×3×3, 32 channels or more"


def speed_ups(backend, configs, with_cudnn=True):
    """Each problem's speed over cuDNN under its config. That of a failed kernel is zero."""
    found = {}
    with Sweep(backend, [(problem, [config]) for problem, config in configs.items()]) as sweep:
        for problem, times in sweep.time(with_cudnn):
            if not times:
                found[problem] = 0.0
                continue
            op = OPS[type(problem)]
            figures = (
                f"{times[0]:8.2f} µs {op.work(problem).operations / times[0] / 1e6:4.0f} TFLOP/s"
            )
            if with_cudnn:
                found[problem] = times[1] / times[0]
                figures += f", cuDNN {times[1]:8.2f}, {found[problem]:.2f}x"
            print(f"{op.name:21}{label(problem):34}{figures}  {configs[problem]}", flush=True)
    return found


def untuned_configs(device, problems, given):
    """The default of each problem, or the `given` config for those that it can serve."""
    configs = {}
    for problem in dict.fromkeys(problems):
        op = OPS[type(problem)]
        try:
            op.plan(problem, device, config := given or op.default_config(problem, device))
        except Rejected as rejection:
            print(f"{op.name:21}{label(problem):34}is left out: {rejection}")
        else:
            configs[problem] = op.complete(config)
    return configs


def tuned_configs(backend, problems):
    def first_trials(problem):
        defaults = OPS[type(problem)].default(problem, backend.device)
        return list(itertools.islice(defaults, _TUNING_TRIALS))

    with Sweep(backend, [(problem, first_trials(problem)) for problem in problems]) as sweep:
        return {problem: min(times, key=times.get) for problem, times in sweep.screen() if times}


def is_wide_cube(problem):
    return problem.kernel_size == (3, 3, 3) and min(problem.in_channels, problem.out_channels) >= 32


def summarise(tables, untuned, tuned):
    groups = defaultdict(dict)
    for path, rows in tables.items():
        cubes = [row for row in rows if is_wide_cube(row[1])]
        for title, members in ((path.name, rows), (f"{path.name}: {_WIDE_CUBES}", cubes)):
            for name, problem in members:
                if problem in untuned:
                    groups[title, name][problem] = untuned[problem]
    print(f"\n| Layers | Pass | Distinct | Mean over cuDNN | Worst | Below {_LOSS} | Once tuned |")
    for (title, name), speeds in groups.items():
        worst = min(speeds.values())
        mean = geometric_mean(speeds.values()) if worst else math.nan
        losers = [problem for problem, speed in speeds.items() if speed < _LOSS]
        left = "" if tuned is None else sum(tuned.get(problem, 0) < _LOSS for problem in losers)
        cells = title, name, len(speeds), f"{mean:.2f}", f"{worst:.2f}", len(losers), left
        print("|", " | ".join(map(str, cells)), "|")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.csv")))
    add("--batch", type=int, help="in place of each layer's own")
    add("--dtype", default="bfloat16")
    add("--passes", nargs="+", choices=[*PASSES, "transposed"], default=[*PASSES, "transposed"])
    add("--match", type=re.compile, default="", help="a pattern, as in 'nnunet3d .* k3 s1'")
    add("--config", type=json.loads, help="JSON for a config, in place of each default")
    add("--device", default="cuda:0")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--alone", action="store_true", help="leave out cuDNN, whose search takes most time")
    either("--tune", action="store_true", help="try each loser with a search's first configs")
    return parser.parse_args()


def main(options):
    backend = open_backend(options.device)
    tables = {
        path: [
            (name, problem)
            for network, name, problem in read_layers(path, options.batch, options.dtype)
            if name in options.passes and options.match.search(f"{network} {label(problem)}")
        ]
        for path in options.files
    }
    problems = [problem for rows in tables.values() for _, problem in rows]
    given = options.config and Config.from_dict(options.config)
    configs = untuned_configs(backend.device, problems, given)
    untuned, tuned = speed_ups(backend, configs, not options.alone), None
    if options.tune:
        print("After tuning:")
        losers = [problem for problem, speed in untuned.items() if speed < _LOSS]
        tuned = speed_ups(backend, tuned_configs(backend, losers))
    if not options.alone:
        summarise(tables, untuned, tuned)
    return int(0 in untuned.values())


if __name__ == "__main__":
    sys.exit(main(arguments()))
