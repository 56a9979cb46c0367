"""A config that was not tuned for a call is checked before it serves."""

import numpy as np
import pytest

import autotune
from autotune import AutotuneError, Config, Tolerance, TunableKernel
from autotune.backends import open_backend
from autotune.dispatch import forget_choices, memo
from autotune.dispatch.arrays import NumpyAdapter
from autotune.kernels.arguments import Arguments
from autotune.store import Entry, FailedCheck, fingerprint, problem_fields, user_store
from autotune.store.records import Comparison

# Whole tiles suit only sizes that they divide. Each config leaves its mark in `tile`.
SOURCE = """
__global__ void k(const float* x, float* y, int* tile, int step) {
  const int i = blockIdx.x * TILE + threadIdx.x;
  y[i] = 2 * x[i] + step + DRIFT * TILE;
  *tile = TILE;
}"""
UNMARKED = Comparison(unchecked=("tile",))
DECLARATION = {
    "args": "x y tile step",
    "outputs": "y tile",
    "space": {"TILE": [1, 2, 8]},
    "block": lambda TILE: TILE,
    "grid": lambda x, TILE: x.size // TILE,
    "options": ["-DDRIFT=0"],
}


def make(**changes):
    return TunableKernel(SOURCE, "k", **DECLARATION | changes)


def operands(put, *shape, step=0):
    x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    return put(x), put(np.zeros_like(x)), put(np.zeros(1, "i4")), step


def store(kernel, args, tile, device, wrong=(), **fields):
    """As if the kernel had been tuned, which takes seconds."""
    declared, op = kernel._kernel, kernel._op
    problem = Arguments(declared.roles, declared.arguments(args, {})).problem

    def source(tile):
        return fingerprint(op.plan(problem, device, Config("k", TILE=tile)))

    entry = Entry(
        id=f"k_{problem.label}",
        op=op.name,
        problem=problem_fields(problem),
        config=Config("k", TILE=tile).as_dict(),
        time_us=1.0,
        spread_us=0.0,
        default_time_us=None,
        error=0.0,
        source=source(tile),
        versions={},
        wrong={source(each): str(Config("k", TILE=each)) for each in wrong},
        failed=FailedCheck("wrong", source(tile)) if tile in wrong else None,
        **{"comparison": UNMARKED} | fields,
    )
    with user_store().update(device) as results:
        results.put(entry)
    forget_choices()


@pytest.fixture(params=["native", "torch"])
def put(request, backend, arrays):
    if request.param == "native":
        return arrays.put
    torch = pytest.importorskip("torch")
    return lambda values: torch.tensor(values, device=backend.name)


@pytest.fixture
def cpu():
    return open_backend("cpu").device


def served(kernel, args):
    """The tile of the config that a call launches, whose result must be right."""
    kernel(*args)
    x, y, tile, step = args
    assert y.tolist() == (2 * x + step).tolist()
    return int(tile[0])


def test_a_borrowed_config_serves_only_where_it_is_right(put, backend):
    store(k := make(), operands(put, 16), 8, backend.device)
    assert served(k, operands(put, 24)) == 8
    args = operands(put, 20)
    for _ in range(2):
        with pytest.raises(AutotuneError, match=r"TILE=8 disagrees .* k TILE=1, .* y\[16\] is nan"):
            k(*args)
    assert not args[1].any()


def test_a_borrowed_config_may_not_write_past_the_end(put, backend):
    k = make(grid=lambda x, TILE: -(-x.size // TILE))
    store(k, operands(put, 16), 8, backend.device)
    with pytest.raises(AutotuneError, match="it writes outside y"):
        k(*operands(put, 20))


def test_a_strided_call_is_checked_with_its_strides(put, backend):
    store(k := make(strided="x y"), operands(put, 16), 8, backend.device)
    x, y, tile, _ = operands(put, 6, 4)
    assert served(k, (x.T, y.T, tile, 0)) == 8
    with pytest.raises(AutotuneError, match=r"y\[0, 4\] is nan"):
        k(x[:5].T, y[:5].T, tile, 0)


def test_the_check_is_made_once_and_only_on_data_that_can_tell(cpu, monkeypatch):
    store(k := make(), operands(np.array, 16), 8, cpu)
    args, copies = operands(np.array, 24), []
    monkeypatch.setattr(NumpyAdapter, "from_host", lambda _, x, like: copies.append(x) or x)
    counts = []
    for x in (args[0] * np.nan, args[0] * 0, args[0], args[0]):
        k(x, *args[1:])
        counts.append(len(copies))
    assert counts == [6, 12, 18, 18]


@pytest.mark.parametrize(
    "edit",
    [
        {"grid": lambda x, TILE: x.size // TILE - (TILE == 8)},
        {"options": lambda TILE: [f"-DDRIFT={int(TILE == 8)}"]},
    ],
)
def test_a_winner_is_checked_again_after_an_edit_to_a_function(cpu, edit):
    args, options = operands(np.array, 16), {"options": lambda TILE: ["-DDRIFT=0"]}
    store(make(**options), args, 8, cpu)
    with pytest.raises(AutotuneError, match=r"TILE=8 disagrees .* stale"):
        make(**options | edit)(*args)


def test_the_tune_s_own_terms_hold_at_other_sizes(cpu):
    k, (x, y, tile, _) = make(options=["-DDRIFT=0.01f"]), operands(np.array, 16)
    terms = {"tolerance": Tolerance(absolute=0.5), "expected": {"y": 2 * x, "tile": None}}
    k.tune(x, y, tile, 0, trials=1, **terms)
    (entry,) = user_store().read(cpu).entries
    assert entry.comparison == Comparison({"absolute": 0.5}, ("tile",))
    store(k, (x, y, tile, 0), 8, cpu, comparison=entry.comparison)
    k(*(args := operands(np.array, 24)))
    assert args[2] == 8
    store(k, (x, y, tile, 0), 8, cpu, comparison=Comparison(is_verified_only=True))
    k(*args)
    assert args[2] == 1


def test_a_config_that_was_wrong_is_no_judge_and_no_default(cpu):
    k = make(where=lambda x, TILE: x.size % TILE == 0)
    store(k, operands(np.array, 16), 8, cpu, wrong=[1])
    assert "compared with k TILE=2" in autotune.explain(k, *operands(np.array, 24)).reason
    assert served(k, operands(np.array, 20)) == 2
    with pytest.raises(AutotuneError, match="TILE=1 is wrong at other sizes"):
        k(*operands(np.array, 21))


def test_no_config_serves_after_a_tune_that_found_none_right():
    k, args = make(space={"TILE": [1]}), operands(np.array, 16)
    with pytest.raises(AutotuneError):
        k.tune(*args, expected={"y": args[0] + 1, "tile": None})
    for size in (16, 24):
        with pytest.raises(AutotuneError, match="found no right config"):
            k(*operands(np.array, size))
    k.tune(*args, expected={"y": 2 * args[0], "tile": None})
    assert served(k, args) == 1


def test_during_a_capture_the_first_config_serves_but_not_under_a_pin(cpu, monkeypatch):
    store(k := make(), operands(np.array, 16), 8, cpu)
    with monkeypatch.context() as capture:
        capture.setattr(NumpyAdapter, "is_capturing", lambda *_: True)
        assert served(k, operands(np.array, 24)) == 1
        capture.setenv("AUTOTUNE_PIN", str(user_store().path(cpu)))
        with pytest.raises(AutotuneError, match="call it once before the capture"):
            k(*operands(np.array, 32))
    assert served(k, operands(np.array, 24)) == 8


def test_a_real_capture_takes_the_first_config_until_the_borrowed_one_is_checked(gpu):
    torch = pytest.importorskip("torch")
    args = operands(lambda x: torch.tensor(x, device="cuda"), 24)
    store(k := make(), (args[0][:16], args[1][:16], *args[2:]), 8, gpu.device)
    for tile in (1, 8):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            k(*args)
        graph.replay()
        assert args[2].item() == tile
        assert served(k, args) == 8


def test_the_nearest_problem_has_the_nearest_shape(cpu):
    k = make()
    store(k, operands(np.array, 128, 8), 8, cpu)
    store(k, operands(np.array, 8, 120), 2, cpu)
    assert served(k, operands(np.array, 120, 8)) == 8


def test_an_integer_outside_the_key_is_a_run_time_value(put, backend):
    store(k := make(key="x"), operands(put, 16), 8, backend.device)
    assert [served(k, operands(put, 16, step=step)) for step in range(5)] == [8] * 5
    assert len(memo.calls) == 1
    assert autotune.explain(k, *operands(put, 16, step=9)).origin == "user"


def test_the_key_chooses_among_tuned_problems(cpu):
    k = make(key="step")
    store(k, operands(np.array, 800, step=1), 8, cpu)
    store(k, operands(np.array, 16, step=2), 2, cpu)
    assert served(k, operands(np.array, 16, step=1)) == 8


def test_record_says_that_it_leaves_a_kernel_out(tmp_path):
    with autotune.record(tmp_path / "calls.toml"), pytest.warns(match="k are not recorded"):
        served(make(), operands(np.array, 4))


def test_a_reversed_view_is_checked_where_it_lies(arrays, backend):
    source = SOURCE.replace("x[i]", "x[-i]")
    k = TunableKernel(source, "k", **DECLARATION | {"strided": "x"})
    store(k, operands(arrays.put, 16), 8, backend.device)
    x, *rest = operands(arrays.put, 24)
    assert served(k, (x[::-1], *rest)) == 8


def test_empty_arrays_need_no_launch(put, backend):
    store(k := make(), operands(put, 16), 8, backend.device)
    assert served(k, operands(put, 0)) == 0


def test_an_edited_header_is_not_compiled_under_the_old_codes_winner(cpu, tmp_path):
    (header := tmp_path / "drift.cuh").write_text("#define DRIFT 0")
    declaration = DECLARATION | {"options": [], "include_dirs": [tmp_path]}
    k = TunableKernel(f'#include "drift.cuh"{SOURCE}', "k", **declaration)
    store(k, args := operands(np.array, 16), 8, cpu)
    header.write_text("#define DRIFT (TILE == 8)")
    k(*args)
    assert (args[1] == 2 * args[0]).all()
