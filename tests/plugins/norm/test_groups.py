"""Group norm and instance norm, against PyTorch in float64 and at the edges of each algorithm."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from autotune import FLOATS, Config, Tolerance
from autotune.backends.binaries import build
from autotune.measure.fixture import make_inputs
from autotune.plugins import norm
from autotune.plugins.norm import algorithms, launches, ops, peers
from autotune.plugins.norm.problems import (
    ACTIVATIONS,
    MASKABLE,
    GroupBackward,
    GroupForward,
    GroupNorm,
)
from tests.plugins.norm.harness import (
    CONFIGS,
    H100,
    assert_all_close,
    check,
    each_algorithm,
    reference,
)

each_direction = pytest.mark.parametrize("kind", [GroupForward, GroupBackward])


@st.composite
def layers(draw):
    activation, groups = draw(st.sampled_from([None, *ACTIVATIONS])), draw(st.integers(1, 4))
    return GroupForward(
        batch=draw(st.integers(1, 3)),
        size=(3, *draw(st.lists(st.integers(1, 4), max_size=2))),
        channels=groups * draw(st.sampled_from([1, 2, 5])),
        groups=groups,
        dtype="float64",
        activation=activation,
        mask=activation in MASKABLE and draw(st.booleans()),
        **{flag: draw(st.booleans()) for flag in ("weight", "bias", "residual")},
    )


def backward_of(layer):
    shared = {field.name: getattr(layer, field.name) for field in dataclasses.fields(GroupNorm)}
    return GroupBackward(**shared, grad_residual=layer.residual)


def operands(layer):
    grad = np.random.default_rng(1).standard_normal(layer.data.shape).astype(layer.dtype)
    return make_inputs(ops.GROUP_FORWARD, layer, seed=0), grad


def in_pytorch(layer, inputs, grad):
    torch = pytest.importorskip("torch")
    leaves = {name: torch.tensor(x).double().requires_grad_() for name, x in inputs.items()}
    weight = leaves.get("weight", torch.ones(layer.channels).double())
    x = leaves["x"].movedim(-1, 1).contiguous()
    y = torch.nn.functional.group_norm(x, layer.groups).movedim(1, -1) * weight
    y = y + leaves.get("bias", 0) + leaves.get("residual", 0)
    y = getattr(torch.nn.functional, layer.activation)(y) if layer.activation else y
    y.backward(torch.tensor(grad).double())
    return {"y": y.detach().numpy()} | {f"grad_{name}": x.grad for name, x in leaves.items()}


@settings(max_examples=60)
@given(layers())
def test_the_references_and_the_peers(layer):
    torch = pytest.importorskip("torch")
    (inputs, grad), backward = operands(layer), backward_of(layer)
    ours = inputs | reference(ops.GROUP_FORWARD, layer, inputs) | {"grad": grad}
    ours |= reference(ops.GROUP_BACKWARD, backward, ours)
    assert_all_close(ours, in_pytorch(layer, inputs, grad), 1e-8)

    def tensors(problem):
        return {name: torch.tensor(ours[name]) for name in problem.tensors().inputs}

    y = peers.forward_peers(layer)["PyTorch"](**tensors(layer))()
    grads = peers.backward_peers(backward)["PyTorch"](**tensors(backward))()
    assert_allclose(y.movedim(1, -1), ours["y"], atol=1e-8)
    if layer.batch > 1:  # PyTorch's instance norm misreads a channels-last gradient of one sample.
        assert any(x.ndim > 1 and np.allclose(x.movedim(1, -1), ours["grad_x"]) for x in grads)


@pytest.mark.parametrize(
    "layer",
    [
        GroupForward(batch=2, size=(5, 4), channels=40, groups=4, activation="silu", residual=True),
        GroupForward(
            batch=3,
            size=(3, 2, 4),
            channels=6,
            groups=6,
            dtype="float64",
            activation="relu",
            residual=True,
            mask=True,
            bias=False,
        ),
    ],
    ids=["group_norm", "instance_norm"],
)
def test_library_calls(arrays, layer):
    inputs, grad = operands(layer)
    ours = {name: arrays.put(x) for name, x in inputs.items()}
    forward, backward = norm.instance_norm, norm.instance_norm_backward
    options = {"activation": layer.activation}
    if layer.group_width > 1:
        forward, backward = norm.group_norm, norm.group_norm_backward
        options["num_groups"] = layer.groups
    y, mean, invstd, *mask = forward(
        **ours, **options, return_statistics=True, return_mask=layer.mask
    )
    options |= {"mask": mask[0]} if mask else {"residual": ours["residual"]}
    options |= {"weight": ours["weight"], "bias": ours.get("bias"), "return_grad_residual": True}
    grads = backward(arrays.put(grad), ours["x"], mean, invstd, **options)
    ours |= dict(zip(backward_of(layer).tensors().outputs, grads, strict=True), y=y)
    found, bound = {name: arrays.get(x) for name, x in ours.items()}, 1e-10 if mask else 2e-4
    assert_all_close(found, in_pytorch(layer, inputs, grad), bound)


@each_direction
@each_algorithm
def test_groups_of_any_width_in_samples_of_any_length(backend, kind, config):
    """The layers share their kernels, since no size is compiled in."""
    shapes = [(2, 300, 320, 32), (3, 70, 24, 24), (70, 1, 8, 2), (1, 40, 256, 1), (2, 9, 408, 136)]
    shapes += [(0, 5, 8, 2), (2, 0, 8, 2)]
    if config.algorithm == "three_kernel":
        shapes += [(2, 30, 1000, 1), (2, 50, 264, 8)]
    for batch, rows, channels, groups in shapes:
        problem = kind(batch=batch, size=(rows,), channels=channels, groups=groups, dtype="float16")
        assert check(backend, problem, config).error < 2**-10


@each_algorithm
@pytest.mark.parametrize("far", ["group", "channel"])
def test_statistics_are_accurate_where_a_mean_is_1000_deviations(backend, config, far):
    def inputs(problem, rng):
        x = rng.standard_normal(problem.data.shape)
        x[..., slice(None) if far == "group" else 0] += 1000
        return {"x": x}

    def statistics_only(problem, **inputs):
        return None, *ops.GROUP_FORWARD.reference(problem, **inputs)[1:]

    def is_normalised(problem, inputs, outputs):
        x = inputs["x"].astype(np.float64)
        mean, std = (moment(x, (1, 2), keepdims=True) for moment in (np.mean, np.std))
        return np.allclose(outputs["y"], (x - mean) / std, atol=2e-4)

    problem = GroupForward(batch=2, size=(30,), channels=256, groups=1, weight=False, bias=False)
    changes = {"inputs": inputs, "reference": statistics_only, "verify": is_normalised}
    check(backend, problem, config, check=lambda _: Tolerance(relative=1e-5, floor=0), **changes)


@each_algorithm
def test_a_nan_stays_in_its_own_group_and_sample(backend, config):
    def spoiled(problem, rng):
        x = rng.standard_normal(problem.data.shape)
        x[0, 0, 3], x[1, -1, 8], x[2, :, :3] = np.nan, np.nan, 7
        return {"x": x}

    problem = GroupForward(batch=3, size=(90,), channels=12, groups=4, weight=False, bias=False)
    assert check(backend, problem, config, inputs=spoiled).error < 1e-6


@each_direction
def test_grids_that_fill_the_device_repeat_their_bits(gpu, kind):
    problem = kind(batch=6, size=(32, 31), channels=320, groups=32, dtype="float16")
    for config in (
        *CONFIGS[:2],
        Config("resident", cluster=8),
        Config("three_kernel", spare_l2=True),
    ):
        assert len({check(gpu, problem, config).digest for _ in range(2)}) == 1


@settings(max_examples=200)
@given(
    st.sampled_from([ops.GROUP_FORWARD, ops.GROUP_BACKWARD]),
    st.sampled_from([1, 2, 33, 70_000]),
    st.integers(1, 21).flatmap(lambda bits: st.integers(2, 2**bits)),
    st.integers(1, 40),
    st.integers(1, 300),
    st.sampled_from(FLOATS),
)
def test_every_layer_has_a_default_whose_tiles_fit(op, batch, rows, groups, width, dtype):
    channels = groups * width
    problem = op.problem(batch=batch, size=(rows,), channels=channels, groups=groups, dtype=dtype)
    config = op.default_config(problem, H100)
    first = op.plan(problem, H100, config).launches[0]
    tile, depth = first.block_xyz[0] * problem.vector, first.block_xyz[1]
    assert tile <= launches.WIDEST_TILE
    assert depth >= problem.vector
    assert first.grid_xyz[0] * tile >= batch * channels
    assert config.algorithm == "three_kernel" or tile % width == 0


@pytest.mark.parametrize(("side", "algorithm"), [(56, "resident"), (512, "three_kernel")])
def test_a_large_batch_is_read_once_if_a_sample_fits_in_a_cluster(side, algorithm):
    problem = GroupForward(batch=64, size=(side, side), channels=256, groups=32, dtype="float16")
    assert ops.GROUP_FORWARD.default_config(problem, H100).algorithm == algorithm


@pytest.mark.parametrize("op", [ops.GROUP_FORWARD, ops.GROUP_BACKWARD], ids=lambda op: op.name)
def test_the_bound_on_shared_memory_covers_what_the_compiler_uses(nvrtc, op):
    problem = op.samples[0]
    launch = op.plan(problem, H100, Config("resident", threads=512)).launches[0]
    binary, tiling = build(nvrtc, launch.kernel), launches.Tiling.of(problem, 512, 32, True)
    assert binary.shared_bytes + launch.shared_bytes <= algorithms.resident_bytes(
        problem, 512, tiling, 1
    )
    assert binary.spilled_bytes == 0
