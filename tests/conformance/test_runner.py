import json
import re
import shlex
from pathlib import Path

import pytest

import autotune.testing
from autotune.backends import open_backend
from autotune.conformance import ConformanceRunner, Filter
from autotune.contract import UsageError
from autotune.registry import load_registry

PLUGIN = Path(__file__).with_name("buggy_plugin.py")


@pytest.fixture(scope="module")
def runners():
    """One runner for each device, because its workers are slow to start."""
    started = {}
    yield started
    for runner in started.values():
        runner.__exit__()


@pytest.fixture
def examine(runners):
    def run(op, device="cpu", **focus):
        if device not in runners:
            runners[device] = ConformanceRunner(open_backend(device), 0, [PLUGIN])
        families = load_registry([PLUGIN]).select(["buggy"])
        [report] = runners[device].reports(families, Filter(op, **focus))
        return report

    return run


def findings(report):
    return "\n".join(f"{failure.outcome}: {failure.reason}" for failure in report.failures)


@pytest.mark.parametrize("op", ["none", "unrepeatable"])
def test_a_right_kernel_passes_on_each_sample_at_both_alignments(examine, backend, op):
    report = examine(op, backend.name)
    assert (report.failures, report.untested, report.runs, report.kernels) == ([], [], 4, 1)


@pytest.mark.parametrize(
    ("op", "finding"),
    [
        ("wrong_value", r"wrong: y\[6\] is .*1 of 7 elements"),
        ("unwritten", r"wrong: y\[3\] was never written"),
        ("last_value", r"wrong: y\[3\] was never written"),
        ("overrun", "wrong: it wrote past the end of y"),
        ("modified_input", r"wrong: it modified the input x, near x\[2\]"),
        ("last_bit_varies", "wrong: its result changes between runs"),
        ("same_bits", "wrong: its bits differ from those of staged bug=none"),
        ("undeclared", r"did not compile: (?s:.*)bugs\.cu[:(]21\b"),
        ("plan_raises", r"buggy_plugin\.py:\d+: ZeroDivisionError"),
        ("reference_raises", "the reference raised .*ZeroDivisionError"),
        ("plan_exits", "SystemExit: 0"),
        ("reference_exits", "SystemExit: 0"),
        ("bare_tolerance", "check must return a Tolerance, not 0.001"),
        ("bare_work", "work must return a Work"),
        ("reads_too_much", "reads must return a number of bytes"),
        ("rereads_output", "rereads must return names of inputs"),
        ("default_algorithm", "no algorithm 'stagd'; did you mean 'staged'"),
        ("default_parameter", "no parameter 'bugs'; did you mean 'bug'"),
        ("plan_forgets", "must return a Plan"),
        ("float_grid", "must be ints"),
        ("list_args", "args must be a tuple"),
        ("bare_shape", "shape of y must be a tuple"),
        ("c_dtype", "dtype of y must be one of float32"),
        ("python_scalar", "a must be a NumPy scalar"),
        ("no_samples", "no samples"),
    ],
)
def test_a_mistake_is_found(examine, backend, op, finding):
    assert re.search(finding, findings(examine(op, backend.name)))


def test_an_unaligned_vector_load_fails_only_off_alignment(examine, backend):
    report = examine("ignores_alignment", backend.name, sample=1)
    [failure] = report.failures
    assert "misaligned" in failure.reason.lower()
    assert "--alignment 4" in failure.command


@pytest.mark.parametrize(
    ("op", "finding"),
    [
        ("missing_barrier", "wrong: it was right once, but when run again"),
        ("shared_overrun", r"crashed: .*bugs\.cu:22.*out of bounds"),
        ("shared_unwritten", r"wrong: y\[5\] "),
        ("stray_read", "crashed: illegal address"),
    ],
)
def test_the_cpu_finds_what_a_gpu_may_let_pass(examine, op, finding):
    assert re.search(finding, findings(examine(op, sample=1, alignment=16)))
    assert not examine("none").failures


def test_an_endless_algorithm_costs_one_timeout():
    families = load_registry([PLUGIN]).select(["buggy"])
    with ConformanceRunner(open_backend("cpu"), 0, [PLUGIN]) as runner:
        [report] = reports = [*runner.reports(families, Filter("none"))]
        assert not report.failures
        runner.evaluator.timeout = 1  # now that the worker has compiled what it needs itself
        reports += runner.reports(families, Filter("endless"))
    assert [failure.outcome for failure in reports[1].failures] == ["timed out"]
    assert reports[1].untested == ["3 more runs of staged, after its failures"]


def test_a_plan_that_never_returns_is_interrupted():
    families = load_registry([PLUGIN]).select(["buggy"])
    with ConformanceRunner(open_backend("cpu"), 0, [PLUGIN], timeout=0.3) as runner:
        [report] = runner.reports(families, Filter("plan_hangs", sample=1))
    assert "still running after 0.3 s" in findings(report)


def test_what_no_sample_reaches_is_listed(examine):
    assert examine("choosy").untested == [
        "staged bug=overrun, which no sample accepts",
        "unaligned pointers, which no config accepts",
    ]


@pytest.mark.parametrize(
    ("op", "focus", "complaint"),
    [
        ("nome", {}, "did you mean 'none'"),
        ("none", {"sample": 3}, "none has 2"),
        ("none", {"config": "stage"}, "did you mean 'staged'"),
        ("none", {"config": "staged bugs=none"}, "did you mean 'bug'"),
        ("none", {"config": "staged bug=1"}, "no bug of '1'"),
        ("choosy", {"config": "staged bug=overrun"}, "rejects"),
        (None, {"sample": 1}, "need --op"),
    ],
)
def test_a_bad_focus_is_refused(examine, op, focus, complaint):
    with pytest.raises(UsageError, match=complaint):
        examine(op, **focus)


@pytest.mark.parametrize("op", ["wrong_value", "same_bits"])
def test_the_printed_command_reproduces_just_that_failure(examine, cli, op):
    failure = examine(op).failures[-1]
    done = cli(*shlex.split(failure.command)[1:], "--json")
    [report] = json.loads(done.stdout)["results"]
    assert done.returncode == 1
    assert [(f["reason"], f["command"]) for f in report["failures"]] == [
        (failure.reason, failure.command)
    ]


def test_the_pytest_face_raises_with_the_commands():
    autotune.testing.check("Buggy", op="none", device="cpu", plugins=[PLUGIN])
    with pytest.raises(AssertionError, match=r"(?s)Twice\(n=7\).*autotune check buggy --op wrong"):
        autotune.testing.check("buggy", op="wrong_value", device="cpu", plugins=[PLUGIN])
