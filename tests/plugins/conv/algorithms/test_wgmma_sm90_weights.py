"""The weight gradient on wgmma. Without sm_90 it is only planned and compiled."""

import dataclasses
import itertools
import math

import numpy as np
import pytest

from autotune import Config
from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.contract import Rejected
from autotune.plugins import conv
from autotune.plugins.conv import ops
from autotune.plugins.conv.algorithms.wgmma_sm90.boxes import boxes_of
from autotune.plugins.conv.estimate import modelled
from autotune.plugins.conv.problems import WeightGradient
from tests.plugins.conv.harness import H100, check

BASE = {
    "batch": 5,
    "size": (13, 10),
    "in_channels": 64,
    "out_channels": 128,
    "kernel_size": 3,
    "padding": 1,
    "dtype": "float16",
}
POINTWISE = {"kernel_size": 1, "padding": 0}
VOLUME = {"size": (5, 6, 7), "batch": 3}
CASES = {
    "halo": ({}, {"halo": True, "consumers_n": 3}),
    "no_halo": ({"dtype": "bfloat16"}, {"consumers_m": 2, "cluster": 1}),
    "dilated": (
        {"kernel_size": (2, 3), "stride": (2, 1), "dilation": (1, 2), "end_padding": (0, 1)},
        {"halo": True, "tile_k": 128, "cluster": 1},
    ),
    "taps_in_the_padding": (
        {"size": (20, 18), "dilation": (9, 30), "padding": (9, 30)},
        {"n_blocks": 1, "tile_k": 48, "fill": 200},
    ),
    "strided": ({"stride": (3, 2), "padding": (2, 0)}, {"n_blocks": 2, "cluster": 1}),
    "strided_halo": ({"stride": 2, "size": (23, 18)}, {"halo": True, "tile_k": 96}),
    "long_stride": ({"stride": (11, 2), "size": (40, 18)}, {"n_blocks": 1, "cluster": 1}),
    "narrow": ({"in_channels": 16, "out_channels": 96}, {"halo": True, "consumers_n": 3}),
    "narrower": ({"in_channels": 32, "out_channels": 16}, {"tile_k": 112}),
    "swapped": (
        {"out_channels": 32, "padding": (0, 3), "dilation": (2, 1), "end_padding": (1, 0)},
        {"swap": True, "halo": True, "consumers_n": 3},
    ),
    "pointwise": ({**POINTWISE, "out_channels": 256}, {"n_blocks": 1, "consumers_m": 4}),
    "pointwise_cluster": (POINTWISE, {"n_blocks": 1, "cluster": 4, "swap": True}),
    "large_cluster": ({"out_channels": 16, "in_channels": 16}, {"consumers_n": 3, "cluster": 8}),
    "one_pixel": ({"batch": 1, "size": (1, 1)}, {"halo": True, "cluster": 1}),
    "one_axis": (
        {"size": (301,), "kernel_size": 7, "dilation": 3, "padding": 9},
        {"halo": True, "n_blocks": 4, "consumers_n": 2},
    ),
    "three_axes": (VOLUME, {"halo": True, "consumers_m": 2}),
    "three_strided_axes": ({**VOLUME, "stride": (2, 1, 2)}, {"halo": True, "cluster": 1}),
    "middle_halo": ({**VOLUME, "kernel_size": (1, 3, 2)}, {"halo": True, "swap": True}),
    "unaligned": ({"in_channels": 58, "out_channels": 27}, {"halo": True}),
    "unaligned_input": ({**POINTWISE, "in_channels": 116}, {"n_blocks": 2}),
    "groups": ({"out_channels": 64, "groups": 16}, {"halo": True}),
}


def case(name):
    changes, params = CASES[name]
    return WeightGradient(**BASE | changes), Config("hopper", **params)


@pytest.mark.parametrize("multiprocessors", [132, 24], ids=["short_shares", "long_shares"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_reference(gpu, sm_90, name, multiprocessors):
    device = dataclasses.replace(gpu.device, multiprocessors=multiprocessors)
    first, second = (check(gpu, *case(name), device) for _ in range(2))
    assert first.digest == second.digest


@pytest.mark.parametrize("name", ["halo", "three_axes", "unaligned", "pointwise_cluster"])
def test_it_compiles_without_spills_and_takes_the_plans_arguments(nvrtc, name):
    problem, config = case(name)
    plan = ops.WEIGHT_GRADIENT.plan(problem, H100, config)
    for launch in plan.launches:
        binary = build(nvrtc, launch.kernel)
        assert binary.spilled_bytes == 0
        buffers = {**problem.tensors().tensors, **plan.workspace}
        assert ArgumentBlock(launch, binary.parameters, buffers, {}).slots


@pytest.mark.parametrize(
    "params",
    [{"halo": True}, {"cluster": 1}, {"halo": True, "swap": True, "tile_k": 48}],
    ids=str,
)
@pytest.mark.parametrize("pitch", [32, 48])
def test_an_infinity_reaches_only_the_weights_that_meet_it(gpu, sm_90, force, params, pitch):
    import cupy

    x, grad = (
        cupy.zeros((4, 9, 11, pitch), "float16")[..., :32],
        cupy.ones((4, 7, 9, 64), "float16"),
    )
    x.fill(1)
    x[1, 8, 10, 7] = np.inf
    force(Config("hopper", **params))
    expected = np.full((64, 3, 3, 32), 4 * 7 * 9, np.float16)
    expected[:, 2, 2, 7] = np.inf
    np.testing.assert_array_equal(conv.conv2d_backward_weight(x, grad, 3).get(), expected)


def test_boxes_span_images_so_that_small_ones_waste_nothing():
    problem = WeightGradient(**BASE | {"batch": 32, "size": (14, 14)})
    for tile_k, halo_taps in ((64, 1), (112, 3)):
        assert (
            math.prod(boxes_of(problem, False, tile_k, halo_taps).counts) * tile_k == 32 * 14 * 14
        )


def test_dilated_taps_skip_the_boxes_in_which_they_meet_only_padding():
    problem = WeightGradient(**BASE | {"batch": 8, "size": (64, 64), "padding": 24, "dilation": 24})
    assert boxes_of(problem, False, 64, 1).used_share == pytest.approx(((40 + 64 + 40) / 192) ** 2)


def test_layers_of_any_window_and_channels_share_a_kernel():
    kernels = {
        ops.WEIGHT_GRADIENT.plan(
            WeightGradient(
                **BASE | {"kernel_size": kernel, "stride": stride, "in_channels": inputs}
            ),
            H100,
            Config("hopper", cluster=1),
        ).kernels[0]
        for kernel, stride, inputs in itertools.product((2, 3), (1, 2), (64, 128))
    }
    assert len(kernels) == 1


def test_a_large_workspace_makes_no_cost_negative():
    layer = {"batch": 32, "size": (14, 14), "in_channels": 256, "out_channels": 256}
    config = Config("hopper", consumers_n=3, halo=True, cluster=1)
    plan = ops.WEIGHT_GRADIENT.plan(WeightGradient(**BASE | layer), H100, config)
    assert min(modelled(plan, H100).features) >= 0  # A correction takes their logarithms.


def test_an_empty_batch_has_no_tensor_map():
    with pytest.raises(Rejected, match="empty"):
        ops.WEIGHT_GRADIENT.plan(WeightGradient(**BASE | {"batch": 0}), H100, Config("hopper"))
