"""Planted bugs are rejected on awkward data, and each order of a right sum is accepted."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import autotune
from autotune.accuracy import disagreement
from autotune.backends.program import Program
from autotune.contract import Launch, Plan, Signature, Source, Tensor, Tolerance
from autotune.measure.checker import Checker, WrongResult
from autotune.measure.compare import Comparer
from autotune.measure.fixture import Fixture

SOURCE = Source.inline("""
enum { forward, backward, four_lanes, pairwise, widened, skipped_tail, dropped_term, wrong_scale,
       skipped_update };

__global__ void rows(const float* x, const float* bias, float* y, float rate, int update, int n,
                     int k, int variant) {
  for (int i = 0; i < n; ++i) {
    float terms[512] = {}, lanes[4] = {}, sum = 0;
    double wide = 0;
    for (int j = 0; j < k - (variant == dropped_term); ++j) terms[j] = x[i * k + j];
    if (variant == backward) for (int j = k; j--;) sum += terms[j];
    else if (variant == four_lanes) {
      for (int j = 0; j < k; ++j) lanes[j % 4] += terms[j];
      sum = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
    } else if (variant == pairwise) {
      for (int half = 256; half; half /= 2)
        for (int j = 0; j < half; ++j) terms[j] += terms[j + half];
      sum = terms[0];
    } else if (variant == widened) {
      for (int j = 0; j < k; ++j) wide += terms[j];
      sum = wide;
    } else for (int j = 0; j < k; ++j) sum += terms[j];
    if (variant == wrong_scale) sum *= update ? 1.25f : 1.002f;
    if (variant == skipped_update || (variant == skipped_tail && i >= n - 2)) sum = 0;
    y[i] = (update ? y[i] : 0) + bias[i] + rate * sum;
  }
}""")
RIGHT, BUGS = range(5), range(5, 9)
FEATURES = ("mask", "soft mask", "outliers", "tiny rows", "tiny", "cancellation")


def awkward_data(seed, n, k, features, update):
    """The last rows are never masked or cancelled, so that each bug changes the answer."""
    rng = np.random.default_rng(seed)
    x, bias = rng.standard_normal((n, k)), np.zeros(n)
    plain = 16 if "tiny rows" in features else 2
    x[-2:, -1] += 2 * k**0.5

    def some_rows(share):
        return rng.permutation(n - plain)[: max(int(share * (n - plain)), 1)]

    if "cancellation" in features:
        rows = some_rows(rng.choice([0.1, 0.5, 0.9]))
        x[rows] -= x[rows].mean(axis=1, keepdims=True)
    if "outliers" in features:
        x[some_rows(0.02)] *= 10 ** rng.uniform(4, 12)
    if "tiny rows" in features and not update:
        x[-plain:] *= 1e-15
    if "mask" in features:
        bias[some_rows(rng.choice([0, 0.5, 0.9]))] = rng.choice([-1e9, -3e38, -np.inf])
    if "soft mask" in features:
        bias[some_rows(0.5)] = -1e4
    scale = 1e-20 if "tiny" in features else 1
    inputs = {"x": x * scale, "bias": bias * scale}
    if update:
        inputs["y"] = rng.standard_normal(n) * scale
    return {name: array.astype(np.float32) for name, array in inputs.items()}


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    seed=st.integers(0, 2**16),
    n=st.sampled_from([24, 100, 500]),
    k=st.sampled_from([3, 40, 300]),
    features=st.sets(st.sampled_from(FEATURES), min_size=1),
    update=st.booleans(),
)
def test_every_bug_is_rejected_and_every_order_accepted(backend, seed, n, k, features, update):
    inputs, rate = awkward_data(seed, n, k, features, update), np.float32(1e-5 if update else 1)
    truth = rate * inputs["x"].sum(axis=1, dtype=np.float64) + inputs["bias"] + inputs.get("y", 0)
    tensors = {name: Tensor(array.shape, "float32") for name, array in inputs.items()}
    signature = Signature(tensors, {"y": Tensor((n,), "float32")})
    fixture = Fixture(signature, inputs, {}, Tolerance())
    fixture.expect({"y": truth})
    checker = Checker(backend, Comparer(backend), fixture)

    def passes(variant):
        args = ("x", "bias", "y", rate, int(update), n, k, variant)
        plan = Plan([Launch(SOURCE.kernel("rows"), 1, 1, args)])
        try:
            return bool(checker.check(Program(backend, plan, signature), plan))
        except WrongResult:
            return False

    passed = [variant for variant in (*RIGHT, *BUGS) if passes(variant)]
    assert passed == [*RIGHT], passed


def test_a_call_s_check_allows_for_cancellation_too():
    x = np.random.default_rng(0).standard_normal((50, 200)).astype(np.float32)
    x -= x.mean(axis=1, keepdims=True)
    truth = {"y": x.cumsum(axis=1)[:, -1].copy()}
    assert disagreement(lambda a: {"y": a["x"].sum(axis=1)}, {"x": x}, truth) is None
    assert "y[0] is" in disagreement(lambda a: {"y": a["x"][:, 1:].sum(axis=1)}, {"x": x}, truth)


@pytest.mark.parametrize("spread", [1, 3, 10, 30])
@pytest.mark.parametrize("n", [64, 1000, 100_000])
def test_the_tail_of_an_activation_is_no_group_of_its_own(spread, n):
    def gelu(x):
        return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))

    x = np.random.default_rng(n).normal(0, spread, n).astype(np.float32)
    truth = {"y": gelu(x.astype(np.float64)).astype(np.float32)}
    assert disagreement(lambda a: {"y": gelu(a["x"])}, {"x": x}, truth) is None


def test_noise_that_differs_from_run_to_run_is_not_taken_for_cancellation():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000).astype(np.float32)

    def racy(inputs):
        return {"y": inputs["x"] + (rng.random(1000) < 0.3).astype(np.float32)}

    assert disagreement(racy, {"x": x}, {"y": x}, autotune.Tolerance(floor=0.05))
