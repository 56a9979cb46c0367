"""The steps of <autotune/epilogue/...>, as an outside kernel composes them."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import autotune

SOURCE = """
#include <autotune/epilogue/columns.cuh>
#include <autotune/epilogue/elements.cuh>
using namespace autotune;

__global__ void finish(const float* sums, const float* scale, const float* shift,
                       const float* residual, float* early, float16* y) {
  const int row = threadIdx.x / 2, column = threadIdx.x % 2 * 4, offset = 8 * row + column;
  const Epilogue affine(ScaleShift(scale, shift), Store<float, ActivationKind::relu>(early));
  const Epilogue epilogue(affine, Activate<ActivationKind::leaky_relu, float16>{0.5f},
                          step_if<ADDS>(Residual(residual)), Bias(shift), Store(y));
  auto values = load<4>(sums + offset);
  epilogue(values, RowPlace<int>{column, offset, row != 1});
}
"""


def test_steps_run_in_order_and_each_store_is_an_output(arrays):
    rng = np.random.default_rng(0)
    sums, residual = rng.standard_normal((2, 3, 8), np.float32)
    scale, shift = rng.standard_normal((2, 8), np.float32)
    kernel = autotune.TunableKernel(
        SOURCE,
        "finish",
        args=("sums", "scale", "shift", "residual", "early", "y"),
        updates=("early", "y"),
        space={"ADDS": [0, 1]},
        grid=1,
        block=6,
    )
    affine = sums * scale + shift
    for adds in (0, 1):
        early, y = (arrays.put(np.full((3, 8), 7, dtype)) for dtype in ("float32", "float16"))
        kernel(*map(arrays.put, (sums, scale, shift, residual)), early, y, config={"ADDS": adds})
        last = np.where(affine > 0, affine, affine / 2) + adds * residual + shift
        for got, expected, bound in ((early, affine.clip(0), 1e-6), (y, last, 1e-3)):
            assert_allclose(arrays.get(got)[::2], expected[::2], bound, 1e-6)
            assert_array_equal(arrays.get(got)[1], 7)
