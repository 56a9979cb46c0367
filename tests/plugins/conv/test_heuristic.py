"""The configs of untuned problems."""

import dataclasses
import itertools
import math
import random
from types import SimpleNamespace

import pytest

from autotune import Config, Device
from autotune.backends.binaries import build
from autotune.catalogue import pick, vary
from autotune.dispatch.borrowing import should_borrow
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import (
    CATALOGUE,
    FAMILY,
    H100,
)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("batch", [1, 32])
def test_no_catalogue_default_is_the_general_kernel(dtype, batch):
    for case in CATALOGUE:
        problem = vary(case, dtype=dtype, batch=batch).problem
        assert case.op.default_config(problem, H100).algorithm != "direct"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "case", ["r1_64_64_k3", "r2_128_128_k3", "r3_256_256_k3", "r1_64_256_k1", "b6_192c_192px_k5_s2"]
)
def test_the_defaults_of_one_layer_share_few_kernels(case, dtype):
    layer, rng = vary(pick(CATALOGUE, [case])[0], dtype=dtype).problem, random.Random(0)
    kernels = set()
    for _ in range(100):
        size = rng.randint(7, 112), rng.randint(7, 112)
        problem = dataclasses.replace(layer, batch=rng.randint(1, 32), size=size)
        kernels.update(
            ops.FORWARD.plan(problem, H100, ops.FORWARD.default_config(problem, H100)).kernels
        )
    assert len(kernels) <= 16


@pytest.mark.parametrize("op", FAMILY.ops[:2], ids=lambda op: op.name)
def test_a_wide_image_gets_a_tile_that_suits_it_and_not_the_scales(op):
    layer = {"in_channels": 96, "out_channels": 32, "kernel_size": 3, "padding": 1}
    problem = op.problem(size=(1080, 1920), **layer, dtype="float16")
    params = op.default_config(problem, H100).params
    assert params["boxes"] or params["halo"] == "row"


def test_a_tile_for_one_image_is_not_borrowed_for_many():
    (case,) = pick(CATALOGUE, ["r2_128_128_k3"])
    one, two, many = (vary(case, dtype="float16", batch=batch).problem for batch in (1, 2, 64))
    elsewhere = SimpleNamespace(problem={"batch": 1000})
    op = ops.FORWARD
    assert should_borrow(op, one, H100, elsewhere, op.default_config(one, H100))
    assert not should_borrow(op, many, H100, elsewhere, Config("gemm", tile_m=32, tile_n=32))
    assert not should_borrow(op, two, H100, elsewhere, Config("direct", tile_m=4, tile_n=8))


@pytest.mark.parametrize("case", ["r2_128_128_k3", "stem_3_64_k7s2", "b7_336c_96px_k5"])
def test_defaults_do_not_spill(case):
    pytest.importorskip("cuda.bindings")
    from autotune.backends.cuda.nvrtc import Nvrtc

    problem = vary(pick(CATALOGUE, [case])[0], batch=32).problem
    plan = ops.FORWARD.plan(problem, H100, ops.FORWARD.default_config(problem, H100))
    assert not any(build(Nvrtc(90), kernel).spilled_bytes for kernel in plan.kernels)


@pytest.mark.parametrize("op", FAMILY.ops, ids=lambda op: op.name)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_smallest_problems_have_a_default_on_hopper(op, dtype):
    for batch, (channels, groups) in itertools.product((0, 1), ((4, 1), (64, 1), (64, 64))):
        both = {"in_channels": channels, "out_channels": channels, "groups": groups}
        problem = op.problem(batch=batch, size=(3, 3), **both, kernel_size=3, dtype=dtype)
        assert op.plan(problem, H100, op.default_config(problem, H100)).launches


@pytest.mark.parametrize(
    "fields",
    [
        {
            "size": (8, 8),
            "in_channels": 128,
            "out_channels": 128,
            "kernel_size": 3,
            "stride": 2**20,
        },
        {
            "size": (2**30 + 8,),
            "in_channels": 1,
            "out_channels": 2,
            "kernel_size": 2,
            "dilation": 2**30,
        },
        {"size": (2**29,), "in_channels": 1, "out_channels": 2, "kernel_size": 2**28},
    ],
    ids=["stride", "dilation", "kernel"],
)
@pytest.mark.parametrize("op", FAMILY.ops[:3], ids=lambda op: op.name)
def test_a_huge_window_has_a_default(op, fields):
    problem = op.problem(**fields, dtype="float16")
    assert op.plan(problem, H100, op.default_config(problem, H100)).launches


@pytest.mark.parametrize("batch", [16, 32, 48])
def test_a_long_weight_gradient_with_few_channels_fills_the_device_by_default(batch):
    problem = WeightGradient(
        batch=batch, size=(56, 56), in_channels=8, out_channels=32, kernel_size=3, padding=1
    )
    plan = ops.WEIGHT_GRADIENT.plan(
        problem, H100, ops.WEIGHT_GRADIENT.default_config(problem, H100)
    )
    assert math.prod(plan.launches[0].grid_xyz) >= 0.9 * H100.multiprocessors


@pytest.mark.parametrize("op", FAMILY.ops, ids=lambda op: op.name)
def test_3xtf32_is_no_default_on_a_geforce_card(op):
    geforce = Device("NVIDIA GeForce RTX 4090", "sm_89", 128, 89, 99 << 10, 72 << 20)
    a100 = Device("NVIDIA A100-SXM4-80GB", "sm_80", 108, 80, 163 << 10, 40 << 20)
    layer = op.problem(batch=8, size=(28, 28), in_channels=128, out_channels=128, kernel_size=3)
    assert op.default_config(layer, geforce).algorithm == "direct"
    assert op.default_config(layer, a100).algorithm == "gemm"
    assert op.default_config(dataclasses.replace(layer, dtype="tf32"), geforce).algorithm == "gemm"
