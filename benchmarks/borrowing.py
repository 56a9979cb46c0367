"""Borrowed configs against the defaults that they displace. Needs a GPU.

The problems are a family's shipped ones, each with one size changed by a seeded factor.
"""

import argparse
import contextlib
import dataclasses
import random
import statistics

from autotune.backends import open_backend
from autotune.backends.program import Program
from autotune.dispatch import choose
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.fixture import device_inputs
from autotune.measure.operands import placed
from autotune.measure.timing import interleave
from autotune.runtime.gpu_lock import gpu_lock
from autotune.tuning.cases import select_cases

MOST_BYTES = 2**28


def resized(problem, rng):
    """With another batch or first axis, from half as large to twice."""
    factor = 2 ** rng.uniform(-1, 1) ** 3  # Many then lie close, where most is borrowed.
    name = rng.choice([name for name in ("batch", "size", "shape", "m") if vars(problem).get(name)])
    first, *rest = sizes if isinstance(sizes := getattr(problem, name), tuple) else (sizes,)
    first = max(round(first * factor), 1)
    return dataclasses.replace(
        problem, **{name: (first, *rest) if isinstance(sizes, tuple) else first}
    )


def borrowers(family, device, count, rng):
    """Problems that borrow a config other than their default, with the two."""
    cases, found = select_cases([family], None, None, "float16", None), {}
    for case in rng.choices(cases, k=20 * count):
        with contextlib.suppress(ValueError):
            op, problem = case.op, resized(case.problem, rng)
            choice, default = choose(op, problem, device), op.default_config(problem, device)
            is_small = op.tensors(problem).bytes_read < MOST_BYTES
            if choice.origin == "nearest" and choice.config != default and is_small:
                found[op, problem] = choice.config, default
        if len(found) == count:
            break
    return found


def times(backend, op, problem, configs):
    signature, inputs = op.tensors(problem), device_inputs(op, problem, 0)
    plans = [op.plan(problem, backend.device, config) for config in configs]
    programs = [Program(backend, plan, signature) for plan in plans]
    with gpu_lock(backend):
        memories = {name: placed(backend, x, inputs[name]) for name, x in signature.inputs.items()}
        buffers = RotatingBuffers(backend, signature, memories)
        timers = [buffers.timer(program, program.plan) for program in programs]
        return [timing.time_us for timing in interleave(timers, 2)]


def main(family, count, seed):
    backend, speeds = open_backend("cuda:0"), []
    found = borrowers(family, backend.device, count, random.Random(seed))
    for (op, problem), configs in found.items():
        borrowed_us, default_us = times(backend, op, problem, configs)
        speeds.append(default_us / borrowed_us)
        print(f"{speeds[-1]:.2f}x {borrowed_us:8.2f} µs  {op.name} {problem}", flush=True)
    if speeds:
        mean, worst = statistics.geometric_mean(speeds), min(speeds)
        print(f"{family}: {len(speeds)} borrowed configs have {mean:.3f}x of the defaults' speed")
        print(f"The worst has {worst:.2f}x.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family")
    parser.add_argument("--problems", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    main(options.family, options.problems, options.seed)
