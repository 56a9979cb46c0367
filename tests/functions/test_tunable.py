import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune import AutotuneError
from autotune.dispatch import forget_choices
from autotune.functions.views import expect_checkable


def outcomes(result):
    return {trial["WAY"]: trial["outcome"] for trial in result.trials}


@pytest.fixture
def x(arrays):
    return arrays.put(np.random.default_rng(0).random((8, 16), np.float32))


def test_each_kind_of_fault_costs_one_candidate_and_the_winner_is_kept(x, arrays):
    ways = ["right", "off", "lazy", "meddling", "overrunning", "raising", "dying"]

    def declare():
        @autotune.tunable(space={"WAY": ways}, outputs=("y",), key=("x",))
        def scale(x, y, by, *, WAY):
            assert WAY != "raising", "no such way"
            if WAY == "dying":
                sys.modules["os"].abort()
            if WAY == "overrunning":
                arrays.module.lib.stride_tricks.as_strided(y, (y.size + 1,), (4,))[...] = 0
            rows = slice(1 if WAY == "lazy" else 0, None)
            y[rows] = x[rows] * by + (WAY == "off")
            x += WAY == "meddling"

        return scale

    y = x * 0
    result = declare().tune(x, y, 2, expected={"y": 2 * x}, trials=len(ways))
    reasons = {trial["WAY"]: trial["reason"] for trial in result.trials}
    assert [way for way, outcome in outcomes(result).items() if outcome == "passed"] == ["right"]
    assert "never written" in reasons["lazy"]
    assert "modified the input x" in reasons["meddling"]
    assert "past the end of y" in reasons["overrunning"]
    assert "no such way" in reasons["raising"]
    assert not y.any()

    later = declare()
    assert autotune.explain(later, x, y, 3).time_us == result.time_us
    later(x, y, by=3)
    np.testing.assert_allclose(arrays.get(y), arrays.get(3 * x))


def test_a_returned_array_is_checked_in_tuning_and_at_other_sizes(x, arrays):
    @autotune.tunable(space={"WAY": [1, 2, 3]})
    def sums(x, *, WAY):
        if WAY == 1:  # It is so slow that it loses on a busy machine too.
            return [sum(x[:, at] for at in range(x.shape[1])) for _ in range(30)][-1]
        return x[:, :16].sum(axis=1) if WAY == 2 else x[:, 1:].sum(axis=1)

    x = x.T.copy().T
    result = sums.tune(x, expected=arrays.get(x).sum(axis=1, dtype=np.float64))
    assert (outcomes(result), result.config.params) == (
        {1: "passed", 2: "passed", 3: "wrong"},
        {"WAY": 2},
    )
    np.testing.assert_allclose(arrays.get(sums(x[:4])), arrays.get(x)[:4].sum(axis=1), rtol=1e-5)
    with pytest.raises(AutotuneError, match=r"WAY=2 disagrees.*result\[0\]"):
        sums(arrays.module.tile(x, 2))


def test_a_function_may_launch_tunable_kernels_and_update_in_place(x, arrays):
    step = autotune.TunableKernel(
        "__global__ void step(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += BY; }",
        "step",
        args="x",
        updates="x",
        space={"BY": [1, 2]},
        grid=4,
        block=32,
    )

    @autotune.tunable(space={"WAY": [1, 2], "STEPS": [1, 2]}, updates="x", where=[lambda x: x.ndim])
    def advance(x, *, WAY, STEPS):
        for _ in range(STEPS):
            step(x, config={"BY": WAY})

    result = advance.tune(x, expected={"x": x + 2}, l2="warm")
    assert {(t["WAY"], t["STEPS"]) for t in result.trials if t["time_us"]} == {(1, 2), (2, 1)}


def test_pytorch_s_tensors_stay_tensors_even_if_the_function_waits_for_the_device(backend):
    torch = pytest.importorskip("torch")

    @autotune.tunable(space={"WAY": [1, 2]})
    def extremes(x, *, WAY):
        return (x.amax(0), x.amin(0)) if x.sum().item() and WAY == 1 else (x[0], x[1])

    x = torch.rand(9, 5, device=backend.name).bfloat16().T
    assert outcomes(extremes.tune(x, expected=(x.amax(0), x.amin(0)))) == {1: "passed", 2: "wrong"}


@pytest.mark.parametrize("stream", ["default", "own"])
def test_work_on_another_stream_is_timed_too(gpu, stream):
    cupy = pytest.importorskip("cupy")
    source = """extern "C" __global__ void fill(int* y, int rounds) {
      while (rounds--) atomicMax(y + threadIdx.x, 1);
    }"""
    fill = cupy.RawKernel(source, "fill")

    @autotune.tunable(space={"WAY": [100_000, 1]}, updates="y")
    def run(y, *, WAY):
        if stream == "own" and not cupy.cuda.get_current_stream().is_capturing():
            cupy.cuda.get_current_stream().synchronize()
        with (
            cupy.cuda.Stream.null
            if stream == "default"
            else cupy.cuda.Stream(non_blocking=True) as other
        ):
            fill((1,), (32,), (y, np.int32(WAY)))
            if stream == "own":
                other.synchronize()

    result = run.tune(y := cupy.zeros(32, "int32"), expected={"y": y + 1})
    assert result.config.params == {"WAY": 1}


def test_a_winner_is_exported_pinned_and_reported(cli, monkeypatch, tmp_path):
    @autotune.tunable(space={"WAY": [1, 2]})
    def shifted(x, *, WAY):
        return x + WAY

    x = np.ones(4)
    shifted.tune(x, expected=x + 2)
    for command in (
        ["cache", "export", "pin.json", "--binaries", "--device=cpu"],
        ["report", "-o", "report.html"],
    ):
        done = cli(*command)
        assert (done.returncode, "lack" in done.stderr) == (0, False), done.stderr
    assert "shifted" in (tmp_path / "report.html").read_text()
    monkeypatch.setenv("AUTOTUNE_PIN", str(tmp_path / "pin.json"))
    forget_choices()
    assert (autotune.explain(shifted, x).origin, shifted(x)[0]) == ("pinned", 3)


HELPERS = """
import functools
SCALE = 2

@functools.cache
def factor():
    return SCALE
"""
SCRIPT = """
import numpy as np, autotune, helpers
calls = []

@autotune.tunable(space={"WAY": [1, 2]})
def scaled(x, *, WAY):
    calls.append(WAY)
    return x * helpers.factor()

x = np.arange(1.0, 9.0)
print(autotune.explain(scaled, x).origin)
"""


def test_a_script_needs_no_main_guard_and_an_edit_to_what_it_calls_is_seen(tmp_path):
    def origin(helpers, more=""):
        (tmp_path / "helpers.py").write_text(helpers)
        (tmp_path / "script.py").write_text(SCRIPT + more)
        command = [sys.executable, "-B", tmp_path / "script.py"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert origin(HELPERS, "scaled(x); scaled.tune(x, expected=2 * x)") == "default"
    assert origin("# A comment is no edit.\n" + HELPERS) == "user"
    assert origin(HELPERS.replace("2", "3")) == "default"


@pytest.mark.parametrize("edit", ["def inner(x): return x + 2", "N = 2"])
def test_a_notebook_s_cell_may_define_a_callee_or_a_constant_again(edit):
    cells = {"autotune": autotune, "__name__": "__main__"}
    exec("N = 1\ndef inner(x): return x + N", cells)
    exec("@autotune.tunable(space={'WAY': [1]})\ndef outer(x, *, WAY): return inner(x)", cells)
    x = np.ones(4)
    cells["outer"].tune(x, expected=x + 1)
    assert autotune.explain(cells["outer"], x).origin == "user"
    exec(edit, cells)
    assert autotune.explain(cells["outer"], x).origin == "default"


def test_bad_input_gets_one_sentence():
    tunable = autotune.tunable(space={"WAY": [1]})
    with pytest.raises(ValueError, match="does not take the tunable WAY"):
        tunable(lambda x: x)
    with pytest.raises(ValueError, match=r"unlike \*arrays"):
        tunable(lambda *arrays, WAY: None)
    with pytest.raises(TypeError, match="WAY is a tunable"):
        tunable(lambda x, *, WAY: x)(np.ones(1), WAY=1)
    steps = (step for step in range(3))
    with pytest.raises(ValueError, match=r"cannot be sent to a worker process.*generator"):
        tunable(lambda x, *, WAY: x * next(steps)).tune(np.ones(1))
    with pytest.raises(ValueError, match="returns no array, so name"):
        tunable(lambda x, *, WAY: None).tune(np.ones(1))


def test_an_argument_is_never_taken_for_an_option_of_tune():
    @autotune.tunable(space={"WAY": [1]})
    def shifted(x, seed=0, *, WAY):
        return x + seed

    with pytest.raises(ValueError, match="seed is an option of tune too"):
        shifted.tune(np.ones(4), seed=5)


def test_a_method_and_a_call_without_arrays_are_refused():
    with pytest.raises(TypeError, match="some argument must be an array"):
        autotune.tunable(space={"WAY": [1]})(lambda n, *, WAY: np.ones(n)).tune(4)
    with pytest.raises(ValueError, match="is a method"):
        autotune.tunable(space={"WAY": [1]})(lambda self, x, *, WAY: x)


def test_a_result_that_cannot_be_checked_is_refused():
    @autotune.tunable(space={"WAY": [1, 2]})
    def with_total(x, *, WAY):
        return x + 1, x[:WAY].sum()

    with pytest.raises(ValueError, match=r"result\[1\] is of type float64, which cannot be"):
        with_total.tune(np.ones(4))
    for result in (1.5, {"y": np.ones(4)}, [None, SimpleNamespace(y=np.ones(4))]):
        with pytest.raises(ValueError, match="cannot be checked"):
            expect_checkable("result", result)
