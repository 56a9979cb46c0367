import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune import AutotuneError, Tolerance

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
N = 1000


@pytest.fixture
def data(arrays):
    x, y = np.random.default_rng(0).random((2, N), np.float32)
    return arrays.put(x), arrays.put(y), arrays.put(np.full(N, 7, np.float32))


def outcomes(result):
    return {trial["ITEMS"]: trial["outcome"] for trial in result.trials}


def test_the_winner_is_right_and_stored_and_the_arrays_are_unchanged(make, data, arrays, cli):
    x, y, z = data
    result = make().tune(2.0, x, y, z, N, expected={"z": 2 * x + y})
    assert outcomes(result) == {1: "passed", 2: "passed", 3: "wrong"}
    assert [trial["time_us"] is None for trial in result.trials].count(True) == 1
    assert result.exhausted
    assert (arrays.get(z) == 7).all()

    later = make()
    choice = autotune.explain(later, 5.0, x, y, z, N)
    assert (choice.config, choice.origin, choice.time_us) == (result.config, "user", result.time_us)
    assert autotune.explain(later, 5, x, y, z, N).config == result.config
    later(5, x, y, z, N)
    np.testing.assert_allclose(arrays.get(z), arrays.get(5 * x + y), rtol=1e-6)
    again = later.tune(2.0, x, y, z, N, expected={"z": 2 * x + y})
    assert (again.config, outcomes(again), again.exhausted) == (result.config, outcomes(result), 1)
    for command in (["cache", "show"], ["report", "-o", "report.html"]):
        done = cli(*command)
        assert done.returncode == 0, done.stderr


def test_a_stored_winner_must_pass_the_new_check(make, data):
    x, y, z = data
    result = make().tune(2.0, x, y, z, N)
    assert outcomes(result)[3] == "wrong"
    assert "first config as the baseline, saxpy ITEMS=1" in str(result)
    assert make().tune(2.0, x, y, z, N, baseline={"ITEMS": 3}).config.params["ITEMS"] == 3


def test_a_function_or_a_tolerance_can_judge(make, data, arrays):
    x, y, z = data

    def verify(a, x, y, z):
        return isinstance(z, type(x)) and arrays.module.allclose(z, a * x + y + 1)

    assert outcomes(make().tune(2.0, x, y, z, N, verify=verify))[1] == "wrong"
    loose = Tolerance(absolute=1.5)
    result = make().tune(2.0, x, y, z, N, expected={"z": 2 * x + y}, tolerance=loose)
    assert set(outcomes(result).values()) == {"passed"}
    with pytest.raises(AutotuneError, match=r"no candidate passed.*z\[0\]"):
        make().tune(2.0, x, y, z, N, expected={"z": x - 9})


def test_a_search_resumes(make, data):
    first = make().tune(2.0, *data, N, trials=1)
    assert (len(first.trials), first.exhausted) == (1, False)
    second = make().tune(2.0, *data, N, time=600)
    assert (second.trials[0], len(second.trials)) == (first.trials[0], 3)


def test_the_next_tune_sees_an_edit(make, source, tmp_path, data, arrays):
    x, y, z = data
    (tmp_path / "saxpy.cu").write_text(source)
    saxpy = make(str(tmp_path / "saxpy.cu"), space={"THREADS": [64], "ITEMS": [1]})
    saxpy.tune(2.0, x, y, z, N, expected={"z": 2 * x + y})
    (tmp_path / "saxpy.cu").write_text(source.replace("+ y[i]", "- y[i]"))
    saxpy.tune(2.0, x, y, z, N, expected={"z": 2 * x - y})
    saxpy(1.0, x, y, z, N)
    np.testing.assert_allclose(arrays.get(z), arrays.get(x - y), atol=1e-6)


def test_a_crash_costs_one_candidate(make, source, data):
    crashing = source.replace("int i =", "if (ITEMS == 2) z -= 1ll << 40; int i =")
    assert outcomes(make(crashing).tune(2.0, *data, N))[2] == "crashed"


def test_a_result_is_saved_by_its_suffix(make, tmp_path, cli):
    x = np.ones(N, np.float32)
    result = make().tune(2.0, x, x, x.copy(), N)
    for name in ("r.csv", "r.json", "r.h"):
        result.save(tmp_path / name)
    assert json.loads(cli("replay", "r.csv", "--json").stdout)["score"] == 1
    items = result.config.params["ITEMS"]
    assert (tmp_path / "r.h").read_text() == f"#define ITEMS {items}\n#define THREADS 64\n"
    saved = {
        r["configuration"]["ITEMS"]: r
        for r in json.loads((tmp_path / "r.json").read_text())["results"]
    }
    assert (saved[3]["invalidity"], saved[3]["correctness"]) == ("correctness", 0)
    time_us = next(trial["time_us"] for trial in result.trials if trial["ITEMS"] == 1)
    assert saved[1]["measurements"][0] == {"name": "time", "value": time_us / 1000, "unit": "ms"}
    with pytest.raises(ValueError, match=r"must end in \.csv"):
        result.save(tmp_path / "r.txt")


SCRIPT = """
import numpy as np, autotune
double = autotune.TunableKernel(
    "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", "twice",
    args=("x",), updates=("x",), space={"UNUSED": [1, 2]}, grid=1, block=lambda x: len(x),
)
result = double.tune(np.ones(8, np.float32), expected={"x": [2] * 8})
"""


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT + "print(result)")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("2 passed")) == (0, "", 1)


def test_a_notebook_shows_progress_and_a_table(tmp_path):
    manager = pytest.importorskip("jupyter_client").KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=tmp_path)
    messages, client = [], manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute_interactive(SCRIPT + "result", output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    contents = {message["msg_type"]: message["content"] for message in messages}
    assert "<th>UNUSED</th>" in contents["execute_result"]["data"]["text/html"]
    assert any("configs" in message["content"].get("text", "") for message in messages)


@pytest.mark.parametrize(
    ("name", "sizes"), [("stencil", (37, 50)), ("matmul", (33, 20, 12)), ("histogram", (5003,))]
)
def test_the_examples_tune(backend, name, sizes):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    args, keywords = example["problem"](*sizes)
    result = example[name].tune(*args, **keywords, trials=3, device=backend.name)
    assert [trial["outcome"] for trial in result.trials] == ["passed"] * 3
    assert not result.exhausted
