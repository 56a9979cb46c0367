import dataclasses

import pytest

from autotune import Device, Work, ctype
from autotune.backends.binaries import build
from autotune.measure.peaks import _ARITHMETIC, limit_us, measure_peaks
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DTYPES, Forward
from autotune.store import Peaks

DEVICE = Device("GPU", "sm_90", 132, 90, 227 << 10, 50 << 20)
PROBLEM = Forward(size=(1000,), in_channels=10, out_channels=10, kernel_size=1)


@pytest.mark.parametrize(
    ("work", "expected_us"),
    [
        (None, 60.4),
        (Work(10**6, "tf32"), 60.4),
        (Work(10**9, "tf32"), 500),
        (Work(10**9, "?"), 60.4),
    ],
)
def test_the_limit_is_whichever_binds(work, expected_us):
    op = dataclasses.replace(ops.FORWARD, work=work and (lambda _: work))
    peaks = Peaks(read_gbps=1, write_gbps=2, tflops={"tf32": 2})
    assert limit_us(op, PROBLEM, DEVICE, peaks) == pytest.approx(expected_us)


@pytest.mark.parametrize(("l2_bytes", "expected_us"), [(40_000, 60.4), (39_999, 100.4)])
def test_a_second_read_counts_if_the_tensor_is_larger_than_the_l2(l2_bytes, expected_us):
    op = dataclasses.replace(ops.FORWARD, rereads=lambda _: ["x"])
    device = dataclasses.replace(DEVICE, l2_bytes=l2_bytes)
    assert limit_us(op, PROBLEM, device, Peaks(1, 2)) == pytest.approx(expected_us)


def test_every_unit_of_convolution_has_a_peak(backend):
    tflops = measure_peaks(backend).tflops
    for dtype in DTYPES:
        assert tflops[ops.FORWARD.work(dataclasses.replace(PROBLEM, dtype=dtype)).unit] > 0


@pytest.mark.parametrize("warpgroups", [False, True])
def test_the_kernels_for_tensor_cores_compile(nvrtc, warpgroups):
    macros = {"TYPE": ctype("float16"), "CHAINS": 16, "TENSOR_CORES": True}
    kernel = _ARITHMETIC.kernel("arithmetic_peak", WARPGROUPS=warpgroups, **macros)
    assert build(nvrtc, kernel).registers >= 64  # It has that many accumulators.
