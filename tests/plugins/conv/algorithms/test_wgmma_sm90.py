"""The wgmma kernels. The CPU back end lacks them, so without sm_90 they are only compiled."""

import dataclasses

import numpy as np
import pytest

from autotune import Config, Device
from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.contract import Rejected
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins import conv
from autotune.plugins.conv import ops
from autotune.plugins.conv.algorithms.wgmma_sm90 import forward
from autotune.plugins.conv.problems import DataGradient, Forward

H100 = Device("H100", "sm_90", 132, 90, 227 << 10, 50 << 20)
OP = dataclasses.replace(ops.FORWARD, algorithms={"hopper": forward.ALGORITHM})

BASE = Forward(
    batch=3,
    size=(13, 10),
    in_channels=64,
    out_channels=96,
    kernel_size=3,
    padding=1,
    dtype="float16",
)
NORM = {"batch_norm": True, "norm_float32": True}
RESIDUAL_LAST = {"residual": True, "activation": "silu", "residual_last": True}
CASES = {
    "halo": ({}, {"halo": True}),
    "fused": (
        {"bias": True, "residual": True, "activation": "gelu", "dtype": "bfloat16"},
        {"halo": True, "m64_tiles": 2, "tile_n": 128},
    ),
    "norm": ({**NORM, "activation": "leaky_relu"}, {"halo": True}),
    "norm_held_residual": ({**NORM, "residual": True, "bias": True}, {"tile_n": 128}),
    "norm_reallocated": ({**NORM, "residual": True}, {"tile_n": 128, "consumer_warpgroups": 3}),
    "norm_late_residual": ({**NORM, "residual": True}, {"tile_n": 128, "consumer_warpgroups": 4}),
    "residual_last": (RESIDUAL_LAST, {"halo": True}),
    "residual_last_staged": ({**RESIDUAL_LAST, "bias": True}, {"tma_store": True}),
    "residual_last_3xtf32": ({**RESIDUAL_LAST, "dtype": "float32"}, {}),
    "norm_3xtf32": ({**NORM, "residual": True, "dtype": "float32"}, {}),
    "streamed_weights": (
        {"in_channels": 192, "dtype": "tf32"},
        {"halo": True, "resident": 2, "stages": 2},
    ),
    "dilated": (
        {"kernel_size": (3, 2), "dilation": (2, 3), "padding": (2, 1), "end_padding": (0, 1)},
        {"halo": True, "consumer_warpgroups": 3},
    ),
    "causal": ({"padding": (2, 4), "end_padding": (-2, -4), "dilation": (1, 2)}, {"halo": True}),
    "padded_after": ({"padding": 0, "end_padding": (1, 3), "stride": 2}, {}),
    "unpadded": (
        {"in_channels": 16, "padding": 0},
        {"halo": True, "consumer_warpgroups": 1, "tile_n": 32},
    ),
    "several_copies": (
        {"size": (5, 200), "in_channels": 32},
        {"halo": True, "consumer_warpgroups": 4},
    ),
    "one_axis": (
        {
            "size": (301,),
            "kernel_size": 5,
            "padding": 2,
            "stride": 1,
            "dilation": 1,
            "end_padding": 0,
        },
        {"halo": True},
    ),
    "strided": (
        {"stride": (3, 2), "padding": (2, 0), "in_channels": 48},
        {"consumer_warpgroups": 1},
    ),
    "widely_padded": ({"kernel_size": 1, "padding": 2}, {"stages": 6}),
    "3xtf32": ({"dtype": "float32"}, {"halo": True, "consumer_warpgroups": 3, "stages": 2}),
    "3xtf32_fused": (
        {"dtype": "float32", "bias": True, "residual": True, "activation": "relu", "stride": 2},
        {"m64_tiles": 2, "consumer_warpgroups": 1},
    ),
    "3xtf32_of_16_channels": (
        {"dtype": "float32", "in_channels": 16, "out_channels": 48},
        {"halo": True, "tile_n": 32},
    ),
    "3xtf32_of_8_channels": ({"dtype": "float32", "in_channels": 8}, {"consumer_warpgroups": 1}),
    "one_pixel": (
        {"batch": 1, "size": (1, 1), "out_channels": 32},
        {"consumer_warpgroups": 1, "tile_n": 32},
    ),
}


def planned(name, device):
    changes, params = CASES[name]
    problem = dataclasses.replace(BASE, **changes)
    return problem, OP.plan(problem, device, Config("hopper", **params))


def assert_right_twice(gpu, op, problem, plan):
    fixture = make_fixture(op, problem, seed=0)
    program = Program(gpu, plan, fixture.signature)
    # The second checker has other buffers, which the tensor maps must follow.
    first, second = (Checker(gpu, Comparer(gpu), fixture) for _ in range(2))
    assert first.check(program, plan).digest == second.check(program, plan).digest


def widening(dtype, device):
    """Problems and plans whose halos leave less and less room for weights."""
    config = Config("hopper", halo=True, tile_n=128 if dtype == "float16" else 64)
    for width in (10, 40, 70, 100, 130):
        problem = dataclasses.replace(BASE, size=(3, width), in_channels=192, dtype=dtype)
        yield problem, OP.plan(problem, device, config)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_one_kernel_serves_every_length_of_the_b_pipeline(dtype):
    launches = [plan.launches[0] for _, plan in widening(dtype, H100)]
    assert len({launch.args[-1][-2] for launch in launches}) >= 3
    assert len({launch.kernel for launch in launches}) == 1


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_length_of_the_b_pipeline_matches_the_reference(gpu, sm_90, dtype):
    for problem, plan in widening(dtype, dataclasses.replace(gpu.device, multiprocessors=2)):
        assert_right_twice(gpu, OP, problem, plan)


@pytest.mark.parametrize("multiprocessors", [132, 2], ids=["one_tile_each", "many_tiles_each"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(gpu, sm_90, name, multiprocessors):
    problem, plan = planned(name, dataclasses.replace(gpu.device, multiprocessors=multiprocessors))
    assert_right_twice(gpu, OP, problem, plan)


@pytest.mark.parametrize("halo", [True, False])
@pytest.mark.parametrize(
    ("dtype", "padding"), [("float16", (2, 1)), ("tf32", (1, 0)), ("float32", (1, 1))]
)
def test_the_data_gradient_matches_the_reference(gpu, sm_90, dtype, padding, halo):
    op = dataclasses.replace(
        ops.DATA_GRADIENT, algorithms={"hopper": ops.DATA_GRADIENT.algorithms["hopper"]}
    )
    problem = DataGradient(
        batch=3,
        size=(13, 10),
        in_channels=96,
        out_channels=48,
        kernel_size=(3, 2),
        dilation=(2, 1),
        padding=padding,
        dtype=dtype,
    )
    plan = op.plan(problem, gpu.device, Config("hopper", halo=halo))
    fixture = make_fixture(op, problem, seed=0)
    checked = Checker(gpu, Comparer(gpu), fixture).check(
        Program(gpu, plan, fixture.signature), plan
    )
    assert checked.error < 1e-3


def test_3xtf32_keep_the_bits_that_tf32_drops(gpu, sm_90, force):
    import cupy

    ones, identity = cupy.ones((2, 9, 8, 64), "float32"), cupy.eye(64, dtype="float32")
    identity, fine = identity.reshape(64, 1, 1, 64), np.float32(1 + 2**-11 + 2**-12)
    force(Config("hopper"))
    for x, weight in ((fine * ones, identity), (ones, fine * identity)):
        np.testing.assert_array_equal(conv.conv2d(x, weight).get(), fine)


@pytest.mark.parametrize("params", [{"halo": True}, {}, {"split": 3}], ids=str)
def test_3xtf32_keep_an_infinity(gpu, sm_90, force, params):
    import cupy

    x, weight = cupy.ones((2, 9, 8, 32), "float32"), cupy.ones((64, 3, 3, 32), "float32")
    x[1, 4, 0, 7] = np.inf
    force(Config("hopper", **params))
    expected = np.full((2, 7, 6, 64), 288 + 1, np.float32)
    expected[1, 2:5, 0] = np.inf
    np.testing.assert_array_equal(conv.conv2d(x, weight, cupy.ones(64, "float32")).get(), expected)


@pytest.mark.parametrize(
    ("dtype", "params"),
    [
        ("float32", {"split": 3, "consumer_warpgroups": 3}),
        ("float32", {"split": 4, "halo": True, "m64_tiles": 2, "tile_n": 32}),
        ("float16", {"split": 2, "halo": True, "tile_n": 128}),
        ("tf32", {"split": 4, "consumer_warpgroups": 1}),
    ],
)
@pytest.mark.parametrize("residual_last", [False, True])
def test_a_cluster_splits_k(gpu, sm_90, dtype, params, residual_last):
    fused = {**RESIDUAL_LAST, "residual_last": residual_last}
    fused |= {"bias": True, "batch_norm": dtype != "tf32"}
    problem = dataclasses.replace(BASE, in_channels=128, dtype=dtype, **fused)
    plan = OP.plan(problem, gpu.device, Config("hopper", **params))
    assert_right_twice(gpu, OP, problem, plan)


@pytest.mark.parametrize(
    ("plan_of", "name"),
    [
        *((planned, name) for name in ("halo", "fused", "streamed_weights", "strided")),
        *((planned, name) for name in ("3xtf32", "3xtf32_fused", "causal", "padded_after")),
        *((planned, name) for name in CASES if name.startswith("residual_last")),
    ],
)
def test_it_compiles_without_spills_and_takes_the_plans_arguments(plan_of, name):
    pytest.importorskip("cuda.bindings")
    from autotune.backends.arguments import ArgumentBlock
    from autotune.backends.cuda.nvrtc import Nvrtc

    problem, plan = plan_of(name, H100)
    launch = plan.launches[0]
    binary = build(Nvrtc(90), launch.kernel)
    assert binary.registers > 0
    assert binary.spilled_bytes == 0
    buffers = {**problem.tensors().tensors, **plan.workspace}
    assert ArgumentBlock(launch, binary.parameters, buffers, {}).slots


@pytest.mark.parametrize("change", [{"capability": 80}, {"capability": 120}, {"alignment": 8}])
def test_other_devices_and_unaligned_tensors_are_refused(change):
    with pytest.raises(Rejected):
        planned("halo", dataclasses.replace(H100, **change))


def test_the_barriers_of_many_resident_k_tiles_count_against_shared_memory(nvrtc):
    layer, totals = {"in_channels": 24, "out_channels": 64, "kernel_size": (3, 5)}, []
    for width in range(8, 200, 2):
        problem = Forward(batch=16, size=(128, width), **layer, padding=(1, 2))
        (launch,) = OP.plan(problem, H100, Config("hopper", halo=True, stages=2)).launches
        totals.append(launch.shared_bytes + build(nvrtc, launch.kernel).shared_bytes)
    assert H100.shared_bytes - 2048 < max(totals) <= H100.shared_bytes


def test_a_residual_is_held_if_the_producers_registers_make_room_for_it(nvrtc):
    _, plan = planned("norm_reallocated", H100)
    defines = dict(plan.launches[0].kernel.defines)
    assert (defines["CONSUMER_REGISTERS"], defines["HOLD_RESIDUAL"]) == ("160", "1")
    assert build(nvrtc, plan.launches[0].kernel).spilled_bytes == 0


@pytest.mark.parametrize(
    ("batch", "channels", "fitting"), [(32, 256, 1), (64, 256, 2), (32, 64, 2)]
)
def test_only_long_blocks_are_kept_from_sharing_a_multiprocessor(batch, channels, fitting):
    problem = dataclasses.replace(
        BASE, batch=batch, size=(14, 14), in_channels=channels, out_channels=256
    )
    config = Config("hopper", halo=True, resident=2, stages=2, tile_n=128)
    (launch,) = OP.plan(problem, H100, config).launches
    assert (228 << 10) // (launch.shared_bytes + 1024) == fitting
