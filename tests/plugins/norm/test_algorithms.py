"""What each algorithm must do that the samples would not show."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from autotune import FLOATS, Config, Tolerance, numpy_dtype
from autotune.backends.binaries import build
from autotune.catalogue import read_catalogue
from autotune.plugins import norm
from autotune.plugins.norm import algorithms, autotune_families, launches, ops
from autotune.plugins.norm.problems import BatchBackward, BatchForward
from tests.plugins.norm.harness import CONFIGS, H100, check, each_algorithm

OPS = {BatchForward: ops.FORWARD, BatchBackward: ops.BACKWARD}


@each_algorithm
def test_statistics_are_accurate_where_the_mean_is_1000_deviations(backend, config):
    def far_from_zero(problem, rng):
        return {"x": rng.normal(rng.choice([-1000, 1000], 8), 1, problem.data.shape)}

    def statistics_only(problem, **inputs):
        """The float32 mean is 3e-5 deviations from the true one, so `y` gets a wider bound."""
        return None, *ops.FORWARD.reference(problem, **inputs)[1:]

    def is_normalised(problem, inputs, outputs):
        x = inputs["x"].astype(np.float64)
        return np.allclose(outputs["y"], (x - x.mean(0)) / x.std(0), atol=2e-4)

    rows = 1000 if config.algorithm == "resident" else 100_000
    problem = BatchForward(batch=rows, channels=8, weight=False, bias=False, running=False)
    changes = {"inputs": far_from_zero, "reference": statistics_only, "verify": is_normalised}
    check(backend, problem, config, check=lambda _: Tolerance(relative=1e-5, floor=0), **changes)


@each_algorithm
def test_a_nan_stays_in_its_own_channel(backend, config):
    def spoiled(problem, rng):
        x = rng.standard_normal(problem.data.shape)
        x[0, 1], x[-1, 2], x[:, 3] = np.nan, np.nan, 7
        return {"x": x}

    problem = BatchForward(batch=300, channels=8, weight=False, bias=False, running=False)
    assert check(backend, problem, config, inputs=spoiled).error < 1e-6


@pytest.mark.parametrize("activation", ["silu", "gelu", "mish"])
@pytest.mark.parametrize("kind", OPS)
def test_approximate_activations_keep_float32_results_accurate(backend, kind, activation):
    """With many channels, some sum of gradients has errors that all lean one way."""
    problem = kind(batch=40, channels=2048, dtype="float16", activation=activation)
    assert check(backend, problem, Config("two_kernel")).error < 2**-11


def test_wide_indices_give_the_same_bits(backend, monkeypatch):
    problem, config = ops.BACKWARD.samples[0], Config("two_kernel")
    narrow = check(backend, problem, config)
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    assert check(backend, problem, config).digest == narrow.digest


@pytest.mark.parametrize("kind", OPS)
def test_grids_that_fill_the_device_repeat_their_bits(gpu, kind):
    problem = kind(batch=16, size=(28, 28), channels=264, dtype="bfloat16", activation="relu")
    for config in (*CONFIGS[:2], Config("resident", cluster=8)):
        assert len({check(gpu, problem, config).digest for _ in range(3)}) == 1


@settings(max_examples=200)
@given(
    st.sampled_from(list(OPS)),
    st.integers(1, 30).flatmap(lambda bits: st.integers(2, 2**bits)),
    st.integers(1, 4100),
    st.sampled_from(FLOATS),
    st.booleans(),
)
def test_every_layer_has_a_default_whose_tiles_fit(kind, rows, channels, dtype, training):
    problem, op = kind(batch=rows, channels=channels, dtype=dtype, training=training), OPS[kind]
    for launch in op.plan(problem, H100, op.default_config(problem, H100)).launches:
        lanes, depth, _ = launch.block_xyz
        if "table" not in launch.args or launch.kernel.name != "norm_apply":  # It merges.
            assert lanes * problem.vector <= launches.WIDEST_TILE
            assert depth >= problem.vector  # Each channel of the tile needs a thread there.
        assert launch.grid_xyz[0] * lanes * problem.vector >= channels


@pytest.mark.parametrize("op", OPS.values(), ids=lambda op: op.name)
def test_the_bound_on_shared_memory_covers_what_the_compiler_uses(nvrtc, op):
    problem = op.samples[0]
    (launch,) = op.plan(problem, H100, Config("resident", threads=512)).launches
    binary = build(nvrtc, launch.kernel)
    bound = algorithms.resident_bytes(problem, 512, launches.Tiling.of(problem, 512, 32), 1)
    assert binary.shared_bytes + launch.shared_bytes <= bound
    assert binary.spilled_bytes == 0


@pytest.mark.parametrize("activation", ["silu", "gelu", "mish"])
def test_a_smooth_activation_leaves_room_for_1024_threads_of_the_second_pass(nvrtc, activation):
    problem = BatchForward(batch=10**6, channels=96, dtype="bfloat16", activation=activation)
    plan = ops.FORWARD.plan(problem, H100, ops.FORWARD.default_config(problem, H100))
    binary = build(nvrtc, plan.launches[-1].kernel)
    assert binary.registers <= 64
    assert binary.spilled_bytes == 0


def test_a_new_batch_or_width_needs_no_new_kernel():
    small, large = (
        BatchForward(batch=9, channels=8),
        BatchForward(batch=64, size=(56, 56), channels=256),
    )
    plans = [ops.FORWARD.plan(problem, H100, Config("three_kernel")) for problem in (small, large)]
    assert plans[0].kernels == plans[1].kernels


def test_the_catalogue_has_every_op_on_both_sides_of_the_l2():
    (family,) = autotune_families()
    cases = read_catalogue(family.catalog, {op.name: op for op in family.ops})
    kinds = {(case.op, case.problem.data.nbytes > H100.l2_bytes) for case in cases}
    assert len(kinds) == 8


@pytest.mark.parametrize("op", OPS.values(), ids=lambda op: op.name)
@pytest.mark.parametrize(
    "change", [{"batch": 0}, {"narrow_parameters": True}], ids=["empty", "narrow_parameters"]
)
def test_rare_layers_match_the_reference(backend, op, change):
    problem = dataclasses.replace(op.samples[0], **change)
    assert check(backend, problem, op.default_config(problem, backend.device)).error < 2**-7


@pytest.mark.parametrize("activation", ["mish", "silu", "gelu"])
def test_far_from_zero_a_smooth_activation_has_a_slope_of_one_or_zero(arrays, activation):
    far = np.float32([30, 1e3, 1e6, 1e8, 1e10, 1e20, 1e30, 1e38])
    x = np.stack([far, -far]).astype(numpy_dtype("bfloat16"))
    mean, invstd = np.zeros(8, np.float32), np.ones(8, np.float32)
    operands = map(arrays.put, (np.ones_like(x), x, mean, invstd))
    grad_x, *_ = norm.batch_norm_backward(*operands, None, None, False, activation=activation)
    assert_allclose(arrays.get(grad_x).astype(np.float32), [[1] * 8, [0] * 8], atol=1e-6)


@pytest.mark.parametrize("kind", ["batch", "frozen", "group"])
def test_a_kernel_that_starts_early_waits_for_what_it_reads(gpu, kind):
    """In a graph, nothing but the kernels' own waits stands between one layer and the next."""
    cupy = pytest.importorskip("cupy")
    x = cupy.asarray(np.random.default_rng(0).standard_normal((2, 160, 160, 128), np.float32))
    weight, running = cupy.full(128, 1.5, "float32"), [cupy.ones(128, "float32")] * 2

    def layers(y, wait):
        for _ in range(4):
            if kind == "frozen":
                y = norm.batch_norm(y, *running, weight)
            elif kind == "batch":
                z, *statistics = norm.batch_norm(
                    y, None, None, training=True, return_statistics=True
                )
                wait()
                y, *_ = norm.batch_norm_backward(x, z, *statistics, weight, None, True)
            else:
                z, *statistics = norm.group_norm(y, 32, return_statistics=True)
                wait()
                y, weights, _ = norm.group_norm_backward(x, z, *statistics, 32, weight, None)
                wait()
                y = norm.group_norm(y, 32, weights)
            wait()
        return y

    expected = layers(x, cupy.cuda.runtime.deviceSynchronize)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        actual = layers(x, lambda: None)
        stream.end_capture().launch(stream)
        stream.synchronize()
    assert (actual == expected).all()
