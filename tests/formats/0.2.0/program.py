"""The kernels that 0.2.0 tuned into the files here. An edit to their CUDA would orphan those."""

from pathlib import Path

import numpy as np

from autotune import TunableKernel

blur = TunableKernel(
    Path(__file__).with_name("blur.cu"),
    "blur",
    args="x y bias edge n",
    outputs="y",
    constants="weights",
    space={"THREADS": [32, 64], "FINISH": ["magnitude", "larger"]},
    block=lambda THREADS: THREADS,
    grid=lambda n, THREADS: -(-n // THREADS),
    options=["-DGAIN=2", "--use_fast_math"],
)
scale = TunableKernel(
    """#include <autotune/numeric.cuh>
    template <int items>
    __global__ void scale(float a, float* x, int n) {
      for (int i = blockIdx.x * items; i < min((blockIdx.x + 1) * items, n); ++i) x[i] *= a;
    }""",
    "scale<ITEMS>",
    args="a x n",
    updates="x",
    space={"ITEMS": [1, 16]},
    block=1,
    grid=lambda n, ITEMS: -(-n // ITEMS),
    options=lambda ITEMS: [f"--maxrregcount={32 * ITEMS}"],
)
copy = TunableKernel(
    "__global__ void copy(const int* x, int* y) { y[0] = BAD ? 0 : x[0]; }",
    "copy",
    args="x y",
    outputs="y",
    space={"BAD": [0, 1]},
    block=1,
    grid=1,
)


def calls():
    """Each kernel, with the arguments and the constants that it was tuned on."""
    x = np.linspace(-1, 1, 1000, dtype=np.float32)
    yield blur, (x, np.empty_like(x), None, (0.5, 1), x.size), {"weights": x[:3].copy()}
    yield scale, (2.0, x.copy(), x.size), {}
    yield copy, (np.int32([987654321]), np.int32([0])), {}
