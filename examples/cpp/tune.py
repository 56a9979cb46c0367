"""Tunes a kernel at three sizes, and writes it as a header for main.cu. Needs a GPU.

python examples/cpp/tune.py build/row_sums.cuh
"""

import sys

import numpy as np

import autotune

SHAPES = [(4096, 64), (512, 1000), (16, 100_000)]
SOURCE = """
// Each block adds up one row. The order of the additions, and so the bits, depend on THREADS.
__global__ void row_sums(const float* x, float* sums, int columns) {
  __shared__ float partial[THREADS];
  const float* row = x + size_t(blockIdx.x) * columns;
  float sum = 0;
  for (int column = threadIdx.x; column < columns; column += THREADS) sum += row[column];
  partial[threadIdx.x] = sum;
  for (int half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}"""

row_sums = autotune.TunableKernel(
    SOURCE,
    "row_sums",
    args=("x", "sums", "columns"),
    outputs=("sums",),
    space={"THREADS": [32, 128, 512, 1024]},
    block=lambda THREADS: THREADS,
    grid=lambda sums: sums.size,
)


def matrix(rows, columns):
    """The numbers that main.cu makes too."""
    return 1 / (np.arange(rows * columns) % 997 + 1).astype(np.float32).reshape(rows, columns)


def main(path):
    for rows, columns in SHAPES:
        x = matrix(rows, columns)
        sums = x.sum(1, dtype=np.float64).astype(np.float32)
        print(row_sums.tune(x, sums, columns, expected={"sums": sums}, device="cuda").config)
    row_sums.export(path)


if __name__ == "__main__":
    main(sys.argv[1])
