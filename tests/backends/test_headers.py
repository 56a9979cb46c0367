"""The headers that the core offers to plugins."""

import numpy as np
import pytest

from autotune import Divisor, Launch, Plan, Signature, Source, Tensor, ctype, numpy_dtype
from autotune.backends.program import Program
from autotune.measure.buffers import uploaded

SOURCE = Source.inline("""
#include <autotune/divide.cuh>
#include <autotune/numeric.cuh>

extern "C" __global__ void apply(const FROM* x, TO* y, int count, autotune::Divisor by) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
#if DIVIDE
  if (i < count) y[i] = x[i] / by;
#else
  if (i < count) y[i] = TO(x[i]);
#endif
}
""")


def apply(backend, x, dtype, divisor=None):
    kernel = SOURCE.kernel("apply", FROM=ctype(x.dtype.name), TO=ctype(dtype), DIVIDE=bool(divisor))
    launch = Launch(kernel, x.size // 256 + 1, 256, ("x", "y", x.size, Divisor(divisor or 1)))
    signature = Signature({"x": Tensor(x.shape, x.dtype.name)}, {"y": Tensor(x.shape, dtype)})
    source, target = uploaded(backend, x), backend.allocate(signature.bytes_written)
    program = Program(backend, Plan([launch]), signature)
    program.launch({"x": source.address, "y": target.address}, backend.stream)
    return backend.download(target, numpy_dtype(dtype))


@pytest.mark.parametrize("divisor", [1, 2, 3, 7, 224, 49_999, 65_537, 2**30 + 1, 2**31 - 1])
def test_division_is_exact_below_two_to_the_31(backend, divisor):
    multiples = np.random.default_rng(0).integers(0, 2**31, 1000) // divisor * divisor
    x = np.clip([*multiples, *(multiples - 1), 2**31 - 1], 0, None).astype(np.uint32)
    np.testing.assert_array_equal(apply(backend, x, "uint32", divisor), x // divisor)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@np.errstate(all="ignore")
def test_halves_convert_as_numpy_does(backend, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(numpy_dtype(dtype))
    exact = halves.astype(np.float32)
    np.testing.assert_array_equal(apply(backend, halves, "float32"), exact)

    ties = exact[:-1] / 2 + exact[1:] / 2
    around = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
    x = np.concatenate([exact, ties, *around, np.float32([65519.9, 65520, 3.4e38, 1e-45])])
    rounded = apply(backend, x, dtype).astype(np.float32)
    np.testing.assert_array_equal(rounded, x.astype(numpy_dtype(dtype)).astype(np.float32))
