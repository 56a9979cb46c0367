"""Index widths, and what is compiled in."""

import dataclasses

import pytest

from autotune import Config
from autotune.catalogue import pick, vary
from autotune.plugins.conv import ops
from autotune.plugins.conv.common import geometry
from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient
from tests.plugins.conv.harness import (
    CATALOGUE,
    DENSE,
    DEPTHWISE,
    FUSED,
    H100,
    NARROW,
    WINDOW,
    check,
    name,
)


@pytest.mark.parametrize(
    ("problem", "config"),
    [
        (Forward(**DENSE, **FUSED), Config("gemm", **NARROW, split=2)),
        (DataGradient(**DENSE), Config("gemm", **NARROW)),
        (WeightGradient(**DENSE), Config("direct")),
        (Forward(**DENSE), Config("patch", pixels=16, tile_n=16)),
        (DEPTHWISE, Config("depthwise", rows=2)),
        (WeightGradient(**WINDOW, in_channels=8, out_channels=8, groups=8), Config("depthwise")),
    ],
    ids=name,
)
def test_wide_indices_give_the_same_bits(backend, monkeypatch, problem, config):
    narrow = check(backend, problem, config)
    monkeypatch.setattr(geometry, "INDEX32_LIMIT", 0)
    geometry.geometry_of.cache_clear()
    try:
        assert check(backend, problem, config).digest == narrow.digest
    finally:
        geometry.geometry_of.cache_clear()


@pytest.mark.parametrize("case", ["r2_128_128_k3", "stem_3_64_k7s2", "b7_336c_96px_k5"])
def test_a_new_batch_or_image_size_needs_no_new_kernel(case):
    problem = vary(pick(CATALOGUE, [case])[0], batch=32).problem
    other = dataclasses.replace(problem, batch=29, size=[size + 1 for size in problem.size])
    config = ops.FORWARD.default_config(problem, H100)
    one, another = (ops.FORWARD.plan(p, H100, config).kernels for p in (problem, other))
    assert one == another
