"""A user's kernel in the report, and its trials' resources there and in saved files."""

import json

import numpy as np
import pytest

from autotune import Config, TunableKernel
from autotune.backends import open_backend
from autotune.backends.resources import Resources
from autotune.kernels.result import KernelResult
from autotune.measure import candidate
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Peaks, user_store
from autotune.studies.recorded import read_recording
from tests.reports.test_page import report, words  # noqa: F401

pytest.importorskip("jinja2")

USED = Resources(40, 8, 2048, 0.75)


def test_the_report_shows_a_kernel_and_none_of_its_data(report, monkeypatch):  # noqa: F811
    monkeypatch.setattr(candidate, "plan_resources", lambda *_: USED)
    with user_store().update(open_backend("cpu").device) as results:
        results.peaks = Peaks(0.001, 0.001)
    kernel = TunableKernel(
        "__global__ void copy(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x] + (N > 2); }",
        "copy",
        args="x y",
        outputs="y",
        space={"N": [1, 2, 3]},
        block=8,
        grid=1,
    )
    x = np.full(8, 987654321, np.int32)
    result = kernel.tune(x, x.copy(), expected={"y": x})
    assert [trial["spill_bytes"] for trial in result.trials] == [8, 8, 8]
    page = report()
    (problem,) = page.iter("details")
    text = words(problem)
    assert page.findtext(".//h3") == "your kernels and functions"
    assert f"limit 64.00 µs tuned {result.time_us:,.2f} µs" in text
    assert "Search: 3 of 3 candidates" in text
    assert "registers spill bytes shared bytes occupancy copy N=" in text
    assert " 40 8 2,048 75%" in text
    assert "wrong copy N=3 y[…] is …, and should be …" in text
    assert "98765432" not in words(page)


def test_resources_are_printed_and_saved_and_give_way_to_a_tunable_of_their_name(tmp_path):
    fast, broken = (Config("k", registers=count) for count in (64, 32))
    trials = [
        Trial(fast, Outcome.PASSED, Timing(2.0, 0.0), resources=USED),
        Trial(broken, Outcome.NOT_COMPILED),
    ]
    result = KernelResult(fast, 2.0, "card", "nothing", True, trials)
    assert [(t["registers"], t["occupancy"]) for t in result.trials] == [(64, 0.75), (32, None)]
    assert repr(result).splitlines()[-2].split() == ["64", "2.00", "40", "8", "2,048", "75%"]
    result.save(csv := tmp_path / "trials.csv")
    assert csv.read_text().splitlines()[:2] == [
        "algorithm,registers,time_ms,spill_bytes,shared_bytes,occupancy",
        "k,64,0.002,8,2048,0.75",
    ]
    assert list(read_recording(csv).times_ms) == [fast, broken]
    result.save(t4 := tmp_path / "trials.json")
    measured = json.loads(t4.read_text())["results"][0]["measurements"]
    assert {each["name"]: each["value"] for each in measured} == {"time": 0.002} | vars(USED)
