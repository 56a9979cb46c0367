"""What a new process pays: the imports and a first call, and a cache of 10,000 entries."""

import argparse
import dataclasses
import itertools
import statistics
import subprocess
import sys

import common

import autotune
from autotune.plugins import pool
from autotune.store import Entry, problem_fields, user_store

RUNS = 3
ENTRIES = 10_000
POOL = {"imports": "from autotune.plugins import pool", "call": "pool.max_pool2d(x, 3, 2, 1)"}
CONV = {"imports": "from autotune.plugins import conv", "call": "conv.conv2d(x, weight)"}

PROGRAM = """
import time
start = time.perf_counter()
import {module} as arrays
{imports}
x = arrays.zeros((2, 30, 30, 8), "float32")
weight = arrays.zeros((32, 3, 3, 8), "float32")
{call}.tobytes()
first = time.perf_counter()
for _ in range(500):
    {call}
print(first - start, (time.perf_counter() - first) / 500)
"""


def seconds(**parts):
    """Until the first result, and for each call after it. One run first puts binaries on disk."""
    command = [sys.executable, "-c", PROGRAM.format(**parts)]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(1 + RUNS)]
    return map(statistics.median, zip(*runs[1:], strict=True))


def fill_cache(backend, choice):
    """Entries that are all neighbours of the call, which is the slowest case to look up."""
    sizes = itertools.product(range(3, 23), range(31, 81), range(16, 176, 16))
    problems = [
        dataclasses.replace(choice.problem, batch=batch, size=(side, side), channels=channels)
        for batch, side, channels in itertools.islice(sizes, ENTRIES)
    ]
    figures = {"time_us": 1.0, "spread_us": 0.0, "default_time_us": 1.0, "error": 0.0}
    rest = {"config": choice.config.as_dict(), "source": "", "versions": backend.versions()}
    entries = [
        Entry(id=str(index), op=choice.op, problem=problem_fields(problem), **figures, **rest)
        for index, problem in enumerate(problems)
    ]
    with user_store().update(backend.device) as results:
        results.put(*entries)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    backend, arrays = common.open_device("auto")

    def show(label, **parts):
        first, warm = seconds(module=arrays.__name__, **parts)
        print(f"{label}: first call after {first:.2f} s, then {1e6 * warm:.1f} µs a call")

    with common.scratch_cache() as cache:
        for results in cache.glob("*.json"):
            results.unlink()
        show(f"{arrays.__name__} alone", imports="", call="(x + x)")
        show("autotune's conv, empty cache", **CONV)
        show("autotune's pool, empty cache", **POOL)
        x = arrays.zeros((2, 30, 30, 8), "float32")
        fill_cache(backend, autotune.explain(pool.max_pool2d, x, 3, 2, 1))
        show(f"autotune's pool, {ENTRIES:,} entries", **POOL)
