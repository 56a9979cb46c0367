"""A problem that cannot be tuned fails alone, and a run that is ended leaves nothing behind."""

import json
import re
import signal
import time

import pytest

from autotune.store import user_store
from autotune.studies.journal import load_studies
from tests.faulty import plugin
from tests.faulty.harness import (
    case,
    compile_ahead,
    descendants,
    eventually,
    python,
    skip_peaks,
    stored,
    survivors,
    tune,
    write_catalogue,
)

STUCK_EVALUATOR = """
import sys
from autotune.backends import open_backend
from autotune.measure.evaluator import Evaluator
from tests.faulty.harness import attempt, load

with Evaluator(open_backend(sys.argv[1]), timeout=60) as evaluator:
    load(evaluator)
    print(attempt(evaluator, "sound").outcome, flush=True)
    attempt(evaluator, sys.argv[2])
"""


def run_args(backend, catalogue):
    skip_peaks(backend)
    return "run", "--plugin", plugin.FILE, "--catalog", catalogue, "--device", backend.name


def test_a_plugin_s_mistake_fails_only_its_problem(backend):
    mistakes = {
        case(id="a", reference="raises"): "reference.*KeyError: 'tile'",
        case(id="b", reference="exits"): "SystemExit: 3",
        case(id="c", reference="misshapen"): r"shape \(999,\), not \(1000,\)",
        case(id="d", tensors="raises"): r"plugin\.py:\d+: KeyError: 'tile'",
        case("raises", id="e"): "KeyError: 'tile'",
        case("exits", id="f"): "SystemExit: 3",
    }
    *failed, _ = tune(backend, *mistakes, case(id="fine"))
    for tuned, reason in zip(failed, mistakes.values(), strict=True):
        assert re.search(reason, tuned.failure), tuned.failure
    assert list(stored(backend)) == ["fine"]


def test_a_plan_that_never_returns_is_interrupted(backend):
    compile_ahead(backend)
    stuck, _ = tune(backend, case("hangs", id="stuck"), case(id="fine"), timeout=2)
    assert re.search(r"plugin\.py:\d+: .*still running after 2 s", stuck.failure), stuck.failure
    assert list(stored(backend)) == ["fine"]


def test_a_reference_that_never_returns_is_given_up(backend, monkeypatch):
    compile_ahead(backend)
    monkeypatch.setattr("autotune.runtime.plugin_errors._REFERENCE_TIMEOUTS", 0.01)
    stuck, _ = tune(backend, case(id="stuck", reference="hangs"), case(id="fine"))
    assert re.search("the reference failed: .*still running after 0.6 s", stuck.failure)
    assert list(stored(backend)) == ["fine"]


def test_bench_fails_a_wrong_or_crashing_config_and_times_the_rest(backend, cli, tmp_path):
    problems = {name: {"candidates": [name]} for name in ("skips", "illegal_address", "sound")}
    _, *options = run_args(backend, write_catalogue(tmp_path / "c.toml", **problems))
    done = cli("bench", *options, "--json")
    wrong, crashed, sound = json.loads(done.stdout)["results"]
    assert done.returncode == 1
    assert "never written" in wrong["failure"]
    assert crashed["failure"].startswith("crashed")
    assert sound["time_us"] > 0


def test_a_problem_too_large_leaves_the_cache_as_it_was(backend):
    tune(backend, case(id="small"))
    before = user_store().path(backend.device).read_bytes()
    for huge in tune(backend, case(batch=2**44), case("no such candidate", batch=2**44)):
        assert re.search(r"too large .* needs [\d,.]+ GB, and [\d,.]+ GB are free", huge.failure)
    assert user_store().path(backend.device).read_bytes() == before


def test_when_all_are_wrong_no_winner_is_stored_and_the_status_is_1(backend, cli, tmp_path):
    wrong = {"candidates": ["skips", "overruns"]}
    done = cli(*run_args(backend, write_catalogue(tmp_path / "c.toml", doomed=wrong)), "--json")
    assert done.returncode == 1, done.stderr
    assert "doomed: no candidate passed" in done.stderr
    assert "Traceback" not in done.stderr
    assert [row["config"] for row in json.loads(done.stdout)["results"]] == [None]
    assert stored(backend)["doomed"].failed


@pytest.mark.parametrize(
    "stuck",
    [{"candidates": ["endless"]}, {"candidates": ["endless_compile"]}, {"reference": "hangs"}],
    ids=["kernel", "compiler", "reference"],
)
def test_ctrl_c_keeps_what_is_finished(backend, tmp_path, stuck):
    catalogue = write_catalogue(tmp_path / "c.toml", first={}, second=stuck)
    with python("-m", "autotune", *run_args(backend, catalogue)) as run:
        assert eventually(lambda: stored(backend) or run.poll() is not None)
        time.sleep(0.5)
        workers = descendants(run.pid)
        run.send_signal(signal.SIGINT)
        _, said = run.communicate(timeout=20)
    assert run.returncode == 130, said
    assert "Traceback" not in said
    assert list(stored(backend)) == ["first"]
    assert workers
    assert not survivors(workers)


@pytest.mark.parametrize("fault", ["endless", "endless_compile"])
def test_no_worker_or_compiler_outlives_a_killed_parent(backend, fault):
    with python("-c", STUCK_EVALUATOR, backend.name, fault) as parent:
        assert parent.stdout.readline() == "passed\n", parent.stderr.read()
        time.sleep(1.5)
        workers = descendants(parent.pid)
        parent.send_signal(signal.SIGKILL)
    assert parent.returncode == -signal.SIGKILL
    assert workers
    assert not survivors(workers)


@pytest.mark.parametrize(
    "stuck",
    [{"candidates": ["endless"]}, {"candidates": ["endless_compile"]}, {"reference": "hangs"}],
    ids=["kernel", "compiler", "reference"],
)
def test_the_run_s_time_cuts_short_a_step_and_gives_no_verdict(backend, monkeypatch, stuck):
    compile_ahead(backend)
    monkeypatch.setattr("autotune.tuning.settings.GRACE_SECONDS", 2.0)
    stuck = case(*stuck.get("candidates", ()), reference=stuck.get("reference", "sound"))
    assert tune(backend, stuck, time=0.5, timeout=600) == []
    assert [study.trials for study in load_studies(user_store())] == [[]]


def test_ctrl_c_during_the_imports_prints_no_traceback(tmp_path):
    (tmp_path / "typer.py").write_text("import os, time; os.kill(os.getpid(), 2); time.sleep(9)")
    start = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import autotune.__main__ as m"
    with python("-c", f"{start}; m.main()") as command:
        assert (*command.communicate(), command.returncode) == ("", "", 130)
