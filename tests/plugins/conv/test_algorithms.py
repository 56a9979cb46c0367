"""What each algorithm must do that small random problems would not show."""

import dataclasses
import itertools
import math
import random

import pytest

from autotune import Config, Device
from autotune.backends.binaries import build
from autotune.backends.program import Program
from autotune.catalogue import pick, read_catalogue, vary
from autotune.measure.checker import Checker
from autotune.measure.compare import Comparer
from autotune.measure.fixture import make_fixture
from autotune.plugins.conv import autotune_families, layout, ops
from autotune.plugins.conv.problems import DataGradient, Forward, WeightGradient

H100 = Device("H100", "sm_90", 132, 90, 227 * 1024, 50 << 20)
(FAMILY,) = autotune_families()
CATALOGUE = read_catalogue(FAMILY.catalog, {op.name: op for op in FAMILY.ops})
OPS = {op.problem: op for op in FAMILY.ops}

WINDOW = {"batch": 2, "size": (11, 9), "kernel_size": 3, "stride": 2, "padding": 1}
DENSE = {**WINDOW, "in_channels": 24, "out_channels": 20}
FUSED = {"bias": True, "residual": True, "activation": "gelu"}
DEPTHWISE = Forward(**WINDOW, in_channels=8, out_channels=8, groups=8)
NARROW = {"tile_m": 16, "tile_n": 16, "teams": 4, "steps": 2}


def check(backend, problem, config, device=None):
    op = OPS[type(problem)]
    fixture = make_fixture(op, problem, seed=0)
    plan = op.plan(problem, device or backend.device, config)
    program = Program(backend, plan, fixture.signature)
    return Checker(backend, Comparer(backend), fixture).check(program, plan)


def name(value):
    return value.algorithm if isinstance(value, Config) else value.name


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
    monkeypatch.setattr(layout, "NARROW_LIMIT", 0)
    layout.layout_of.cache_clear()
    try:
        assert check(backend, problem, config).digest == narrow.digest
    finally:
        layout.layout_of.cache_clear()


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


def test_a_block_of_the_patch_kernel_takes_many_tiles(backend):
    batch = 2 * backend.device.multiprocessors + 1
    problem = Forward(batch=batch, size=(19, 20), in_channels=3, out_channels=24, kernel_size=5)
    assert check(backend, problem, Config("patch", waves=1)).error < 1e-6


@pytest.mark.parametrize("case", ["r2_128_128_k3", "stem_3_64_k7s2", "b7_336c_96px_k5"])
def test_a_new_batch_or_image_size_needs_no_new_kernel(case):
    problem = vary(pick(CATALOGUE, [case])[0], batch=32).problem
    other = dataclasses.replace(problem, batch=29, size=[size + 1 for size in problem.size])
    config = ops.FORWARD.default_config(problem, H100)
    one, another = (ops.FORWARD.plan(p, H100, config).kernels for p in (problem, other))
    assert one == another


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
    for _ in range(200):
        size = rng.randint(7, 112), rng.randint(7, 112)
        problem = dataclasses.replace(layer, batch=rng.randint(1, 32), size=size)
        kernels.update(
            ops.FORWARD.plan(problem, H100, ops.FORWARD.default_config(problem, H100)).kernels
        )
    assert len(kernels) <= 10


def test_a_tile_for_one_image_is_not_borrowed_for_many():
    (case,) = pick(CATALOGUE, ["r2_128_128_k3"])
    one, two, many = (vary(case, dtype="float16", batch=batch).problem for batch in (1, 2, 64))
    op = ops.FORWARD
    assert op.borrows(one, H100, op.plan(one, H100, op.default_config(one, H100)))
    assert not op.borrows(many, H100, op.plan(many, H100, Config("gemm", tile_m=32, tile_n=32)))
    assert not op.borrows(two, H100, op.plan(two, H100, Config("direct", tile_m=4, tile_n=8)))


@pytest.mark.parametrize("case", ["r2_128_128_k3", "stem_3_64_k7s2", "b7_336c_96px_k5"])
def test_defaults_do_not_spill(case):
    pytest.importorskip("cuda.bindings")
    from autotune.backends.cuda.nvrtc import Nvrtc

    problem = vary(pick(CATALOGUE, [case])[0], batch=32).problem
    plan = ops.FORWARD.plan(problem, H100, ops.FORWARD.default_config(problem, H100))
    assert not any(build(Nvrtc(90), kernel).spilled_bytes for kernel in plan.kernels)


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
    ],
    ids=["stride", "dilation"],
)
@pytest.mark.parametrize("op", FAMILY.ops, ids=lambda op: op.name)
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


def test_the_depthwise_weight_gradient_reads_wide_vectors_by_default():
    channels = {"in_channels": 192, "out_channels": 192, "groups": 192}
    problem = WeightGradient(batch=32, size=(56, 56), **channels, kernel_size=3, dtype="float16")
    assert ops.WEIGHT_GRADIENT.default_config(problem, H100).params["vector"] == 4


def test_the_catalogues_groups():
    counts = {"layers": 14, "resnet": 10, "small_channel": 4, "large": 2, "depthwise": 14}
    assert {tag: len(pick(CATALOGUE, [tag])) for tag in counts} == counts
    stem = CATALOGUE[0].problem
    assert ops.FORWARD.work(stem).operations == 2 * 112 * 112 * 64 * 7 * 7 * 3
