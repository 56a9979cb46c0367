"""Seeded problems, with PyTorch in float64 as the second opinion on references and kernels."""

import dataclasses

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from autotune import FLOATS, numpy_dtype
from autotune.plugins import pool
from autotune.plugins.pool import ops, peers
from autotune.plugins.pool.problems import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, MaxPool
from autotune.store import problem_fields

torch = pytest.importorskip("torch")

OPS = {
    MaxPool: ops.MAX,
    AvgPool: ops.AVERAGE,
    AdaptiveAvgPool: ops.ADAPTIVE_AVERAGE,
    AdaptiveMaxPool: ops.ADAPTIVE_MAX,
}
ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


@st.composite
def problems(draw, kind):
    rank = draw(st.integers(1, 3))

    def sizes(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    fields = {
        "batch": draw(st.integers(1, 3)),
        "size": sizes(1, 13),
        "channels": draw(st.sampled_from([8, 1, 3, 6, 20])),
        "dtype": draw(st.sampled_from(FLOATS)),
    }
    if kind in (MaxPool, AvgPool):
        kernel = sizes(1, 4)
        padding = tuple(draw(st.integers(0, k // 2)) for k in kernel)
        fields |= {"kernel_size": kernel, "stride": sizes(1, 4), "padding": padding}
        fields["ceil_mode"] = draw(st.booleans())
    else:
        fields["output_size"] = sizes(1, 7)
    if kind is MaxPool:
        fields["dilation"] = sizes(1, 3)
    if kind is AvgPool:
        fields["count_include_pad"] = draw(st.booleans())
        fields["divisor_override"] = draw(st.sampled_from([None, 5])) if rank > 1 else None
        # PyTorch's 3-D average alone refuses a kernel larger than the unpadded input.
        assume(rank < 3 or all(k <= size for k, size in zip(kernel, fields["size"], strict=True)))
    if kind.is_max:
        fields["return_indices"] = True
    try:
        return kind(**fields)
    except ValueError:
        assume(False)


def operands(problem):
    """Few distinct values, so that ties are common; for a maximum, NaN and infinities too."""
    rng = np.random.default_rng(0)
    values = list(np.arange(-2, 2, 0.25))
    if problem.is_max:
        # In 3-D, PyTorch gives a window of -inf an index outside the window.
        values += [np.nan, np.inf, -np.inf if len(problem.size) < 3 else 0]
    dtype = numpy_dtype(problem.dtype)
    x, grad = rng.choice(values, problem.input.shape), rng.standard_normal(problem.output.shape)
    return x.astype(dtype), grad.astype(dtype)


def options(problem):
    fields = {name: getattr(problem, name) for name in problem_fields(problem)}
    return {k: v for k, v in fields.items() if k not in ("batch", "size", "channels", "dtype")}


def function(module, problem, suffix=""):
    return getattr(module, f"{OPS[type(problem)][0].name}{len(problem.size)}d{suffix}")


def in_pytorch(problem, x, grad):
    """The output, its indices or None, and the input's gradient."""
    leaf = torch.from_numpy(x.astype(np.float64)).movedim(-1, 1).contiguous().requires_grad_()
    given = {key: value for key, value in options(problem).items() if value is not None}
    result = function(torch.nn.functional, problem)(leaf, **given)
    y, indices = result if problem.is_max else (result, None)
    y.backward(torch.from_numpy(grad.astype(np.float64)).movedim(-1, 1))
    return [t if t is None else t.detach().movedim(1, -1).numpy() for t in (y, indices, leaf.grad)]


def assert_close(actual, expected, dtype):
    assert_allclose(actual.astype(np.float64), expected, ROUNDING[dtype], ROUNDING[dtype] / 4)


@pytest.mark.parametrize("kind", OPS)
@settings(max_examples=80)
@given(data=st.data())
def test_references(kind, data):
    problem = data.draw(problems(kind))
    x, grad = operands(problem)
    y, indices, grad_x = in_pytorch(problem, x, grad)
    forward, backward = OPS[kind]
    if kind.is_max:
        ours, our_indices = forward.reference(problem, x)
        assert_array_equal(ours, y)
        assert_array_equal(our_indices, indices)
        assert_close(backward.reference(problem, grad, our_indices), grad_x, "float32")
    else:
        assert_close(forward.reference(problem, x), y, "float32")
        assert_close(backward.reference(problem, grad), grad_x, "float32")


@pytest.mark.parametrize("kind", OPS)
@settings(max_examples=10)
@given(data=st.data())
def test_library_calls(arrays, kind, data):
    problem = data.draw(problems(kind))
    x, grad = operands(problem)
    y, indices, grad_x = in_pytorch(problem, x, grad)
    result = function(pool, problem)(arrays.put(x), **options(problem))
    ours, *saved = result if kind.is_max else (result,)
    assert_close(arrays.get(ours), y, problem.dtype)
    if kind.is_max:
        assert_array_equal(arrays.get(saved[0]), indices)

    window = {
        k: v for k, v in options(problem).items() if k not in ("output_size", "return_indices")
    }
    ours = function(pool, problem, "_backward")(arrays.put(grad), *saved, problem.size, **window)
    assert_close(arrays.get(ours), grad_x, problem.dtype)


@pytest.mark.parametrize("kind", OPS)
@given(data=st.data())
def test_the_eager_peer_computes_the_same_op(kind, data):
    problem = dataclasses.replace(data.draw(problems(kind)), dtype="float64")
    x, grad = operands(problem)
    y, indices, grad_x = in_pytorch(problem, x, grad)
    result = peers.forward_peers(problem)["PyTorch"](x=torch.from_numpy(x))()
    assert_allclose((result[0] if kind.is_max else result).movedim(1, -1), y, atol=1e-12)

    saved = {"indices": torch.from_numpy(indices).contiguous()} if kind.is_max else {}
    result = peers.backward_peers(problem)["PyTorch"](grad=torch.from_numpy(grad), **saved)()
    assert_allclose(result.movedim(1, -1).reshape(grad_x.shape), grad_x, atol=1e-12)
