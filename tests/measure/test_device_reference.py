"""References and noise that stay on the device."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest

from autotune import (
    Algorithm,
    Config,
    Family,
    Launch,
    Noise,
    Op,
    Plan,
    Signature,
    Source,
    Tensor,
    Tolerance,
    ctype,
)
from autotune.conformance import ConformanceRunner, Filter
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import device_fixture, device_inputs, make_fixture, make_inputs
from autotune.measure.operands import downloaded, placed
from tests.plugins.harness import H100

SOURCE = Source.inline("""
#include <autotune/numeric.cuh>
__global__ void triple(const TYPE* x, TYPE* y, int count, int pitch, int wrong) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    y[i / 8 * pitch + i % 8] = x[i] * (i == wrong ? 3.1f : 3.0f);
  }
}""")


@dataclass(frozen=True)
class Rows:
    rows: int = 5
    dtype: str = "bfloat16"
    pitch: int = 11


def tensors(problem):
    x = Tensor((problem.rows, 8), problem.dtype)
    return Signature({"x": x}, {"y": x.pitched(problem.pitch)})


def plan(problem, device, wrong=-1):
    kernel = SOURCE.kernel("triple", TYPE=ctype(problem.dtype))
    return Plan([Launch(kernel, 1, 32, ("x", "y", 8 * problem.rows, problem.pitch, wrong))])


OP = Op(
    "triple",
    Rows,
    tensors,
    lambda problem, x: 3 * x.astype(np.float64),
    {"loop": Algorithm(plan, {"wrong": (-1,)})},
    samples=[Rows()],
    inputs=lambda problem, rng: {"x": Noise(scale=0.25, mean=2)},
    device_reference=lambda problem, device: plan(Rows(problem.rows, "float64", 8), device),
)


def test_one_wrong_element_fails_although_the_bounds_come_from_a_sample(backend):
    problem = Rows(2**17)
    plans = {Config("loop", wrong=at): plan(problem, backend.device, at) for at in (-1, 777_777)}
    with Evaluator(backend, timeout=60) as evaluator:
        evaluator.load(device_fixture(OP, problem, 0, backend.device))
        right, wrong = evaluator.evaluate(plans)
    assert right.timing
    assert 0 < right.error < 2**-8
    assert wrong.reason.startswith("y[97222, 1] is")
    assert "(1 of 1,048,576 elements" in wrong.reason


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_output_can_be_held_to_exact_values(backend, dtype):
    op = dataclasses.replace(OP, check=lambda problem: Tolerance(relative=0, floor=0))
    problem = Rows(dtype=dtype)
    plans = {Config("loop", wrong=at): plan(problem, backend.device, at) for at in (-1, 9)}
    with Evaluator(backend, timeout=60) as evaluator:
        evaluator.load(device_fixture(op, problem, 0, backend.device))
        right, wrong = evaluator.evaluate(plans)
    assert (bool(right.timing), right.error, wrong.reason[:7]) == (True, 0, "y[1, 1]")


def test_only_large_problems_on_a_gpu_leave_numpy(backend):
    cpu = dataclasses.replace(H100, architecture="x86_64")
    assert not make_fixture(OP, Rows(), 0, H100).reference
    assert not make_fixture(OP, Rows(2**20 + 1, "float32"), 0, cpu).reference
    huge = make_fixture(OP, Rows(2**32), 0, H100)
    assert (bool(huge.reference), huge.inputs, list(huge.drawn)) == (True, {}, ["x"])


def test_noise_has_its_scale_and_mean_wherever_it_is_drawn(backend):
    problem = Rows(4096, "float32")
    x = tensors(problem).inputs["x"]

    def drawn(seed):
        return downloaded(backend, x, placed(backend, x, device_inputs(OP, problem, seed)["x"]))

    for values in (drawn(0), make_inputs(OP, problem, 0)["x"]):
        assert (values.mean(), values.std()) == pytest.approx((2, 0.25), abs=0.005)
        assert abs(np.corrcoef(values[:, 0], values[:, 1])[0, 1]) < 0.05
    assert (drawn(0) == drawn(0)).all()
    assert (drawn(0) != drawn(1)).mean() > 0.99


def test_check_holds_the_device_s_reference_to_numpy_s(backend):
    def mistaken(problem, device):
        return plan(Rows(problem.rows, "float64", 8), device, wrong=9)

    ops = [OP, dataclasses.replace(OP, name="mistaken", device_reference=mistaken)]
    with ConformanceRunner(backend, seed=0, plugins=[]) as runner:
        sound, faulty = runner.reports([Family("triple", ops)], Filter())
    [failure] = faulty.failures
    assert not sound.failures
    assert (failure.outcome, failure.reason[:7]) == ("device_reference wrong", "y[1, 1]")
