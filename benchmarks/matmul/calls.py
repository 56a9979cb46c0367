"""Plain calls of `linear` in a loop, with no CUDA graph, beside PyTorch's. Needs a GPU."""

import statistics
import time

import torch
from torch.nn import functional

from autotune.plugins import matmul

# Each is M, N and K, and an activation.
LAYERS = [
    (8, 64, 64, None),
    (128, 768, 768, None),
    (128, 3072, 768, "gelu"),
    (1, 4096, 4096, None),
    (6304, 3072, 768, "gelu"),
    (4096, 4096, 4096, None),
]
CALLS, ROUNDS = 200, 7


def loop_us(call):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start) / CALLS


def compare(m, n, k, activation):
    x, weight, bias = (torch.randn(s, device="cuda").half() for s in ((m, k), (n, k), (n,)))
    weight *= k**-0.5

    def ours():
        return matmul.linear(x, weight, bias, activation=activation)

    def theirs():
        y = functional.linear(x, weight, bias)
        return functional.gelu(y) if activation else y

    torch.testing.assert_close(ours(), theirs(), atol=0.01, rtol=0.01)
    rounds = [(loop_us(ours), loop_us(theirs)) for _ in range(ROUNDS)]
    ours_us, theirs_us = map(statistics.median, zip(*rounds, strict=True))
    layer = f"{m}×{n}×{k} {activation or ''}"
    print(f"{layer:22} {ours_us:7.1f} µs, PyTorch {theirs_us:7.1f} µs, {theirs_us / ours_us:.2f}×")


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for layer in LAYERS:
        compare(*layer)
