"""Resizing and reductions as a plain program calls them, beside eager PyTorch and `torch.compile`.

There is no CUDA graph, nothing is tuned, and each call allocates its result. A time is the wall
clock over a run of calls and one synchronise, so for a small input it is the host's.
"""

import argparse
import statistics
import time
from functools import partial

import torch

import autotune
from autotune.backends import choose_backend
from autotune.dispatch import dispatched_ops
from autotune.measure.timing import interleave, operand_sets
from autotune.plugins import reduce, resize
from autotune.runtime.gpu_lock import gpu_lock

CALLS, ROUNDS = 40, 3
HALF, SINGLE = torch.float16, torch.float32

doubled = partial(resize.interpolate, scale_factor=2, mode="bilinear")
doubled_gradient = partial(resize.interpolate_backward, mode="bilinear")
thumbnail = partial(resize.interpolate, size=224, mode="bicubic", antialias=True)
totals = partial(reduce.sum, axis=-1)
argmax = partial(reduce.max, axis=-1, return_indices=True)

WORK = {
    "resize": [
        ("Bilinear, doubled", doubled, (1, 32, 32, 64), HALF),
        ("Bilinear, doubled", doubled, (8, 128, 128, 128), HALF),
        ("Its gradient", partial(doubled_gradient, input_size=32), (1, 64, 64, 64), HALF),
        ("Its gradient", partial(doubled_gradient, input_size=128), (8, 256, 256, 128), HALF),
        ("Bicubic to 224², antialiased", thumbnail, (1, 480, 640, 3), SINGLE),
        ("Bicubic to 224², antialiased", thumbnail, (8, 1080, 1920, 3), SINGLE),
    ],
    "reduce": [
        ("Sum", totals, (32, 1000), SINGLE),
        ("Sum", totals, (32, 512, 4095), SINGLE),
        ("Maximum with indices", argmax, (32, 1000), SINGLE),
        ("Maximum with indices", argmax, (32, 512, 4095), SINGLE),
        ("Top 20", partial(reduce.topk, k=20), (1, 151936), SINGLE),
        ("Top 20", partial(reduce.topk, k=20), (32, 512, 4095), SINGLE),
    ],
}


def contenders(backend, function, shape, dtype):
    """Ours and each peer, as a list of calls on inputs that together exceed the L2."""
    x = torch.randn(shape, dtype=dtype, device=backend.name)
    inputs = [x.clone() for _ in range(min(operand_sets(backend.device, x.nbytes), CALLS))]
    choice = autotune.explain(function.func, x, **function.keywords)
    op = dispatched_ops[choice.op]
    (name,) = op.tensors(choice.problem).inputs
    torch.compiler.reset()
    calls = {"ours": [partial(function, x) for x in inputs]}
    for label, peer in op.peers(choice.problem).items():
        calls[label] = [peer(**{name: x}) for x in inputs]
    for call, *_ in calls.values():
        call()
    return calls


def timer(backend, calls):
    synchronize = torch.get_device_module(backend.name).synchronize
    run = (calls * CALLS)[:CALLS]

    def microseconds():
        synchronize()
        start = time.perf_counter()
        for call in run:
            call()
        synchronize()
        return 1e6 * (time.perf_counter() - start) / CALLS

    return lambda samples: [microseconds() for _ in range(samples)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=list(WORK))
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    backend, _ = choose_backend(options.device)
    print(backend.device.name)
    gains = []
    for label, function, shape, dtype in WORK[options.family]:
        with gpu_lock(backend):
            calls = contenders(backend, function, shape, dtype)
            timings = interleave([timer(backend, each) for each in calls.values()], ROUNDS)
        ours, *peers = times = [timing.time_us for timing in timings]
        gains.append(min(peers) / ours)
        cells = ", ".join(f"{name} {us:.1f} µs" for name, us in zip(calls, times, strict=True))
        print(f"{label}, {shape}, {dtype}: {cells}; {gains[-1]:.2f} times", flush=True)
    print(f"{options.family}: {statistics.geometric_mean(gains):.2f} times the better peer")
