import dataclasses
import subprocess
import sys

import msgspec
import numpy as np
import pytest

import autotune
from autotune.backends import open_backend
from autotune.contract import CompileError
from autotune.dispatch import memo
from autotune.store import FailedCheck, shipped_store, user_store


@pytest.fixture
def device():
    return open_backend("cpu").device


def explain(toy, *shape, offset=0):
    x = np.ones(offset + np.prod(shape), np.float32)[offset:].reshape(shape)
    return autotune.explain(toy.reverse, x)


def summary(choice):
    return choice.origin, choice.config.params["threads"], choice.time_us


def test_user_then_shipped_then_nearest_then_default(toy, device):
    assert summary(explain(toy, 100)) == ("default", 32, None)
    toy.store(device, toy.entry(device, (96,), threads=64))
    assert summary(explain(toy, 100)) == ("nearest", 64, None)
    toy.store(device, toy.entry(device, (100,), threads=128), where=shipped_store())
    assert summary(explain(toy, 100)) == ("shipped", 128, 1.5)
    toy.store(device, toy.entry(device, (100,), threads=32))
    assert summary(explain(toy, 100)) == ("user", 32, 1.5)
    assert "Tuned here as tuned_100: 1.50 ± 0.25 µs" in str(explain(toy, 100))


def test_the_nearest_entry_that_accepts_the_call_is_borrowed(toy, device):
    toy.store(
        device,
        toy.entry(device, (1000,), threads=128, vector=4, exact=True),
        toy.entry(device, (1002,), "float16", threads=32),
        toy.entry(device, (100,), threads=64),
        toy.entry(device, (10,), threads=32),
    )
    assert explain(toy, 900).config.params == {"threads": 128, "vector": 4, "exact": True}
    assert "Borrowed from tuned_100," in explain(toy, 1002).reason
    assert "Borrowed from tuned_10," in explain(toy, 20).reason


def test_an_op_can_decline_to_borrow_but_not_to_use_its_own_entry(toy, device):
    toy.store(device, toy.entry(device, (20,), threads=128), toy.entry(device, (500,), threads=32))
    assert summary(explain(toy, 20)) == ("user", 128, 1.5)
    assert "Borrowed from tuned_500," in explain(toy, 21).reason
    toy.store(device, toy.entry(device, (22,), threads=128))
    assert explain(toy, 21).origin == "default"


def test_shapes_are_near_by_volume(toy, device):
    toy.store(device, toy.entry(device, (64, 64)), toy.entry(device, (1, 150_000)))
    assert "tuned_64," in explain(toy, 1, 4000).reason
    assert "tuned_1," in explain(toy, 50, 50, 50).reason


def test_an_unaligned_call_gets_the_next_config(toy, device):
    toy.store(device, toy.entry(device, (8,), threads=64, vector=4))
    assert explain(toy, 8).origin == "user"
    choice = explain(toy, 8, offset=1)
    assert choice.origin == "default"
    assert "The user entry cannot serve this call: the address is not aligned" in choice.reason


def test_a_stale_entry_serves_without_its_time(toy, device):
    entry = toy.entry(device, (8,), threads=64)
    toy.store(device, msgspec.structs.replace(entry, source="older"))
    assert summary(explain(toy, 8)) == ("user", 64, None)
    assert "stale" in explain(toy, 8).reason


@pytest.mark.parametrize("change", [{"threads": 96}, {"algorithm": "gone"}, {"tile": 2}])
def test_a_config_outside_the_space_is_passed_over(toy, device, change):
    entry = toy.entry(device, (8,))
    toy.store(device, msgspec.structs.replace(entry, config=entry.config | change))
    assert explain(toy, 8).origin == explain(toy, 9).origin == "default"


@pytest.mark.parametrize("text", ["{", '{"format": 99}'])
def test_a_cache_that_cannot_be_read_costs_one_warning(toy, device, text):
    user_store().path(device).write_text(text)
    with pytest.warns(UserWarning, match="carrying on without it") as caught:
        assert explain(toy, 8).origin == explain(toy, 9).origin == "default"
    assert len(caught) == 1


def test_explain_launches_nothing(toy):
    out = np.zeros(2, np.float32)
    assert autotune.explain(toy.reverse, np.ones(2, np.float32), out=out).op == "reverse"
    assert not out.any()
    with pytest.raises(ValueError, match="len calls no autotune op"):
        autotune.explain(len, out)


def test_an_option_that_changes_in_place_is_described_again(toy):
    option = pytest.importorskip("torch").tensor(2)
    for _ in range(2):
        toy.reverse(np.ones(4, np.float32), option=option.add_(1))
    assert len(toy.described) == 2


def test_a_call_is_described_once_for_each_option(toy):
    options = [2, 2.0, True, 1, (2, 2), (2.0, 2), [3, 3], np.dtype("f4"), (np.dtype("f4"), [1])]
    for option in options * 2:
        toy.reverse(np.ones(4, np.float32), option=option)
    assert list(map(repr, toy.described)) == list(map(repr, options))


def test_the_memo_is_bounded(toy, monkeypatch):
    monkeypatch.setattr(memo, "LIMIT", 3)
    for option in (1, 2, 3, 1, 4, 4, 1):
        toy.reverse(np.ones(4, np.float32), option=option)
    assert toy.described == [1, 2, 3, 4, 1]


def test_a_call_imports_nothing_heavy():
    program = (
        "import sys, numpy; from autotune.plugins import pool, random\n"
        "pool.max_pool1d(numpy.ones((1, 4, 1), 'f4'), 2)\n"
        "print(*{'optuna', 'sklearn', 'torch', 'cupy', 'rich', 'tomlkit'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def fitting_only(toy, **changes):
    """A function whose kernel compiles only if a block is no larger than the array."""
    source = autotune.Source.inline("static_assert(FITS); __global__ void k(float* y) { *y = 1; }")

    def plan(problem, device, threads, vector, exact):
        kernel = source.kernel("k", FITS=threads <= problem.shape[0])
        return autotune.Plan([autotune.Launch(kernel, 1, 1, ("y",))])

    algorithm = autotune.Algorithm(plan, toy.op.algorithms["only"].space)
    op = dataclasses.replace(toy.op, algorithms={"only": algorithm}, **changes)
    return autotune.dispatcher(op, "x")(lambda x: op.problem(x.shape))


def test_a_default_that_does_not_compile_gives_way_to_the_next(toy):
    defaults = [autotune.Config("only", threads=threads) for threads in (128, 64, 32)]
    call = fitting_only(toy, default=lambda problem, device: defaults)
    x = np.ones(100, np.float32)
    assert call(x, scale=1)[0] == 1
    choice = autotune.explain(call, x, scale=1)
    assert summary(choice) == ("default", 64, None)
    assert "threads=128" in choice.reason
    with pytest.raises(CompileError, match="static assertion"):
        call(x[:10], scale=1)


def test_a_borrowed_config_that_cannot_be_built_gives_way(toy, device):
    call = fitting_only(toy)
    toy.store(device, toy.entry(device, (130,), threads=128), toy.entry(device, (64,), threads=64))
    x = np.ones(120, np.float32)
    choice = autotune.explain(call, x, scale=1)
    assert summary(choice) == ("nearest", 64, None)
    assert "tuned_130 cannot be built" in choice.reason
    assert call(x, scale=1)[0] == 1


def test_a_sibling_card_s_entry_is_borrowed_and_the_card_is_named(toy, device):
    def card(name, **changes):
        return dataclasses.replace(device, name=name, **changes)

    toy.store(card("Stranger", architecture="sm_90"), toy.entry(device, (100,), threads=128))
    assert explain(toy, 100).origin == "default"
    far = card(device.name, multiprocessors=1000)
    toy.store(far, toy.entry(device, (100,), threads=128), where=shipped_store())
    assert summary(explain(toy, 100)) == ("sibling", 128, None)
    assert f"on {device.name} (1000 multiprocessors)" in explain(toy, 100).reason

    toy.store(card("Twin"), toy.entry(device, (100,), threads=64))
    assert summary(explain(toy, 100)) == ("sibling", 64, None)
    assert summary(explain(toy, 104)) == ("nearest", 64, None)
    assert "tuned_100 on Twin" in explain(toy, 104).reason
    toy.store(device, toy.entry(device, (100,), threads=32))
    assert summary(explain(toy, 100)) == ("user", 32, 1.5)
    assert summary(explain(toy, 104)) == ("nearest", 32, None)


def test_a_sibling_s_entry_that_failed_its_check_is_not_borrowed(toy, device):
    entry = toy.entry(device, (100,), threads=64)
    failed = msgspec.structs.replace(entry, failed=FailedCheck("wrong", entry.source))
    toy.store(dataclasses.replace(device, name="Twin"), failed)
    assert explain(toy, 100).origin == explain(toy, 104).origin == "default"


def test_a_sibling_does_not_lend_what_failed_its_check_on_this_card(toy, device):
    entry = toy.entry(device, (100,), threads=64)
    toy.store(dataclasses.replace(device, name="Twin"), entry)
    toy.store(device, msgspec.structs.replace(entry, failed=FailedCheck("wrong", entry.source)))
    assert explain(toy, 104).origin == "default"
