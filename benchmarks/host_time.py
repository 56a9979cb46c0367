"""Host time of a warm call, beside eager PyTorch's. Needs a GPU.

python benchmarks/host_time.py [FAMILY ...]
"""

import statistics
import sys
import time

import cupy
import torch
from torch.nn import functional

CALLS = 500  # These fit in the launch queue, so no call waits for the GPU.
ROUNDS = 31


def operands(*shape):
    """One channels-last array, for CuPy, for PyTorch, and with PyTorch's order of axes."""
    tensor = torch.randn(shape, device="cuda")
    return cupy.from_dlpack(tensor), tensor, tensor.permute(0, 3, 1, 2)


def pool_calls():
    from autotune.plugins import pool

    x, tensor, nchw = operands(1, 8, 8, 16)
    return "max_pool2d", {
        "CuPy arrays": lambda: pool.max_pool2d(x, 3, 2, 1),
        "tensors": lambda: pool.max_pool2d(tensor, 3, 2, 1),
        "eager PyTorch": lambda: functional.max_pool2d(nchw, 3, 2, 1),
    }


def conv_calls():
    from autotune.plugins import conv

    x, w = operands(1, 8, 8, 16), operands(16, 3, 3, 16)
    return "conv2d", {
        "CuPy arrays": lambda: conv.conv2d(x[0], w[0], None, 1, 1),
        "tensors": lambda: conv.conv2d(x[1], w[1], None, 1, 1),
        "eager PyTorch": lambda: functional.conv2d(x[2], w[2], None, 1, 1),
    }


def random_calls():
    from autotune.plugins import random

    generator, out = random.Generator(0), torch.empty(4096, device="cuda")
    return "normal", {
        "CuPy arrays": lambda: generator.normal(size=4096),
        "tensors": lambda: generator.normal(out=out),
        "eager PyTorch": lambda: torch.randn(4096, device="cuda"),
    }


def microseconds(call):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return 1e6 * (time.perf_counter() - start) / CALLS


FAMILIES = {"pool": pool_calls, "conv": conv_calls, "random": random_calls}

if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for family in sys.argv[1:] or FAMILIES:
        name, calls = FAMILIES[family]()
        rounds = [list(map(microseconds, calls.values())) for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        cells = (f"{label} {us:.1f} µs" for label, us in zip(calls, medians, strict=True))
        print(f"{name}: {', '.join(cells)}")
