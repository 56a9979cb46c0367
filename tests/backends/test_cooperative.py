"""A kernel that waits for its whole grid gets a launch in which it can."""

import numpy as np
import pytest

import autotune
from autotune.backends.binaries import build
from autotune.contract import DeviceError

# Each round moves every value on by one block, through shared memory that must outlast the wait.
SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ __noinline__ int wait() { return cg::this_grid().sync(), 1; }
extern "C" __global__ void rotate(int* x, int rounds) {
  __shared__ int held[THREADS];
  const auto grid = cg::this_grid();
  if (rounds < 0 && blockIdx.x == 1) return;
  for (int round = 0; round < abs(rounds); ++round) {
    held[threadIdx.x] = x[grid.thread_rank()];
    grid.sync();
    x[(grid.thread_rank() + THREADS) % grid.size()] = held[threadIdx.x];
    grid.sync();
  }
}
__global__ void indirect(int* x) { *x = wait(); }
__global__ void ranked(int* x) { x[cg::this_grid().thread_rank()] = 1; }
"""


@pytest.fixture
def rotate():
    return autotune.TunableKernel(
        SOURCE,
        "rotate",
        args="x rounds",
        updates="x",
        space={"THREADS": [32]},
        block=32,
        grid=lambda x: x.size // 32,
    )


@pytest.mark.parametrize("blocks", [1, 5, 100])
def test_blocks_wait_for_each_other(rotate, arrays, blocks):
    values = np.arange(32 * blocks, dtype="i4")
    rotate(x := arrays.put(values.copy()), 3)
    assert x.tolist() == np.roll(values, 3 * 32).tolist()


def test_a_cooperative_kernel_is_tuned(rotate, arrays):
    x = np.arange(32 * 5, dtype="i4")
    result = rotate.tune(arrays.put(x), 2, expected={"x": np.roll(x, 64)})
    assert [trial["outcome"] for trial in result.trials] == ["passed"]


def test_a_grid_that_cannot_run_at_once_is_refused(rotate, arrays):
    with pytest.raises(DeviceError, match=r"grid\.sync\(\).* blocks"):
        rotate(arrays.put(np.zeros(32 * 10_000, "i4")), 1)


def test_on_the_cpu_a_block_that_never_comes_is_an_error(rotate):
    with pytest.raises(DeviceError, match="a block has ended"):
        rotate(np.zeros(32 * 5, "i4"), -1)


def test_only_kernels_that_reach_the_barrier_are_cooperative(nvrtc):
    source = autotune.Source.inline(SOURCE)
    kernels = (source.kernel(name, THREADS=32) for name in ("rotate", "indirect", "ranked"))
    assert [build(nvrtc, k).is_cooperative is True for k in kernels] == [True, True, False]
