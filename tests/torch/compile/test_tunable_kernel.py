"""A user's kernel inside `torch.compile(fullgraph=True)`, with no wrapper."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from autotune import TunableKernel

SOURCE = """
struct Step { const float* x; float rate; };
__constant__ float shift[1];
__global__ void update(Step step, float* y, float* total, int n, int stride) {
  int i = blockIdx.x * THREADS + threadIdx.x;
  if (i < n) y[i] = step.rate * step.x[i * stride] + shift[0], total[i] += THREADS;
}"""


@pytest.fixture
def kernel():
    return TunableKernel(
        SOURCE,
        "update",
        args=("step", "y", "total", "n", "stride"),
        outputs=("y",),
        updates=("total",),
        constants=("shift",),
        strided=("step[0]",),
        space={"THREADS": [32, 64]},
        block=lambda THREADS: THREADS,
        grid=lambda n, THREADS: -(-n // THREADS),
    )


def stepper(kernel, rate=0.5):
    def step(x, total):
        column, y = x.sin()[:, 1], x.new_empty(len(x))
        kernel((column, rate), y, total, len(x), column.stride(0), shift=x[0, :1])
        kernel((y, 2.0), x[-1:, 0], total[:1], 1, 1, shift=y[:1], config={"THREADS": 64})
        return y + total

    return step


@pytest.mark.parametrize("compiler", ["inductor", "autotune", "aot_eager"])
def test_a_kernel_is_part_of_the_graph_at_any_size(compiler, kernel, device):
    step = stepper(copy.copy(kernel))
    fast = torch.compile(step, backend=compiler, fullgraph=True, dynamic=True)
    for rows in (5, 70):
        ours = torch.randn(rows, 3, device=device), torch.zeros(rows, device=device)
        theirs = copy.deepcopy(ours)
        assert_close((fast(*ours), ours), (step(*theirs), theirs))
        assert ours[1][:2].tolist() == [96, 32]


def test_a_kernel_replays_under_reduce_overhead(kernel, gpu):
    step = stepper(kernel)
    fast = torch.compile(step, backend="autotune", mode="reduce-overhead", fullgraph=True)
    inputs = [torch.randn(70, 3, device="cuda"), torch.zeros(70, device="cuda")]
    for tensor in inputs:
        torch._dynamo.mark_static_address(tensor)
    for _ in range(4):
        expected = step(*copy.deepcopy(inputs))
        assert_close(fast(*inputs), expected)


def test_a_numpy_value_breaks_the_graph_and_still_arrives(kernel):
    step = stepper(kernel, np.float32(0.25))
    inputs = torch.randn(5, 3), torch.zeros(5)
    expected = step(*copy.deepcopy(inputs))
    assert_close(torch.compile(step, backend="aot_eager")(*inputs), expected)
