import dataclasses

import pytest

from autotune import Work
from autotune.measure.peaks import limit_us, measure_peaks
from autotune.plugins.conv import ops
from autotune.plugins.conv.problems import DTYPES, Forward
from autotune.store import Peaks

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
    assert limit_us(op, PROBLEM, peaks) == pytest.approx(expected_us)


def test_every_unit_of_convolution_has_a_peak(backend):
    tflops = measure_peaks(backend).tflops
    for dtype in DTYPES:
        assert tflops[ops.FORWARD.work(dataclasses.replace(PROBLEM, dtype=dtype)).unit] > 0
