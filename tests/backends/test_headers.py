"""The headers that the core offers to plugins."""

import numpy as np
import pytest

from autotune import (
    Divisor,
    Launch,
    Plan,
    Signature,
    Source,
    Tensor,
    TunableKernel,
    ctype,
    numpy_dtype,
)
from autotune.backends.binaries import build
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


STANDARD = [
    "algorithm",
    "array",
    "cassert",
    "cfloat",
    "cinttypes",
    "climits",
    "cmath",
    "cstddef",
    "cstdint",
    "cstdio",
    "cstdlib",
    "cstring",
    "functional",
    "initializer_list",
    "limits",
    "numeric",
    "tuple",
    "type_traits",
    "utility",
    "assert.h",
    "float.h",
    "inttypes.h",
    "limits.h",
    "math.h",
    "stdbool.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "stdlib.h",
    "string.h",
]
USES_STANDARD = """
__global__ void k(const float* x, float* y) {
  static_assert(std::is_same_v<std::remove_const_t<const std::uint8_t>, uint8_t>);
  static_assert(SIZE_MAX == UINT64_C(0) - 1 && std::numeric_limits<int>::max() == INT_MAX);
  std::array<float, 2> pair = {x[0], x[1]};
  std::swap(pair[0], pair[1]);
  const auto [first, second] = std::make_tuple(pair[0], std::make_pair(1, pair[1]).second);
  y[0] = std::min(first, second) + std::max({1, 3, 2}) + std::clamp(x[0], -1.f, 1.f);
  y[1] = std::abs(x[0]) + abs(x[0]) + abs(int(x[0])) + std::sqrtf(x[1]) + min(first, second);
  y[2] = std::accumulate(x, x + 2, 0.f, std::plus<float>());
  std::memcpy(y + 3, x, sizeof(float));
  if (std::isnan(x[0])) std::printf("NaN");
}"""


@pytest.mark.parametrize("order", [1, -1])
def test_the_common_standard_headers_work_in_device_code(backend, arrays, order):
    text = "".join(f"#include <{name}>\n" for name in STANDARD[::order]) + USES_STANDARD
    launch = {"space": {"N": [1]}, "block": 1, "grid": 1}
    kernel = TunableKernel(text, "k", args="x y", outputs="y", **launch)
    kernel(arrays.put(np.float32([-2.5, 4])), y := arrays.put(np.zeros(4, np.float32)))
    assert arrays.get(y).tolist() == [-0.5, 6.5, 1.5, -2.5]


def test_the_common_standard_headers_compile_for_a_gpu(nvrtc):
    includes = "".join(f"#include <{name}>\n" for name in [*STANDARD, "bit", "complex"])
    assert build(nvrtc, Source.inline(includes + USES_STANDARD).kernel("k")).registers
