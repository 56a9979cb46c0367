"""The ways in which forward.cu tiles a layer, in the forward pass and the data gradient."""

import dataclasses

import numpy as np
import pytest

from autotune import Config
from autotune.contract import Rejected
from autotune.plugins import conv
from autotune.plugins.conv.problems import DataGradient, Forward
from autotune.plugins.conv.transposed import Transposed
from tests.plugins.conv.harness import H100, OPS, check

IMAGE = {
    "batch": 3,
    "size": (21, 37),
    "in_channels": 64,
    "out_channels": 96,
    "kernel_size": 3,
    "padding": 1,
    "dtype": "bfloat16",
}
VOLUME = IMAGE | {"batch": 2, "size": (5, 11, 19)}
STRIDED = VOLUME | {"size": (7, 20, 21), "stride": 2}
WIDE = IMAGE | {"in_channels": 256, "out_channels": 288}
DILATED = WIDE | {"dilation": 12, "padding": 12}
FUSED = {"batch_norm": True, "bias": True, "residual": True, "activation": "relu"}
BOXES = {"halo": True, "boxes": True}
BOTH = (Forward, DataGradient)
BACKWARD = (DataGradient, Transposed)

# Each has its passes, its layer, its config, and the macros that show that it is what it is called.
CASES = {
    "volume": (BOTH, VOLUME, {}, {"RANK": 3}),
    "volume_3xtf32": (BOTH, VOLUME | {"dtype": "float32"}, {"halo": True}, {"HALO": 2}),
    "volume_split": (BOTH, VOLUME, {"halo": True, "split": 3}, {"PUSHES_SUMS": 1}),
    "volume_rows": (BOTH, VOLUME | {"stride": (2, 3, 1)}, {"halo": "row"}, {"HALO": 1}),
    "volume_boxes": (BOTH, VOLUME | {"in_channels": 32}, BOXES | {"tile_n": 32}, {"BOXES": 1}),
    "volume_strided": ((*BOTH, Transposed), STRIDED, {}, {"RANK": 3}),
    "uneven_window": (
        BOTH,
        VOLUME | {"kernel_size": (2, 3, 4), "dilation": (3, 2, 1), "padding": (2, 0, 3)},
        {"halo": True},
        {"HALO": 2},
    ),
    "widest_window": (BOTH, VOLUME | {"dilation": 15, "padding": 15}, {}, {"SKIPS_PADDING": 1}),
    "phases_in_boxes": (BACKWARD, STRIDED, BOXES | {"split": 4}, {"K_SPLITS": 1}),
    "empty_phases": (BACKWARD, STRIDED | {"kernel_size": (1, 2, 2)}, {"split": 2}, {"K_SPLITS": 1}),
    "long_stride": (
        (Transposed,),
        IMAGE | {"size": (150,), "kernel_size": 16, "stride": 8, "padding": 4},
        {"halo": True, "split": 8},
        {"PHASE_COUNT": 8},
    ),
    "long_window": (
        BOTH,
        IMAGE | {"size": (300,), "kernel_size": 128, "padding": 64, "groups": 2},
        {"tile_n": 32},
        {"HALO": 0},
    ),
    "rows_split": (BOTH, IMAGE, {"halo": "row", "split": 2}, {"HALO": 1, "K_SPLITS": 2}),
    "wide_split": ((Forward,), WIDE, {"tile_n": 256, "stages": 4, "split": 2}, {"PUSHES_SUMS": 0}),
    "tall_boxes": (BOTH, IMAGE, BOXES | {"m64_tiles": 2, "consumer_warpgroups": 3}, {"BOXES": 1}),
    "boxes_tf32": ((Forward,), IMAGE | {"in_channels": 8, "dtype": "tf32"}, BOXES, {"BOXES": 1}),
    "boxes_of_groups": (BOTH, IMAGE | {"out_channels": 64, "groups": 8}, BOXES, {"DIAGONAL": 8}),
    "dilated_runs": (BOTH, DILATED, {"consumer_warpgroups": 1}, {"SKIPS_PADDING": 1}),
    "dilated_rows": (BOTH, DILATED, {"halo": "row"}, {"SKIPS_PADDING": 1}),
    "dilated_boxes": (BOTH, DILATED, {"boxes": True, "tile_n": 256}, {"SKIPS_PADDING": 1}),
    "dilated_split": (
        (Forward,),
        DILATED | {"batch": 1},
        {"boxes": True, "split": 3, "tile_n": 128},
        {"SKIPS_PADDING": 1, "K_SPLITS": 3},
    ),
    "only_padding": (
        (Forward,),
        DILATED | {"kernel_size": 2, "dilation": 50, "padding": 40},
        {"boxes": True, "tile_n": 256},
        {"SKIPS_PADDING": 1},
    ),
    "multicast": (BOTH, WIDE, {"tile_n": 192, "cluster_m": 2}, {"CLUSTER_M": 2}),
    "multicast_phases": (
        BACKWARD,
        WIDE | {"stride": 2},
        {"tile_n": 160, "cluster_m": 2},
        {"CLUSTER_M": 2},
    ),
    "stored_runs": (
        BOTH,
        IMAGE | {"kernel_size": 1, "padding": 0},
        {"tile_n": 96, "tma_store": True},
        {"TMA_STORE": 1},
    ),
    "stored_tf32": ((Forward,), STRIDED | {"dtype": "tf32"}, {"tma_store": True}, {"TMA_STORE": 1}),
    "stored_boxes": (
        BOTH,
        WIDE | {"batch": 1, "size": (3, 11, 37)},
        BOXES | {"m64_tiles": 2, "tile_n": 128, "stages": 2, "cluster_m": 2, "tma_store": True},
        {"TMA_STORE": 1, "CLUSTER_M": 2},
    ),
    "three_outputs": (
        (Forward,),
        IMAGE | {"out_channels": 3},
        BOXES | {"tile_n": 32},
        {"RAGGED": 1},
    ),
    "ragged_split": ((Forward,), IMAGE | {"out_channels": 58}, {"split": 2}, {"RAGGED": 2}),
    "ragged_groups": ((Forward,), IMAGE | {"out_channels": 74, "groups": 2}, {}, {"RAGGED": 1}),
    "ragged_3xtf32": (
        (Forward,),
        IMAGE | {"out_channels": 70, "dtype": "float32"},
        {},
        {"RAGGED": 2},
    ),
    "four_inputs": ((DataGradient,), STRIDED | {"in_channels": 4}, {"tile_n": 32}, {"RAGGED": 2}),
    "to_one_channel": (
        (Transposed,),
        IMAGE | {"out_channels": 1, "stride": 2},
        {"halo": True, "tile_n": 32},
        {"RAGGED": 1},
    ),
}
EACH = [
    pytest.param(name, kind, id=f"{name}-{kind.__name__}")
    for name, case in CASES.items()
    for kind in case[0]
]


def planned(name, kind):
    _, layer, params, _ = CASES[name]
    return kind(**layer | ({} if kind is DataGradient else FUSED)), Config("hopper", **params)


@pytest.mark.parametrize(("name", "kind"), EACH)
def test_each_case_is_what_it_is_called(name, kind):
    problem, config = planned(name, kind)
    defines = dict(OPS[kind].plan(problem, H100, config).launches[-1].kernel.defines)
    assert {macro: int(defines[macro]) for macro in CASES[name][3]} == CASES[name][3]


@pytest.mark.parametrize(("name", "kind"), EACH)
def test_it_matches_the_reference(gpu, sm_90, name, kind):
    problem, config = planned(name, kind)
    assert check(gpu, problem, config).error < 2**-8
    # With few multiprocessors, each block takes several tiles.
    if (kind is not Forward and max(problem.stride) > 1) or "split" not in config.params:
        small = dataclasses.replace(gpu.device, multiprocessors=3)
        assert check(gpu, problem, config, small).error < 2**-8


def test_a_window_past_the_limit_of_three_axes_is_refused():
    with pytest.raises(Rejected, match="too large for a tensor map"):
        OPS[Forward].plan(
            Forward(**VOLUME | {"dilation": 16, "padding": 16}), H100, Config("hopper")
        )


@pytest.mark.parametrize("params", [BOXES, {"halo": "row"}], ids=str)
def test_an_infinite_weight_stays_in_the_volume_that_it_reaches(gpu, sm_90, force, params):
    import cupy

    x, weight = cupy.ones((1, 3, 9, 10, 16), "float16"), cupy.ones((16, 3, 3, 3, 5), "float16")
    weight[2, 0, 0, 0, 3] = np.inf
    force(Config("hopper", tile_n=32, **params))
    reached = [np.convolve(np.ones(size), np.ones(3)) for size in (3, 9, 10)]
    expected = 16 * np.einsum("z,y,x,c->zyxc", *reached, np.ones(5))
    expected[:3, :9, :10, 3] = np.inf
    np.testing.assert_array_equal(conv.conv_transpose3d(x, weight).get()[0], expected)


@pytest.mark.parametrize("cluster_m", [1, 2])
def test_blocks_move_between_columns_to_fill_the_device(gpu, sm_90, cluster_m):
    problem, config = Forward(**WIDE | FUSED), Config("hopper", cluster_m=cluster_m)
    device = dataclasses.replace(gpu.device, multiprocessors=8 * cluster_m)  # for five columns
    assert OPS[Forward].plan(problem, device, config).launches[0].grid_xyz == (8 * cluster_m, 1, 1)
    assert check(gpu, problem, config, device).error < 2**-8
