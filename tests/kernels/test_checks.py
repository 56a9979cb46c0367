"""Data and configs on which a wrong kernel could be taken for a right one."""

import numpy as np
import pytest

import autotune
from autotune import AutotuneError, Config
from autotune.accuracy import Expected, blind_spot
from autotune.contract import Tensor, Tolerance
from autotune.kernels.result import KernelResult
from autotune.search.trial import Outcome, Timing, Trial


def kernel(body, values, written="outputs"):
    source = f"__global__ void k(const float* x, float* y) {{ int i = threadIdx.x; {body} }}"
    declaration = {"args": "x y", written: "y", "space": {"V": values}, "grid": 1, "block": 8}
    return autotune.TunableKernel(source, "k", **declaration)


@pytest.fixture
def x(arrays):
    return arrays.put(np.arange(1, 9, dtype=np.float32))


@pytest.mark.parametrize(
    ("truth", "dtype"),
    [
        (3_000_000_000, "int32"),
        (-1, "uint8"),
        (2.5, "int64"),
        (np.nan, "int32"),
        (2.0**63, "int64"),
        (2, "bool"),
        (1e6, "float16"),
        (1e-60, "float32"),
        (1j, "float32"),
    ],
)
def test_a_value_that_the_output_cannot_hold_is_refused(truth, dtype):
    with pytest.raises(ValueError, match=dtype):
        Expected.of("y", [truth], Tensor((1,), dtype), Tolerance(), None)


def test_data_that_shows_nothing_is_refused(x):
    with pytest.raises(AutotuneError, match="y has no finite value"):
        kernel("y[i] = V * sqrtf(x[i]);", [1]).tune(-x, x.copy())
    with pytest.raises(AutotuneError, match="x is all zeros"):
        kernel("y[i] = V * x[i] + 1;", [1]).tune(0 * x, x.copy())
    with pytest.raises(AutotuneError, match="does nothing would pass"):
        kernel("y[i] += V * x[i];", [1], "updates").tune(0 * x, x, expected={"y": x})


def test_no_output_goes_unjudged_by_oversight(x):
    both = autotune.TunableKernel(
        "__global__ void k(float* x, float* y) {}",
        "k",
        args="x y",
        outputs="x y",
        space={"V": [1]},
        grid=1,
        block=1,
    )
    with pytest.raises(ValueError, match="expected lacks x"):
        both.tune(x, x.copy(), verify=lambda y: True)


def test_a_copy_from_one_guard_band_to_another_shows(x):
    with pytest.raises(AutotuneError, match="wrote past the end of y"):
        kernel("y[i] = x[i]; y[V] = x[V];", [8]).tune(x, x.copy(), expected={"y": x})


def test_the_others_outvote_the_first_config_until_the_user_decides(x):
    doubling = kernel("y[i] = V == 1 ? 0 : V == 2 ? 5 : 2 * x[i];", [1, 2, 3, 4])
    with pytest.raises(AutotuneError, match=r"2 of 4 configs agree.*the first, k V=1.*baseline="):
        doubling.tune(x, x.copy())
    result = doubling.tune(x, x.copy(), expected={"y": 2 * x})
    assert {trial["V"] for trial in result.trials if trial["time_us"]} == {3, 4}


def test_the_table_agrees_with_the_verdict():
    rough = {1: 10.2, 2: 9.9, 3: 14.0}
    trials = [Trial(Config("k", V=v), Outcome.PASSED, Timing(us, 0)) for v, us in rough.items()]
    result = KernelResult(Config("k", V=1), 10.0, "a card", "a baseline", True, trials)
    rows = [line.split(None, 1) for line in str(result).splitlines()[-3:]]
    assert rows == [["1", "10.00"], ["2", "no faster"], ["3", "14.00"]]


def test_configs_that_compile_to_the_same_code_are_timed_once(x):
    result = kernel("y[i] = x[i]; if (V > 2) y[i] *= x[0];", [1, 2, 3]).tune(x, x.copy())
    times = {trial["V"]: trial["time_us"] for trial in result.trials}
    assert times[1] == times[2] != times[3]


def test_a_sum_that_starts_at_zero_is_no_blind_input():
    inputs = {"counts": np.arange(4), "total": np.zeros(1)}
    assert "total is all zeros" in blind_spot(inputs, {})
    assert blind_spot(inputs, {}, written=["total"]) is None
