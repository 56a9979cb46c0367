import os
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import record, tune
from autotune.catalogue import read_catalogue
from autotune.dispatch import dispatched_ops
from autotune.dispatch.recording import named_layer
from autotune.plugins import pool, random

PROGRAM = """
import multiprocessing, os, sys, numpy
from autotune.plugins import pool

def call(length, times=1):
    for _ in range(times):
        pool.max_pool1d(numpy.ones((1, length, 1), "f4"), 2)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "workload.toml"


def counts(path):
    return {row["id"]: row["count"] for row in tomllib.loads(path.read_text())["problem"]}


def ones(*shape):
    return np.ones(shape, np.float32)


def start(path, program):
    command, env = [sys.executable, "-c", PROGRAM + program], {"AUTOTUNE_RECORD": str(path)}
    return subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True)


def test_calls_inside_the_block_are_counted(toy, path):
    toy.reverse(ones(4))
    with record(path):
        for x in (ones(4), ones(8)[::2], ones(2, 3), ones(0)):
            toy.reverse(x)
        toy.reverse(ones(4), ones(4))
        autotune.explain(toy.reverse, ones(5))
    toy.reverse(ones(4))
    assert counts(path) == {"reverse_4": 2, "reverse_2x3": 1, "reverse_4_2": 1}


def test_layers_are_named_once_in_the_order_of_their_calls(toy, path):
    for names in (["stem", 'a "b"', "stem"], ["head", "stem"]):
        with record(path):
            for name in names:
                with named_layer(name):
                    toy.reverse(ones(4))
            toy.reverse(ones(4))
    (row,) = tomllib.loads(path.read_text())["problem"]
    assert (row["layers"], row["count"]) == (["stem", 'a "b"', "head"], 7)


def test_the_file_reads_back_as_the_problems_called(path):
    calls = [
        lambda: pool.avg_pool2d(ones(1, 4, 4, 1), np.int64(2)),
        lambda: random.Generator(0, device="cpu").uniform(),
    ]
    with record(path):
        for call in calls:
            call()
    problems = [case.problem for case in read_catalogue(path, dispatched_ops)]
    assert problems == [autotune.explain(call).problem for call in calls]


def test_a_file_keeps_its_user_s_edits(toy, path):
    text = '# Ours.\n[[problem]]\nid = "stem"  # the first\nop = "reverse"\nshape = 4\n'
    other = '\n[[problem]]\nid = "x"\nop = "of_another_program"\ncount = 9\n'
    path.write_bytes((text + other).replace("\n", "\r\n").encode("utf-8-sig"))
    with record(path), record(path):
        toy.reverse(ones(4))
        toy.reverse(ones(5))
    assert counts(path) == {"stem": 2, "x": 9, "reverse_5": 1}
    assert path.read_text().startswith(text)


def test_keys_may_be_spelled_as_a_catalogue_allows(toy, path):
    path.write_text('[[Problem]]\nID = " Reverse_5"\nop = "reverse"\nshape = 4\n"count " = 3')
    with record(path):
        toy.reverse(ones(4))
        toy.reverse(ones(5))
    cases = read_catalogue(path, dispatched_ops)
    assert {case.id: case.count for case in cases} == {"Reverse_5": 4, "reverse_5_2": 1}


def test_blocks_on_one_file_may_end_in_any_order(toy, path):
    first, second = ExitStack(), ExitStack()  # as in two threads
    for block in (first, second):
        block.enter_context(record(path))
    for calls, block in ((2, first), (4, second)):
        toy.reverse(toy.reverse(ones(4)))
        block.close()
        assert counts(path) == {"reverse_4": calls}
    toy.reverse(ones(5))
    assert counts(path) == {"reverse_4": 4}


def test_counts_are_kept_when_the_block_raises(toy, path):
    with pytest.raises(TypeError), record(path):
        toy.reverse(toy.reverse(ones(4)).tolist() + toy.reverse(ones(4)).tolist())
    assert counts(path) == {"reverse_4": 2}


@pytest.mark.parametrize("content", [b"[project]\nname = 'x'\n", b"problem = 3", b"= =", b"\xff"])
def test_a_file_that_is_no_catalogue_is_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot record to .*workload\.toml"), record(path):
        pytest.fail("the block must not run")
    assert path.read_bytes() == content


def test_a_problem_that_toml_cannot_hold_is_left_out(toy, path):
    with pytest.warns(UserWarning, match="is not recorded"), record(path):
        toy.reverse(ones(4), mode=None)
    assert read_catalogue(path, dispatched_ops) == []


def test_processes_share_a_file(path):
    forking = """
call(4, 3)
child = multiprocessing.get_context("fork").Process(target=call, args=(4, 10))
child.start()
child.join()
"""
    programs = [forking, "call(4, 100); call(6, 2)", "call(8); os._exit(0)"]
    for process in [start(path, program) for program in programs]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert counts(path) == {"max_pool_1x2x1": 113, "max_pool_1x3x1": 2, "max_pool_1x4x1": 1}


def test_a_bad_path_does_not_stop_the_program(tmp_path):
    process = start(tmp_path, "call(4, 2)")
    assert "cannot record to" in process.communicate()[1]
    assert process.returncode == 0


def test_a_recorded_workload_tunes_and_takes_effect_at_once(toy, path, backend, arrays):
    x, generator = arrays.put(ones(100)), random.Generator(0, device=backend.name)
    calls = [lambda: toy.reverse(x), lambda: generator.bits(5000)]
    with record(path):
        for call in calls:
            call()
    assert [autotune.explain(call).origin for call in calls] == ["default"] * 2
    choices = tune(catalog=path, trials=1, device=backend.name)
    assert choices == [autotune.explain(call) for call in calls]
    assert [choice.origin for choice in choices] == ["user"] * 2


def test_tune_finishes_the_rest_before_it_reports_a_failure(toy, path, monkeypatch):
    wrong = replace(toy.op, name="wrong", reference=lambda problem, x, scale: x)
    monkeypatch.setitem(dispatched_ops, "wrong", wrong)
    rows = (f'[[problem]]\nid = "{op}"\nop = "{op}"\nshape = 9\n' for op in ("wrong", "reverse"))
    path.write_text("".join(rows))
    with pytest.raises(autotune.AutotuneError, match="wrong: no candidate passed"):
        tune(catalog=path, trials=1, device="cpu")
    assert autotune.explain(toy.reverse, ones(9)).origin == "user"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tune("poll"), "did you mean 'pool'"),
        (lambda: tune("workload.toml"), "pass a file as catalog="),
        (lambda: tune("pool", time="5m"), "time must be a number of seconds"),
        (lambda: tune("pool", trials=0), "trials must be from 1"),
        (lambda: tune("pool", problem="nothing*"), "there is no problem"),
        (lambda: tune(catalog="missing.toml"), "missing.toml: No such file"),
    ],
)
def test_bad_arguments_to_tune(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_recording_keeps_a_key_s_spelling_and_the_file_s_mode(toy, tmp_path):
    path = tmp_path / "workload.toml"
    with autotune.record(path):
        toy.reverse(np.ones(4, np.float32))
    path.write_text(path.read_text().replace("count", "Count"))
    path.chmod(0o600)
    with autotune.record(path):
        toy.reverse(np.ones(4, np.float32))
    [row] = tomllib.loads(path.read_text())["problem"]
    assert (row["Count"], "count" in row) == (2, False)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with record("~draft.toml"):
        pool.max_pool1d(np.ones((1, 8, 1), "f4"), 2)
    assert "max_pool" in (tmp_path / "~draft.toml").read_text()
