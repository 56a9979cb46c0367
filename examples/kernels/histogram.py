"""Tunes a histogram, which updates its output with atomics, on data as skewed as a photograph's."""

from pathlib import Path

import numpy as np

import autotune

histogram = autotune.TunableKernel(
    Path(__file__).with_suffix(".cu"),
    "histogram",
    args=("bytes", "counts", "n"),
    updates=("counts",),
    space={
        "BLOCK_X": [64, 96, 128, 192, 256, 384, 512, 768, 1024],
        "BLOCKS": [1, 2, 3, 4, 6, 8, 12, 16],
        "BYTES": [1, 2, 4, 8, 16],
        "LOADS": [1, 2, 3, 4, 6, 8],
        "COPIES": [1, 2, 4, 8, 16, 32],
    },
    block=lambda BLOCK_X: BLOCK_X,
    grid=lambda device, BLOCKS: device.multiprocessors * BLOCKS,
)


def problem(n=2**26):
    """The kernel's arguments, and the keywords for `tune`."""
    noise = np.random.default_rng(0).standard_normal(n, np.float32)
    values = (100 + 30 * noise).clip(0, 255).astype(np.uint8)
    args = values, np.zeros(256, np.uint32), n
    return args, {"expected": {"counts": np.bincount(values, minlength=256)}}


if __name__ == "__main__":
    args, keywords = problem()
    print(histogram.tune(*args, **keywords, device="auto"))
