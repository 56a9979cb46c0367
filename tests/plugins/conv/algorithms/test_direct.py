"""The direct algorithm is the last resort."""

import itertools

import pytest

from autotune import Device
from tests.plugins.conv.harness import (
    FAMILY,
)


@pytest.mark.parametrize("op", FAMILY.ops, ids=lambda op: op.name)
@pytest.mark.parametrize("multiprocessors", [1, 132])
def test_the_general_kernel_serves_any_size_on_a_gpu_without_tensor_cores(op, multiprocessors):
    device = Device("GPU", "sm_75", multiprocessors, 75, 64 << 10, 1 << 20, alignment=2)
    for batch, inputs, outputs in itertools.product((0, 1, 2**28), *[(1, 2, 3, 5, 9, 65537)] * 2):
        problem = op.problem(
            batch=batch // (inputs * outputs) or batch % 2,
            size=(5, 4),
            in_channels=inputs,
            out_channels=outputs,
            kernel_size=(3, 1),
            stride=(1, 2),
            dtype="float16",
        )
        assert op.default_config(problem, device).algorithm in ("direct", "depthwise")
