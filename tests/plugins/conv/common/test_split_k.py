"""Long sums stay accurate."""

import dataclasses
import math

import pytest

from autotune import Config
from autotune.catalogue import pick, vary
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient
from autotune.store import problem_fields
from tests.plugins.conv.harness import (
    CATALOGUE,
    H100,
    NARROW,
    OPS,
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
    "config", [Config("gemm"), Config("hopper", n_blocks=1, cluster=1)], ids=name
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
    forward = vary(pick(CATALOGUE, [case])[0], dtype=dtype, batch=batch).problem
    fields, epilogue = problem_fields(forward), forward.epilogue_fields
    problem = WeightGradient(**{k: v for k, v in fields.items() if k not in epilogue})
    configs = list(ops.WEIGHT_GRADIENT.default(problem, H100))
    assert configs
    for config in configs:
        launch = ops.WEIGHT_GRADIENT.plan(problem, H100, config).main.launch
        macros = dict(launch.kernel.defines)
        within = int(macros.get("WARPS_K") or macros["CLUSTER"])
        assert batch * math.prod(problem.out_size) <= 2**14 * within * launch.grid_xyz[2]


def long_sum(kind, dtype):
    """Each output adds 73,728 terms."""
    many, few = ("in_channels", "out_channels")[:: 1 if kind is Forward else -1]
    return kind(
        batch=2, size=(9, 8), **{many: 8192, few: 64}, kernel_size=3, padding=1, dtype=dtype
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", [Forward, DataGradient])
@pytest.mark.parametrize(
    "config", [Config("gemm"), Config("hopper"), Config("hopper", halo=True)], ids=str
)
def test_a_long_sum_over_channels_does_not_drift(gpu, config, kind, dtype):
    if config.algorithm == "hopper" and gpu.device.capability != 90:
        pytest.skip("needs Hopper")
    full = dataclasses.replace(gpu.device, multiprocessors=1)
    rounding = 2**-11 if dtype == "float16" else 2**-8
    assert check(gpu, long_sum(kind, dtype), config, full).error < rounding


@pytest.mark.parametrize("kind", [Forward, DataGradient])
@pytest.mark.parametrize("batch", [2, 256])
def test_no_likely_config_sums_a_long_run_of_channels(kind, batch):
    problem, op = dataclasses.replace(long_sum(kind, "float16"), batch=batch), OPS[kind]
    configs = list(op.default(problem, H100))
    assert {config.algorithm for config in configs} == {"gemm", "hopper"}
    for config in configs:
        launches = op.plan(problem, H100, config).launches
        main = next(launch for launch in launches if "flip" not in launch.kernel.name)
        gemm = config.algorithm == "gemm"
        splits = config.params["warps_k"] * main.grid_xyz[2] if gemm else main.grid_xyz[1]
        assert splits * 2**14 >= 73728
