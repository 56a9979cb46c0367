"""Seeded problems, with PyTorch in float64 as the second opinion on the reference and kernels."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from autotune import FLOATS, numpy_dtype
from autotune.plugins import resize
from autotune.plugins.resize import ops
from autotune.plugins.resize.problems import MODES, Resize, ResizeGradient

torch = pytest.importorskip("torch")

ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


@st.composite
def calls(draw, mode):
    """An input's shape, and options for `interpolate`."""
    if mode == "lanczos" and not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
        pytest.skip("this PyTorch has no Lanczos filter")
    rank = draw(st.sampled_from(MODES[mode][1]))
    sizes = st.tuples(*[st.integers(1, 11 if rank == 3 else 40)] * rank)
    size, options = draw(sizes), {"mode": mode}
    if draw(st.booleans()):
        options["size"] = output = draw(sizes)
    else:
        factors = st.sampled_from([2, 0.5, 0.3, 0.71, 1.05, 1.7, 3.3])
        options["scale_factor"] = draw(st.tuples(*[factors] * rank))
        output = tuple(int(n * f) for n, f in zip(size, options["scale_factor"], strict=True))
        # Where a factor leaves a size as it is, we follow PyTorch on a GPU and not on the CPU.
        assume(min(output) > 0 and all(n != m for n, m in zip(size, output, strict=True)))
    if "linear" in mode or mode == "bicubic":
        options["align_corners"] = draw(st.booleans())
    if MODES[mode][1] == (2,):
        options["antialias"] = mode == "lanczos" or draw(st.booleans())
        # On the CPU, PyTorch's antialiasing misreads the rows above an output that is one wide.
        assume(not options["antialias"] or output[-1] > 1)
    return (draw(st.integers(1, 3)), *size, draw(st.sampled_from([3, 8, 1, 2, 20]))), options


def in_pytorch(x, grad, options):
    """The output, and the input's gradient. `grad(shape)` gives the output's."""
    source = torch.from_numpy(x.astype(np.float64)).requires_grad_()
    first = source.movedim(-1, 1).contiguous()
    if options["mode"].startswith("nearest"):
        # Float32 finds the same pixels on every device, and indexing has a matching gradient.
        numbers = torch.arange(first.numel(), dtype=torch.float32).view(first.shape)
        y = first.flatten()[torch.nn.functional.interpolate(numbers, **options).long()]
    else:
        y = torch.nn.functional.interpolate(first, **options)
    y = y.movedim(1, -1)
    y.backward(torch.from_numpy(grad(y.shape).astype(np.float64)))
    return y.detach().numpy(), source.grad.numpy()


def noise(dtype):
    return lambda shape: np.random.default_rng(0).standard_normal(shape).astype(numpy_dtype(dtype))


def gradient_options(options):
    return {name: value for name, value in options.items() if name != "size"}


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=60)
@given(data=st.data())
def test_the_reference_is_pytorchs(mode, data):
    shape, options = data.draw(calls(mode))
    values = noise("float64")
    y, grad_x = in_pytorch(values(shape), values, options)
    fields = {"batch": shape[0], "size": shape[1:-1], "channels": shape[-1]}
    problem = Resize(**fields, output_size=y.shape[1:-1], **gradient_options(options))
    backward = ResizeGradient(**dataclasses.asdict(problem))
    assert_allclose(ops.FORWARD.reference(problem, values(shape)), y, atol=1e-12)
    assert_allclose(ops.BACKWARD.reference(backward, values(y.shape)), grad_x, atol=1e-11)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=4)
@given(data=st.data())
def test_values_and_gradients_are_pytorchs(arrays, mode, data):
    (shape, options), dtype = data.draw(calls(mode)), data.draw(st.sampled_from(FLOATS))
    assume(dtype != "bfloat16" or arrays.module is np)
    values = noise(dtype)
    y, grad_x = in_pytorch(values(shape), values, options)
    ours = resize.interpolate(arrays.put(values(shape)), **options)
    grad = arrays.put(values(y.shape))
    our_grad = resize.interpolate_backward(grad, shape[1:-1], **gradient_options(options))
    for got, wanted in ((ours, y), (our_grad, grad_x)):
        floor = min(ROUNDING[dtype], 1e-5) * max(np.abs(wanted).max(), 1)
        assert_allclose(arrays.get(got).astype(np.float64), wanted, ROUNDING[dtype], floor)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [
        *((mode, False) for mode in MODES if mode != "lanczos"),
        ("bilinear", True),
        ("bicubic", True),
    ],
)
def test_a_fractional_factor_that_keeps_or_doubles_an_axis_acts_as_on_cuda(gpu, mode, antialias):
    for rank in MODES[mode][1]:
        x = torch.randn(2, *[9] * rank, 3, dtype=torch.float64, device="cuda")
        for factors in itertools.product([1.1, 2.1], repeat=rank):
            options = {"scale_factor": factors, "mode": mode, "antialias": antialias}
            theirs = torch.nn.functional.interpolate(x.movedim(-1, 1), **options).movedim(1, -1)
            torch.testing.assert_close(y := resize.interpolate(x, **options), theirs)
            grad = torch.randn_like(y)
            grad_x = resize.interpolate_backward(grad, 9, **options)
            torch.testing.assert_close((grad_x * x).sum(), (grad * y).sum())


@pytest.mark.parametrize(("mode", "antialias"), [("bicubic", False), ("bilinear", True)])
def test_bytes_are_rounded_and_saturated(arrays, mode, antialias):
    x = np.random.default_rng(0).choice(np.array([0, 255, 77], np.uint8), (2, 19, 23, 3))
    options = {"size": (31, 9), "mode": mode, "antialias": antialias}
    exact, _ = in_pytorch(x, np.zeros, options)
    assert antialias or (exact.min() < -1 and exact.max() > 256)
    y = arrays.get(resize.interpolate(arrays.put(x), **options))
    assert y.dtype == np.uint8
    assert np.abs(y - exact.clip(0, 255)).max() < 0.501


@pytest.mark.parametrize("op", [ops.FORWARD, ops.BACKWARD], ids=lambda op: op.name)
@pytest.mark.parametrize("mode", ["nearest-exact", "bilinear", "lanczos"])
def test_the_peer_computes_the_same_thing(op, mode):
    fields = {"batch": 2, "size": (9, 12), "channels": 3, "scale_factor": (1.7, 0.6)}
    problem = op.problem(**fields, mode=mode, antialias=mode == "bilinear", dtype="float64")
    source = noise("float64")(problem.source.shape)
    if not (peers := op.peers(problem)):
        pytest.skip("PyTorch has no such gradient on a GPU")
    theirs = peers["PyTorch"](**{problem.names[0]: torch.from_numpy(source)})()
    assert_allclose(theirs.movedim(1, -1), op.reference(problem, source), atol=1e-12)


def test_an_infinity_reaches_only_the_pixels_that_it_does_in_pytorch(arrays):
    def spiked(shape):
        values = np.ones(shape, np.float32)
        values[0, 5, 6] = np.inf
        return values

    options = {"size": (23, 25), "mode": "bicubic"}
    y, grad_x = in_pytorch(spiked((1, 12, 12, 3)), spiked, options)
    ours = resize.interpolate(arrays.put(spiked((1, 12, 12, 3))), **options)
    our_grad = resize.interpolate_backward(arrays.put(spiked(y.shape)), 12, mode="bicubic")
    assert_array_equal(np.isfinite(arrays.get(ours)), np.isfinite(y))
    assert_array_equal(np.isfinite(arrays.get(our_grad)), np.isfinite(grad_x))
