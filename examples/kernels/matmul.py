"""Tunes a tiled matrix product, with constraints that depend on its arguments."""

from pathlib import Path

import numpy as np

import autotune


def fits_shared_memory(BLOCK_X, BLOCK_Y, THREAD_M, THREAD_N, TILE_K, PAD):
    return (BLOCK_Y * THREAD_M + PAD + BLOCK_X * THREAD_N) * TILE_K * 4 <= 48 * 1024


matmul = autotune.TunableKernel(
    Path(__file__).with_suffix(".cu"),
    "matmul",
    args=("a", "b", "c", "m", "n", "k"),
    outputs=("c",),
    space={
        "BLOCK_X": [16, 8, 32],
        "BLOCK_Y": [16, 4, 8, 32],
        "THREAD_M": [4, 2, 8, 16],
        "THREAD_N": [4, 2, 8, 16],
        "TILE_K": [8, 16, 32],
        "VECTOR": [1, 2, 4],
        "PAD": [0, 4],
        "UNROLL": [1, 2, 4, 8],
        "MIN_BLOCKS": [1, 2, 3],
    },
    where=[
        lambda VECTOR, THREAD_N: THREAD_N % VECTOR == 0,
        lambda VECTOR, n, k: n % VECTOR == 0 and k % VECTOR == 0,
        lambda THREAD_M, THREAD_N: THREAD_M * THREAD_N <= 128,
        lambda BLOCK_X, BLOCK_Y, MIN_BLOCKS: BLOCK_X * BLOCK_Y * MIN_BLOCKS <= 1024,
        fits_shared_memory,
    ],
    block=lambda BLOCK_X, BLOCK_Y: (BLOCK_X, BLOCK_Y),
    grid=lambda m, n, BLOCK_X, BLOCK_Y, THREAD_M, THREAD_N: (
        -(-n // (BLOCK_X * THREAD_N)),
        -(-m // (BLOCK_Y * THREAD_M)),
    ),
)


def problem(m=2048, n=2048, k=2048):
    """The kernel's arguments, and the keywords for `tune`."""
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
    args = a, b, np.zeros((m, n), np.float32), m, n, k
    return args, {"expected": {"c": a.astype(np.float64) @ b}}


if __name__ == "__main__":
    args, keywords = problem()
    print(matmul.tune(*args, **keywords, device="auto"))
