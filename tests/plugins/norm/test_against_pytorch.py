"""PyTorch in float64 is the second opinion on the references, the kernels and the peers."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from autotune.measure.fixture import make_inputs
from autotune.plugins import norm
from autotune.plugins.norm import ops, peers
from autotune.plugins.norm.problems import (
    ACTIVATIONS,
    MASKABLE,
    BatchBackward,
    BatchForward,
    BatchNorm,
)
from tests.plugins.norm.harness import assert_all_close, reference

torch = pytest.importorskip("torch")


@st.composite
def layers(draw):
    activation = draw(st.sampled_from([None, *ACTIVATIONS]))
    return BatchForward(
        batch=draw(st.integers(2, 4)),
        size=tuple(draw(st.lists(st.integers(1, 5), max_size=3))),
        channels=draw(st.sampled_from([8, 1, 3, 6])),
        dtype="float64",
        activation=activation,
        mask=activation in MASKABLE and draw(st.booleans()),
        **{flag: draw(st.booleans()) for flag in ("training", "weight", "bias", "residual")},
    )


def backward_of(layer, **changes):
    shared = {field.name: getattr(layer, field.name) for field in dataclasses.fields(BatchNorm)}
    return BatchBackward(**shared, grad_residual=layer.residual, **changes)


def in_pytorch(layer, inputs, grad):
    """The output, the running statistics and every gradient, under our names."""
    tensors = {name: torch.tensor(x, dtype=torch.float64) for name, x in inputs.items()}
    running = {name: tensors.pop(name) for name in ("running_mean", "running_var")}
    leaves = {name: x.requires_grad_() for name, x in tensors.items()}
    affine = leaves.get("weight"), leaves.get("bias")
    y = torch.nn.functional.batch_norm(
        leaves["x"].movedim(-1, 1).contiguous(), *running.values(), *affine, layer.training
    )
    y = y.movedim(1, -1) + leaves.get("residual", 0)
    y = getattr(torch.nn.functional, layer.activation)(y) if layer.activation else y
    y.backward(torch.tensor(grad, dtype=torch.float64))
    grads = {f"grad_{name}": x.grad for name, x in leaves.items()}
    return {name: x.detach().numpy() for name, x in {"y": y, **running, **grads}.items()}


def operands(layer):
    grad = np.random.default_rng(1).standard_normal(layer.data.shape).astype(layer.dtype)
    return make_inputs(ops.FORWARD, layer, seed=0), grad


@settings(max_examples=100)
@given(layers())
def test_references(layer):
    inputs, grad = operands(layer)
    ours = inputs | reference(ops.FORWARD, layer, inputs)
    halves = {"grad": grad / 4, "second_grad": grad * 0.75}
    ours |= reference(ops.BACKWARD, backward_of(layer, second_grad=True), ours | halves)
    assert_all_close(ours, in_pytorch(layer, inputs, grad), 1e-8)


@pytest.mark.parametrize(
    "layer",
    [
        BatchForward(batch=3, size=(5, 4), channels=8, activation="leaky_relu", residual=True),
        BatchForward(
            batch=9, channels=5, activation="gelu", weight=False, bias=False, dtype="float64"
        ),
        BatchForward(batch=2, size=(3, 2, 4), channels=6, activation="mish", bias=False),
        BatchForward(batch=4, size=(7,), channels=4, activation="relu6", residual=True, mask=True),
        BatchForward(channels=3, activation="silu", training=False),
        BatchForward(batch=6, channels=4, activation="sigmoid", residual=True, training=False),
    ],
    ids=lambda layer: layer.activation,
)
def test_library_calls(arrays, layer):
    inputs, grad = operands(layer)
    expected = in_pytorch(layer, inputs, grad)
    ours = {name: arrays.put(x) for name, x in inputs.items()}
    options = {"training": layer.training, "activation": layer.activation}
    y, mean, invstd, *mask = norm.batch_norm(
        **ours, **options, return_statistics=True, return_mask=layer.mask
    )
    saved = {"mask": mask[0]} if mask else {"residual": ours.get("residual")}
    grads = norm.batch_norm_backward(
        *(arrays.put(grad), ours["x"], mean, invstd, ours.get("weight"), ours.get("bias")),
        **options | saved,
        return_grad_residual=layer.residual,
    )
    ours |= dict(zip(backward_of(layer).tensors().outputs, grads, strict=True), y=y)
    bound = 1e-10 if layer.dtype == "float64" else 2e-4
    assert_all_close({name: arrays.get(x) for name, x in ours.items()}, expected, bound)


@pytest.mark.parametrize("momentum", [0.3, None])
def test_running_statistics_follow_the_module_over_batches(arrays, momentum):
    module = torch.nn.BatchNorm1d(4, momentum=momentum, affine=False, dtype=torch.float64)
    mean, var = arrays.put(np.zeros(4, np.float32)), arrays.put(np.ones(4, np.float32))
    count, rng = arrays.put(np.zeros((), np.int64)), np.random.default_rng(0)
    for batch in (5, 2, 0, 40):
        x = rng.normal(batch, 2, (batch, 4)).astype(np.float32)
        module(torch.tensor(x, dtype=torch.float64))
        norm.batch_norm(
            arrays.put(x), mean, var, training=True, momentum=momentum, num_batches_tracked=count
        )
        assert_allclose(arrays.get(mean), module.running_mean, 1e-5)
        assert_allclose(arrays.get(var), module.running_var, 1e-5)
        assert arrays.get(count) == module.num_batches_tracked.item()


@given(layers())
def test_the_eager_peers_compute_the_same_ops(layer):
    inputs, grad = operands(layer)
    expected = in_pytorch(layer, inputs, grad)
    values = inputs | reference(ops.FORWARD, layer, inputs) | {"grad": grad}
    backward = backward_of(layer)

    def tensors(problem):
        return {name: torch.tensor(values[name]) for name in problem.tensors().inputs}

    y = peers.forward_peers(layer)["PyTorch"](**tensors(layer))()
    grads = peers.backward_peers(backward)["PyTorch"](**tensors(backward))()
    assert_allclose(y.movedim(1, -1), expected["y"], atol=1e-8)
    assert any(
        x.ndim > 1 and np.allclose(x.movedim(1, -1), expected["grad_x"], atol=1e-8) for x in grads
    )
