"""Whatever a candidate does, it is recorded, it never wins, and the tuner carries on."""

import re

import pytest

from autotune.backends.binaries import build, stored_binary
from autotune.contract import AutotuneError
from autotune.measure.evaluator import Evaluator
from autotune.search.trial import Outcome
from tests.faulty.harness import attempt, case, compile_ahead, load, plan_of, stored, tune
from tests.faulty.plugin import IN_PLACE, SOURCE

WRONG = {
    "skips": r"y\[997\] was never written.*3 of 1,000",
    "yields_nan": r"y\[5\] is nan.*995 of 1,000",
    "overruns": "wrote past the end of y",
    "underruns": "wrote before the start of y",
    "writes_input": r"modified the input x, near x\[8\]",
    "trusts_workspace": r"y\[0\] .*1,000 of 1,000",
}
FAILING = {
    "illegal_address": (Outcome.CRASHED, "(?i)illegal.address"),
    "out_of_memory": (Outcome.CRASHED, "out of (GPU )?memory"),
    "missing_argument": (Outcome.CRASHED, "twice takes 6 arguments"),
    "bad_syntax": (Outcome.NOT_COMPILED, r"twice\.cu.22.*not_declared_anywhere"),
    "raises": (Outcome.NOT_PLANNED, r"plugin\.py:\d+: KeyError: 'tile'"),
}


def trials(tuned):
    return {trial.config.params["fault"]: trial for trial in tuned.trials}


def outcomes(tuned):
    return {fault: trial.outcome for fault, trial in trials(tuned).items()}


def winner(backend):
    return stored(backend)["case"].config["fault"]


@pytest.fixture
def evaluator(backend):
    with Evaluator(backend, timeout=60) as evaluator:
        load(evaluator)
        yield evaluator


def test_a_wrong_candidate_gains_nothing_from_a_right_one_before_it(evaluator):
    for fault, reason in WRONG.items():
        assert attempt(evaluator, "sound").outcome == Outcome.PASSED
        trial = attempt(evaluator, fault)
        assert (trial.outcome, trial.timing) == (Outcome.WRONG, None), fault
        assert re.search(reason, trial.reason), trial.reason
    assert attempt(evaluator, "sound").outcome == Outcome.PASSED


def test_one_wrong_element_in_a_million_is_named(backend):
    [tuned] = tune(backend, case("one_wrong", "sound", batch=1_000_000))
    assert re.search(r"y\[765432\] is .*\(1 of 1,000,000", trials(tuned)["one_wrong"].reason)
    assert winner(backend) == "sound"


def test_an_op_in_place_starts_each_check_from_the_same_input(evaluator):
    load(evaluator, IN_PLACE)
    seen = [attempt(evaluator, fault, IN_PLACE) for fault in ("sound", "sound", "skips", "sound")]
    assert [trial.outcome for trial in seen] == ["passed", "passed", "wrong", "passed"]
    assert seen[2].reason.startswith("x[997] is ")


def test_the_slow_sound_candidate_beats_all_that_are_wrong_or_fail(backend):
    [tuned] = tune(backend, case(*FAILING, *WRONG, "sound"))
    assert {outcomes(tuned)[fault] for fault in WRONG} == {Outcome.WRONG}
    assert tuned.entry.default_time_us is None
    for fault, (outcome, reason) in FAILING.items():
        trial = trials(tuned)[fault]
        assert trial.outcome == outcome, trial
        assert re.search(reason, trial.reason), trial
    assert winner(backend) == "sound"


def test_what_never_ends_is_killed(backend):
    compile_ahead(backend)
    [tuned] = tune(backend, case("endless", "endless_compile", "sound"), timeout=2)
    assert outcomes(tuned) == {
        "endless": Outcome.TIMED_OUT,
        "endless_compile": Outcome.NOT_COMPILED,
        "sound": Outcome.PASSED,
    }
    assert all("within 2 s" in trial.reason for trial in tuned.trials if not trial.timing)
    assert winner(backend) == "sound"


def test_too_much_dynamic_shared_memory_is_never_launched(backend):
    mixed, alone = tune(backend, case("dynamic_shared", "sound"), case("dynamic_shared", id="b"))
    assert outcomes(mixed) == {"sound": Outcome.PASSED}
    assert "bytes of shared memory exceed the device's" in alone.failure


def test_too_much_static_shared_memory_does_not_compile(gpu):
    [tuned] = tune(gpu, case("static_shared", "sound"))
    assert trials(tuned)["static_shared"].outcome == Outcome.NOT_COMPILED
    assert "too much shared" in trials(tuned)["static_shared"].reason
    assert winner(gpu) == "sound"


def test_a_fault_in_the_final_race_costs_only_the_worker(evaluator):
    with pytest.raises(AutotuneError):
        evaluator.time_side_by_side([(plan_of(evaluator, "illegal_address"), 1000.0)])
    assert attempt(evaluator, "sound").outcome == Outcome.PASSED


def test_a_damaged_binary_is_compiled_again(backend, cache_dir):
    (cache_dir / "binaries").unlink()
    kernel = SOURCE.kernel("twice", FLAW=0)
    image = build(backend.compiler, kernel).image
    [file] = (cache_dir / "binaries").iterdir()
    content = file.read_bytes()
    for damaged in (b"", content[:100], content.replace(image, bytes(len(image)))):
        file.write_bytes(damaged)
        assert stored_binary(backend.compiler, kernel) is None
    assert build(backend.compiler, kernel).image.startswith(b"\x7fELF")
    assert stored_binary(backend.compiler, kernel)
