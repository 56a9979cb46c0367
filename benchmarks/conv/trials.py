"""Times likely configs on random layers, and writes the trials that ../fit.py learns from."""

import argparse
import contextlib
import gzip
import json
import math
import random
from pathlib import Path

from layer_timer import OPS, PASSES
from random_layers import KINDS, random_problems
from sweep import Sweep

from autotune.backends import open_backend
from autotune.contract import Rejected
from autotune.plugins.conv.estimate import modelled
from autotune.plugins.conv.heuristic import likely_configs
from autotune.store import problem_fields

TRIALS = Path(__file__).with_name("trials.jsonl.gz")

# How many configs of an algorithm are timed. Most have kernels of their own for each layer.
_MOST_CONFIGS = {"hopper": 34, "depthwise": 20, "hopper_patch": 8, "gemm": 3, "patch": 2}


def worth_timing(problem, device, rng):
    """Each algorithm's best configs, by cost models that are blurred so as to explore."""
    blurred, op = {}, OPS[type(problem)]
    for config in likely_configs(problem, device):
        with contextlib.suppress(Rejected):
            time_ns = modelled(op.plan(problem, device, config), device).time_ns
            blur = 0.35 if config.algorithm in ("hopper", "depthwise") else 0.05
            blurred[op.complete(config)] = time_ns * rng.lognormvariate(0, blur)
    left = dict(_MOST_CONFIGS)
    if all(config.algorithm != "hopper" for config in blurred):
        left["gemm"] *= 4
    for config in sorted(blurred, key=blurred.get):
        left[config.algorithm] -= 1
        if left[config.algorithm] >= 0 and blurred[config] < 4 * min(blurred.values()):
            yield config


def random_jobs(device, seed, kinds=KINDS, passes=PASSES):
    rng = random.Random(seed)
    layers = list(random_problems(rng, kinds, passes))
    rng.shuffle(layers)  # A run that is cut short then has every kind.
    return [(each, list(worth_timing(each, device, rng))) for sizes in layers for each in sizes]


def write_trials(path, results):
    with gzip.open(path, "at") as file:
        for problem, times in results:
            trials = [[config.as_dict(), round(time_us, 2)] for config, time_us in times.items()]
            if trials:
                print(
                    json.dumps([OPS[type(problem)].name, problem_fields(problem), trials]),
                    file=file,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=TRIALS, help="trials are appended to it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--passes", nargs="+", choices=PASSES, default=PASSES)
    options = parser.parse_args()
    backend = open_backend("cuda:0")
    jobs = random_jobs(backend.device, options.seed, options.kinds, options.passes)
    with Sweep(backend, jobs) as sweep:
        write_trials(options.output, sweep.screen(options.seconds))
