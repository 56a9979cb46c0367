"""Each pass of awkward layers on the wgmma kernels, under a seeded draw of their configs."""

import dataclasses
import random

import pytest

from autotune import Config
from autotune.contract import Rejected
from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient
from autotune.plugins.conv.transposed import Transposed
from tests.plugins.conv.harness import H100, OPS, check

BASE = {"batch": 5, "size": (13, 10), "kernel_size": 3, "padding": 1, "dtype": "bfloat16"}
POINTWISE = {"kernel_size": 1, "padding": 0}
LAYERS = {
    "partial_tiles": (184, 200, POINTWISE),
    "narrow": (24, 40, POINTWISE),
    "wide": (320, 520, POINTWISE),
    "skipping": (72, 136, {**POINTWISE, "stride": 2}),
    "padded_k": (40, 72, {}),
    "strided": (96, 64, {"stride": 2}),
    "unevenly_strided": (64, 48, {"stride": (3, 2), "kernel_size": (4, 3), "dilation": (1, 2)}),
    "tiled": (64, 32, {"stride": 2, "kernel_size": 2, "padding": 0}),
    "groups_of_4": (136, 136, {"groups": 34}),
    "strided_groups_of_8": (128, 128, {"groups": 16, "stride": 2}),
    "groups_of_16": (80, 80, {"groups": 5}),
    "groups_of_32": (96, 96, {"groups": 3, "dtype": "float16"}),
    "uneven_groups": (72, 168, {"groups": 3}),
}
FUSED = {"batch_norm": True, "bias": True, "residual": True, "activation": "relu"}
KINDS = {Forward: FUSED, DataGradient: {}, WeightGradient: {}, Transposed: FUSED}


def problem_of(layer, kind):
    inputs, outputs, changes = LAYERS[layer]
    return kind(in_channels=inputs, out_channels=outputs, **BASE | changes | KINDS[kind])


def accepted(problem, device, count):
    op, rng, found = OPS[type(problem)], random.Random(0), []
    space = op.algorithms["hopper"].space
    for _ in range(3000):
        config = Config("hopper", **{name: rng.choice(values) for name, values in space.items()})
        try:
            op.plan(problem, device, config)
        except Rejected:
            continue
        if len(found := [*found, config]) == count:
            break
    return found


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("layer", LAYERS)
def test_an_h100_has_a_config(layer, kind):
    assert accepted(problem_of(layer, kind), H100, 1)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("layer", LAYERS)
def test_it_matches_the_reference(gpu, sm_90, layer, kind):
    problem = problem_of(layer, kind)
    # With few multiprocessors, each block takes several tiles.
    for device in (gpu.device, dataclasses.replace(gpu.device, multiprocessors=3)):
        for config in accepted(problem, device, 2):
            assert check(gpu, problem, config, device).error < 2**-8, config
