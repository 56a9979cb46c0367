import pytest

import autotune

SAXPY = """
__global__ void saxpy(float a, const float* x, const float* y, float* z, int n) {
  int i = blockIdx.x * THREADS * ITEMS + threadIdx.x;
  for (int item = 0; item < ITEMS; ++item, i += THREADS) {
    if (i < n) z[i] = a * x[i] + y[i] + (ITEMS == 3);
  }
}"""


@pytest.fixture
def source():
    """It is wrong with three items."""
    return SAXPY


@pytest.fixture
def make(source):
    def make_saxpy(source=source, **changes):
        declaration = {
            "args": ("a", "x", "y", "z", "n"),
            "outputs": ("z",),
            "space": {"THREADS": [64], "ITEMS": [1, 2, 3]},
            "block": lambda THREADS: THREADS,
            "grid": lambda n, THREADS, ITEMS: -(-n // (THREADS * ITEMS)),
        }
        return autotune.TunableKernel(source, "saxpy", **declaration | changes)

    return make_saxpy
