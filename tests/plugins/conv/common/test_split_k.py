"""Long sums stay accurate."""

import dataclasses
import math

import pytest

from autotune import Config
from autotune.catalogue import pick, vary
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import (
    CATALOGUE,
    FUSED,
    H100,
    NARROW,
    check,
    name,
)


@pytest.mark.parametrize(
    "config",
    [Config("direct"), Config("direct", split=64), Config("gemm", **NARROW)]
    + [Config("gemm", **NARROW, split=split) for split in (8, 32)],
    ids=str,
)
def test_a_long_float32_sum_stays_accurate_and_repeatable(backend, config):
    problem = WeightGradient(batch=8, size=(64, 64), in_channels=8, out_channels=8, kernel_size=1)
    first = check(backend, problem, config)
    assert first.error < 1.5e-6
    assert check(backend, problem, config).digest == first.digest


@pytest.mark.parametrize(("dtype", "rounding"), [("float16", 2**-11), ("bfloat16", 2**-8)])
@pytest.mark.parametrize("batch", [31, 100])
@pytest.mark.parametrize(
    "config", [Config("gemm"), Config("hopper", pieces=1, cluster=1)], ids=name
)
def test_a_long_16_bit_sum_on_a_full_device_does_not_drift(gpu, config, batch, dtype, rounding):
    if config.algorithm == "hopper" and gpu.device.capability != 90:
        pytest.skip("needs Hopper")
    channels = {"in_channels": 64, "out_channels": 64}
    problem = WeightGradient(batch=batch, size=(64, 64), **channels, kernel_size=1, dtype=dtype)
    full = dataclasses.replace(gpu.device, multiprocessors=1)
    assert check(gpu, problem, config, full).error < rounding


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("batch", [64, 256, 2048])
@pytest.mark.parametrize("case", ["stem_3_64_k7s2", "r1_64_256_k1", "r4_512_512_k3"])
def test_no_likely_weight_gradient_sums_a_long_run_on_tensor_cores(case, batch, dtype):
    fields = dataclasses.asdict(vary(pick(CATALOGUE, [case])[0], dtype=dtype, batch=batch).problem)
    problem = WeightGradient(**{k: v for k, v in fields.items() if k not in FUSED})
    configs = list(ops.WEIGHT_GRADIENT.default(problem, H100))
    assert configs
    for config in configs:
        launch = ops.WEIGHT_GRADIENT.plan(problem, H100, config).launches[0]
        within = config.params["teams" if config.algorithm == "gemm" else "cluster"]
        assert batch * math.prod(problem.out_size) <= 2**14 * within * launch.grid_xyz[2]
