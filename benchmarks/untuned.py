"""The speed of seeded shapes outside the catalogue, untuned, against the same shapes tuned.

Untuned, they borrow from the shipped results alone, as after a fresh install. They are also timed
beside eager PyTorch. What is tuned here is thrown away, unless `--keep` names a folder for it.
"""

import argparse
import functools
import math
import os
import random
import statistics
import tempfile

import numpy as np

import autotune
from autotune.backends import choose_backend
from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.catalogue import Case
from autotune.cluster import tune_cases
from autotune.contract import Config
from autotune.dispatch import choose, dispatched_ops
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.fixture import device_inputs
from autotune.measure.operands import placed
from autotune.measure.peers import PeerBuffers
from autotune.plugins import conv, matmul, pool, reduce, resize
from autotune.runtime.gpu_lock import gpu_lock
from autotune.tuning.bench import side_by_side
from autotune.tuning.settings import Settings, busy_jobs

MOST_ELEMENTS = 2**24


def image(rng):
    while True:
        batch, side = rng.choice([1, 2, 4, 8, 16, 24, 48]), round(2 ** rng.uniform(3, 7.5))
        channels = rng.choice([16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512])
        if batch * side * side * channels <= MOST_ELEMENTS:
            return np.empty((batch, side, side, channels), rng.choice(["float32", "float16"]))


def pool_call(rng):
    x, window = image(rng), rng.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 2, 2)])
    size = tuple((side + 2 * window[2] - window[0]) // window[1] + 1 for side in x.shape[1:3])
    grad = np.empty((x.shape[0], *size, x.shape[3]), x.dtype)
    return rng.choice(
        [
            (pool.max_pool2d, x, *window),
            (pool.avg_pool2d, x, *window),
            (pool.adaptive_avg_pool2d, x, rng.choice([1, 7])),
            (pool.max_pool2d_backward, grad, np.empty(grad.shape, "int32"), x.shape[1:3], *window),
            (pool.avg_pool2d_backward, grad, x.shape[1:3], *window),
        ]
    )


def conv_call(rng):
    x, kernel, stride = image(rng), rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
    depthwise = kernel > 1 and rng.random() < 0.3
    groups = x.shape[3] if depthwise else 1
    outputs = groups if depthwise else rng.choice([32, 48, 64, 96, 128, 256])
    weight = np.empty((outputs, kernel, kernel, x.shape[3] // groups), x.dtype)
    return conv.conv2d, x, weight, None, stride, kernel // 2, 1, groups


def matmul_call(rng):
    def size(low, high, multiple=8):
        return multiple * math.ceil(2 ** rng.uniform(math.log2(low), math.log2(high)) / multiple)

    is_linear, is_batch = rng.random() < 0.55, rng.random() < 0.6
    while True:
        if is_linear:
            batch, m, n, k = 1, size(1, 30_000, 1), size(64, 8192, 32), size(64, 8192, 32)
        else:
            batch = size(2, 4096, 1) if is_batch else 1
            m, n, k = (size(8, 4096, rng.choice([8, 8, 8, 2])) for _ in range(3))
        elements = batch * (m * k + k * n + m * n)
        if 2**17 <= elements <= 4 * MOST_ELEMENTS and batch * m * n * k <= 2**34:
            break
    dtype = rng.choice(["float16", "float16", "float16", "float32"])
    if is_linear:
        linear = functools.partial(matmul.linear, activation=rng.choice([None, "relu", "gelu"]))
        return linear, np.empty((m, k), dtype), np.empty((n, k), dtype), np.empty(n, dtype)
    a = rng.choice([np.empty((batch, m, k), dtype), np.empty((batch, k, m), dtype).mT])
    b = rng.choice([np.empty((batch, k, n), dtype), np.empty((batch, n, k), dtype).mT])
    return matmul.matmul, a, b


def resize_call(rng):
    while True:
        batch, channels = rng.choice([1, 2, 4, 8, 16]), rng.choice([1, 2, 3, 3, 19, 32, 64, 256])
        size = round(2 ** rng.uniform(3.5, 10.5)), round(2 ** rng.uniform(3.5, 10.5))
        factor = rng.choice([0.25, 0.4, 0.5, 0.75, 1.5, 2, 2, 2.7, 4, 8])
        output = tuple(math.ceil(side * factor) for side in size)
        elements = batch * channels * max(math.prod(size), math.prod(output))
        if 2**16 <= elements <= 2 * MOST_ELEMENTS and max(size) <= 2 * min(size):
            break
    mode, dtype = rng.choice(["nearest", "bilinear", "bicubic"]), rng.choice(["float32", "float16"])
    options = None, mode, None, mode != "nearest" and factor < 1 and rng.random() < 0.4
    if rng.random() < 0.4:
        grad = np.empty((batch, *output, channels), dtype)
        return resize.interpolate_backward, grad, size, *options
    return resize.interpolate, np.empty((batch, *size, channels), dtype), output, *options


def reduce_call(rng):
    length, elements = round(2 ** rng.uniform(3, 18)), 2 ** rng.uniform(18, 25)
    inner = round(2 ** rng.uniform(1, 10)) if rng.random() < 0.3 else 1
    inner = min(inner, math.ceil(elements / length))
    shape = math.ceil(elements / length / inner), length, inner
    x, k = np.empty(shape, rng.choice(["float32", "float16"])), round(2 ** rng.uniform(0, 8))
    top = reduce.topk, x, min(k, length // 2), 1
    return rng.choice([(reduce.sum, x, 1), (reduce.max, x, 1), (reduce.min, x, 1, True), top, top])


CALLS = {
    "pool": pool_call,
    "conv": conv_call,
    "matmul": matmul_call,
    "resize": resize_call,
    "reduce": reduce_call,
}


def seeded_cases(family, count, seed):
    rng, call = random.Random(seed), CALLS[family]
    found = {}
    while len(found) < count:
        choice = autotune.explain(*call(rng))
        found[choice.op, choice.problem] = None
    return [Case(str(n), dispatched_ops[op], problem) for n, (op, problem) in enumerate(found)]


def race(backend, case, configs):
    """The time of each config, and then that of each of eager PyTorch's ways."""
    op, problem = case.op, case.problem
    signature, inputs = op.tensors(problem), device_inputs(op, problem, 0)
    plans = [op.plan(problem, backend.device, config) for config in configs]
    binaries = [[build(backend.compiler, kernel) for kernel in plan.kernels] for plan in plans]
    eager = [peer for name, peer in op.peers(problem).items() if name != "torch.compile"]
    with gpu_lock(backend):
        pristine = {n: placed(backend, x, inputs[n]) for n, x in signature.inputs.items()}
        rotation = RotatingBuffers(backend, signature, pristine)
        timers = [
            rotation.timer(Program(backend, plan, signature, built), plan)
            for plan, built in zip(plans, binaries, strict=True)
        ]
        timers += map(PeerBuffers(backend, rotation).timer, eager)
        return [timing.time_us for timing in side_by_side(backend, timers)]


def compare(backend, untuned, tuned):
    """Print one shape, and return its untuned speed over the tuned one and over PyTorch's."""
    case, winner = tuned.case, Config.from_dict(tuned.entry.config)
    before_us, after_us, *eager = race(backend, case, [untuned.config, winner])
    eager_us = min(eager)
    share = min(after_us / before_us, 1.0)  # A search that falls short must not raise the mean.
    print(f"{share:4.0%} {case.op.name} {case.problem}")
    print(f"  {before_us:8.2f} µs  {untuned.config}  {untuned.reason}")
    print(f"  {after_us:8.2f} µs  {winner}  Tuned.")
    print(f"  {eager_us:8.2f} µs  Eager PyTorch.", flush=True)
    return share, eager_us / before_us


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=list(CALLS))
    parser.add_argument("--shapes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="for the shapes")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--keep", metavar="FOLDER", help="a later run skips the shapes tuned there")
    parser.add_argument("--jobs", type=int, default=busy_jobs())
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    backend, _ = choose_backend(options.device)
    print(backend.device.name)
    speeds = []
    with tempfile.TemporaryDirectory(prefix="autotune-", ignore_cleanup_errors=True) as folder:
        os.environ["AUTOTUNE_CACHE_DIR"] = folder
        cases = seeded_cases(options.family, options.shapes, options.seed)
        untuned = {case: choose(case.op, case.problem, backend.device) for case in cases}
        if any(choice.origin == "shipped" for choice in untuned.values()):
            raise SystemExit("one of the shapes is in the shipped results")
        os.environ["AUTOTUNE_CACHE_DIR"] = options.keep or folder
        results = list(tune_cases(backend, cases, Settings(options.trials, jobs=options.jobs)))
        for tuned in sorted(results, key=lambda tuned: int(tuned.case.id)):
            if tuned.entry:
                speeds.append(compare(backend, untuned[tuned.case], tuned))
            else:
                print(f"FAILED {tuned.case.op.name} {tuned.case.problem}: {tuned.failure}")
    shares, gains = zip(*speeds, strict=True)
    mean, gain = map(statistics.geometric_mean, (shares, gains))
    print(f"{options.family}: untuned, {len(shares)} shapes have {mean:.1%} of the tuned speed")
    print(f"and {gain:.2f} times eager PyTorch's, at worst {min(gains):.2f}")
    raise SystemExit(int(len(shares) < len(cases)))
