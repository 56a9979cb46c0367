"""Seeded calls, with PyTorch in float64 as the second opinion on the layouts and the kernels."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune import FLOATS, numpy_dtype
from autotune.plugins import matmul
from autotune.plugins.common.epilogue import ACTIVATIONS

torch = pytest.importorskip("torch")

ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


@st.composite
def views(draw, shape, awkward):
    """The shape of some memory, and a function that makes a view of `shape` in it."""
    order = draw(st.permutations(range(len(shape)))) if draw(st.booleans()) else range(len(shape))
    steps = [draw(st.sampled_from([1] * 8 + [2, -1, 0] * awkward)) for _ in shape]
    margins = [draw(st.sampled_from([0, 0, 0, 1, 8])) for _ in shape]
    stored = [
        size * max(step, 1) + more for size, step, more in zip(shape, steps, margins, strict=True)
    ]

    def view(memory, module):
        x = memory.transpose(*np.argsort(order).tolist())[
            tuple(slice(more, None) for more in margins)
        ]
        x = x[tuple(slice(None, None, step) if step else slice(1) for step in steps)]
        return module.broadcast_to(x, shape)

    return [stored[axis] for axis in order], view


@st.composite
def operands(draw, sizes, awkward=True):
    """Views for `a @ b`, with batches that broadcast, and sometimes a vector."""
    m, n, k = (draw(st.sampled_from(sizes)) for _ in range(3))
    batch = draw(st.lists(st.sampled_from([2, 3, 1]), max_size=3))

    def shape(*matrix):
        own = batch[draw(st.integers(0, len(batch))) :]
        is_vector = draw(st.sampled_from([False] * 7 + [True]))
        return (
            (k,)
            if is_vector
            else (*(draw(st.sampled_from([size, size, 1])) for size in own), *matrix)
        )

    return draw(views(shape(m, k), awkward)), draw(views(shape(k, n), awkward))


def wide(x):
    return torch.from_numpy(x.astype(np.float64))


def finished(y, activation):
    name = (activation or "").removesuffix("_tanh")
    options = {"approximate": "tanh"} if activation == "gelu_tanh" else {}
    return getattr(torch.nn.functional, name)(y, **options) if name else y


@settings(max_examples=30)
@given(
    operands([40, 10, 1, 3, 129, 264, 0]),
    st.sampled_from(FLOATS),
    st.booleans(),
    st.sampled_from([None, "first", "last"]),
    st.sampled_from([None, None, *ACTIVATIONS]),
)
def test_products_are_pytorchs(arrays, pair, dtype, has_bias, residual, activation):
    assume(dtype != "bfloat16" or arrays.module is np)
    rng = np.random.default_rng(0)

    def noise(shape, scale=1.0):
        return np.asarray(rng.standard_normal(shape) * scale).astype(numpy_dtype(dtype))

    memory = [noise(stored, 0.3) for stored, _ in pair]
    a, b = (view(x, np) for x, (_, view) in zip(memory, pair, strict=True))
    wanted, more = wide(a) @ wide(b), {}
    if has_bias and b.ndim > 1:
        more["bias"] = noise(b.shape[-1:])
    if residual:
        more["residual"] = noise(wanted.shape)
    addends = {name: wide(x) for name, x in more.items()}
    last = addends.pop("residual") if residual == "last" else 0
    wanted = finished(wanted + sum(addends.values()), activation) + last

    given = (view(arrays.put(x), arrays.module) for x, (_, view) in zip(memory, pair, strict=True))
    more = {name: arrays.put(x) for name, x in more.items()}
    more |= {"activation": activation, "residual_last": residual == "last"}
    got = arrays.get(matmul.matmul(*given, **more))
    assert (got.shape, got.dtype) == (wanted.shape, a.dtype)
    assert_allclose(wide(got), wanted, ROUNDING[dtype], 10 * min(ROUNDING[dtype], 1e-5))


@settings(max_examples=300)
@given(operands([4, 1, 3], awkward=False))
def test_a_problem_finds_the_right_elements_in_place(pair):
    a, b = (view(np.arange(float(np.prod(stored))).reshape(stored), np) for stored, view in pair)
    assume(all(x.ndim == 1 or x.itemsize in x.strides[-2:] for x in (a, b)))
    tensors = autotune.explain(matmul.matmul, a, b).problem.tensors().inputs

    def as_kernels_see(x, tensor):
        return as_strided(x, tensor.shape, np.multiply(tensor.stride(), x.itemsize))

    got = as_kernels_see(a, tensors["a"]) @ as_kernels_see(b, tensors["b"])
    assert_array_equal(got.ravel(), np.ravel(a @ b))


@settings(max_examples=60)
@given(views((2, 3, 4), awkward=True), views((5, 4), awkward=True))
def test_a_linear_layer_takes_any_views(x, weight):
    x, weight = (
        view(np.arange(float(np.prod(stored))).reshape(stored), np) for stored, view in (x, weight)
    )
    assert_array_equal(matmul.linear(x, weight), x @ weight.T)


@pytest.mark.parametrize("shape", [(24,), (5, 24), (2, 3, 5, 24)])
def test_a_linear_layer_with_its_whole_epilogue_is_pytorchs(backend, shape):
    torch.manual_seed(0)
    x, weight, residual = torch.randn(shape), torch.randn(12, 24), torch.randn(*shape[:-1], 12)
    bias, mean, var, scale, shift = torch.rand(5, 12) + 0.5
    y = torch.nn.functional.linear(x.double(), weight.double(), bias.double())
    y = (y - mean) / (var.double() + 0.25).sqrt() * scale + shift + residual

    def put(*tensors):
        return [x.to(backend.name) for x in tensors]

    got = matmul.linear(
        *put(x, weight, bias),
        residual=residual.to(backend.name),
        batch_norm=(*put(mean, var, scale, shift), 0.25),
        activation="leaky_relu",
        negative_slope=0.5,
    )
    assert_allclose(got.cpu(), torch.nn.functional.leaky_relu(y, 0.5), 1e-5, 1e-5)
