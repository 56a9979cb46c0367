"""Checks other than by a reference function: a baseline, `verify`, and an absolute bound."""

from dataclasses import dataclass

import numpy as np
import pytest

from autotune import (
    Algorithm,
    AutotuneError,
    Config,
    Launch,
    Op,
    Plan,
    Signature,
    Source,
    Tensor,
    Tolerance,
    ctype,
)
from autotune.measure.evaluator import Evaluator
from autotune.measure.fixture import make_fixture
from autotune.measure.verifier import Verifier

SOURCE = Source.inline("""
__global__ void shift(const OUT* x, OUT* y, int by, int written) {
  if (threadIdx.x < written) y[threadIdx.x] = x[threadIdx.x] + by;
}""")
SPACE = {"by": (0, 1, -2, 3), "written": (64, 63)}
CONFIGS = [*(Config("shift", by=by) for by in SPACE["by"]), Config("shift", written=63)]


@dataclass(frozen=True)
class Row:
    dtype: str = "float32"


def plan(row, device, by, written):
    kernel = SOURCE.kernel("shift", OUT=ctype(row.dtype))
    return Plan([Launch(kernel, 1, 64, ("x", "y", by, written))])


def tensors(row):
    return Signature({"x": Tensor((64,), row.dtype)}, {"y": Tensor((64,), row.dtype)})


@pytest.fixture
def reasons(backend):
    """Why each of `CONFIGS` fails."""

    def evaluate(reference, dtype="float32", **options):
        op = Op("shift", Row, tensors, reference, {"shift": Algorithm(plan, SPACE)}, **options)
        evaluator.load(make_fixture(op, Row(dtype), seed=0))
        plans = {config: op.plan(Row(dtype), backend.device, config) for config in CONFIGS}
        return [trial.reason for trial in evaluator.evaluate(plans)]

    with Evaluator(backend, timeout=60) as evaluator:
        yield evaluate


def failed(reasons):
    return [int(bool(reason)) for reason in reasons]


def test_a_baseline_s_outputs_are_the_truth(reasons):
    assert failed(reasons(Config("shift", by=1))) == [1, 0, 1, 1, 1]
    with pytest.raises(AutotuneError, match=r"baseline failed.*y\[63\] was never written"):
        reasons(Config("shift", written=63))


def test_an_absolute_bound_holds_for_floats_and_for_integers_of_any_size(reasons):
    for dtype, start in (("float32", 0), ("int64", 2**60), ("int64", -32)):
        found = reasons(
            lambda row, x: x,
            dtype,
            inputs=lambda row, rng, start=start: {"x": start + np.arange(64)},
            check=lambda row: Tolerance(absolute=2),
        )
        assert failed(found) == [0, 0, 0, 1, 1]


def test_a_function_judges_outputs_but_cannot_excuse_a_skipped_one(reasons):
    found = reasons(None, verify=lambda row, inputs, outputs: ~(outputs["y"] < inputs["x"]))
    assert found == ["", "", "verify rejected its outputs", "", "y[63] was never written"]


def test_a_function_may_assert_but_not_forget_its_verdict():
    def asserts(inputs, outputs):
        np.testing.assert_allclose(outputs["y"], inputs["x"])

    def forgets(inputs, outputs):
        np.allclose(outputs["y"], inputs["x"])

    x = np.ones(3, np.float32)
    assert Verifier(asserts, {"x": x}).complaint({"y": x}) is None
    assert "Mismatched" in Verifier(asserts, {"x": x}).complaint({"y": 2 * x})
    assert "returned None" in Verifier(forgets, {"x": x}).complaint({"y": x})


@pytest.mark.parametrize("bound", [-1, np.nan, "1e-3"])
def test_a_bound_that_means_nothing_is_refused(bound):
    with pytest.raises(ValueError, match="absolute must be a number of at least zero"):
        Tolerance(absolute=bound)
