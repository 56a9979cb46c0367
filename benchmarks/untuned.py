"""The speed of seeded shapes outside the catalogue, untuned, against the same shapes tuned.

They borrow from the shipped results and from yours. What is tuned here is thrown away.
"""

import random
import statistics

import common

import autotune
from autotune.catalogue import Case
from autotune.dispatch import dispatched_ops
from autotune.tuning.bench import bench_case
from autotune.tuning.run import tune_cases
from autotune.tuning.settings import Settings

MOST_ELEMENTS = 2**24


def image(rng, arrays):
    while True:
        batch, side = rng.choice([1, 2, 4, 8, 16, 24, 48]), round(2 ** rng.uniform(3, 7.5))
        channels = rng.choice([16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512])
        if batch * side * side * channels <= MOST_ELEMENTS:
            return arrays.empty((batch, side, side, channels), rng.choice(["float32", "float16"]))


def pool_call(rng, arrays):
    from autotune.plugins import pool

    x, window = image(rng, arrays), rng.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 2, 2)])
    size = tuple((side + 2 * window[2] - window[0]) // window[1] + 1 for side in x.shape[1:3])
    grad = arrays.empty((x.shape[0], *size, x.shape[3]), x.dtype)
    return rng.choice(
        [
            (pool.max_pool2d, x, *window),
            (pool.avg_pool2d, x, *window),
            (pool.adaptive_avg_pool2d, x, rng.choice([1, 7])),
            (pool.max_pool2d_backward, grad, grad.astype("int32"), x.shape[1:3], *window),
            (pool.avg_pool2d_backward, grad, x.shape[1:3], *window),
        ]
    )


def conv_call(rng, arrays):
    from autotune.plugins import conv

    x, kernel, stride = image(rng, arrays), rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
    depthwise = kernel > 1 and rng.random() < 0.3
    groups = x.shape[3] if depthwise else 1
    outputs = groups if depthwise else rng.choice([32, 48, 64, 96, 128, 256])
    weight = arrays.empty((outputs, kernel, kernel, x.shape[3] // groups), x.dtype)
    return conv.conv2d, x, weight, None, stride, kernel // 2, 1, groups


def bench(backend, cases):
    return [bench_case(backend, case, peers=False, clock="device", seed=0) for case in cases]


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--shapes", type=int, default=40)
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    backend, arrays = common.open_device(options.device)
    rng, call = random.Random(0), {"pool": pool_call, "conv": conv_call}[options.family]
    with common.scratch_cache():
        choices = [autotune.explain(*call(rng, arrays)) for _ in range(options.shapes)]
        cases = [Case(str(i), dispatched_ops[c.op], c.problem) for i, c in enumerate(choices)]
        before = bench(backend, cases)
        for tuned in tune_cases(backend, cases, Settings(trials=options.trials)):
            if not tuned.entry:
                raise SystemExit(f"{tuned.case.problem}: {tuned.failure}")
        after = bench(backend, cases)

    shares = []
    for old, new in zip(before, after, strict=True):
        shares.append(new.timing.time_us / old.timing.time_us)
        print(f"{shares[-1]:4.0%} {old.choice.op} {old.choice.problem}")
        for run in (old, new):
            print(f"     {run.timing.time_us:8.2f} µs  {run.choice.origin:8} {run.choice.config}")
    print(f"{options.family}: untuned is {statistics.geometric_mean(shares):.1%} of the speed")
