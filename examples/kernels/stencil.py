"""Tunes a 2-D stencil whose taps are in constant memory, over a product of 1.6 million configs."""

from pathlib import Path

import numpy as np

import autotune

SIDE = 7


def fits_shared_memory(SHARED, BLOCK_X, BLOCK_Y, TILE_X, TILE_Y):
    return not SHARED or (BLOCK_X * TILE_X + 7) * (BLOCK_Y * TILE_Y + 6) * 4 <= 48 * 1024


stencil = autotune.TunableKernel(
    Path(__file__).with_suffix(".cu"),
    "stencil",
    args=("image", "result", "height", "width"),
    outputs=("result",),
    constants=("taps",),
    space={
        "BLOCK_X": range(16, 257, 16),
        "BLOCK_Y": [1, 2, 3, 4, 6, 8, 16, 32],
        "TILE_X": range(1, 9),
        "TILE_Y": range(1, 9),
        "ADJACENT": [0, 1],
        "SHARED": [0, 1],
        "PAD": [0, 1],
        "READ_ONLY": [0, 1],
        "UNROLL": [1, 2, SIDE],
        "MIN_BLOCKS": [1, 2, 3, 4],
    },
    where=[
        lambda BLOCK_X, BLOCK_Y: BLOCK_X * BLOCK_Y <= 1024,
        lambda BLOCK_X, BLOCK_Y, MIN_BLOCKS: BLOCK_X * BLOCK_Y * MIN_BLOCKS <= 2048,
        lambda TILE_X, TILE_Y: TILE_X * TILE_Y <= 32,
        lambda TILE_X, ADJACENT: TILE_X > 1 or not ADJACENT,
        lambda SHARED, PAD: SHARED or not PAD,
        fits_shared_memory,
    ],
    block=lambda BLOCK_X, BLOCK_Y: (BLOCK_X, BLOCK_Y),
    grid=lambda width, height, BLOCK_X, BLOCK_Y, TILE_X, TILE_Y: (
        -(-width // (BLOCK_X * TILE_X)),
        -(-height // (BLOCK_Y * TILE_Y)),
    ),
)


def problem(height=4096, width=4096):
    """The kernel's arguments, and the keywords for `tune`."""
    rng = np.random.default_rng(0)
    image = rng.random((height, width), np.float32)
    taps = rng.random((SIDE, SIDE), np.float32)
    padded, expected = np.pad(image, SIDE // 2, mode="edge"), np.zeros_like(image)
    for (dy, dx), tap in np.ndenumerate(taps):
        expected += tap * padded[dy : dy + height, dx : dx + width]
    args = image, np.zeros_like(image), height, width
    return args, {"taps": taps, "expected": {"result": expected}}


if __name__ == "__main__":
    args, keywords = problem()
    print(stencil.tune(*args, **keywords, device="auto"))
