"""With AUTOTUNE_PIN, a choice depends on that file and on the installed version alone."""

import dataclasses
import itertools

import numpy as np
import pytest

import autotune
from autotune.backends import open_backend
from autotune.dispatch import choose, forget_choices
from autotune.store import Results, shipped_store, write_results
from tests.tuning.fake_evaluator import GPU

CPU = open_backend("cpu").device


@pytest.fixture
def pin(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_PIN", str(file := tmp_path / "pin.json"))
    return file


def chosen(toy, size):
    choice = autotune.explain(toy.reverse, np.ones(size, np.float32))
    return choice.origin, choice.config.params["threads"]


def test_the_pin_takes_the_place_of_the_user_s_cache(toy, pin):
    write_results(pin, Results(device=CPU, entries=[toy.entry(CPU, (100,), threads=64)]))
    for card in (CPU, dataclasses.replace(CPU, name="Twin")):
        toy.store(card, *(toy.entry(CPU, (size,), threads=128) for size in (100, 104, 900)))
    toy.store(CPU, toy.entry(CPU, (900,), threads=32), where=shipped_store())
    expected = {100: ("pinned", 64), 104: ("nearest", 64), 900: ("shipped", 32)}
    for order in itertools.permutations(expected):
        forget_choices()
        assert {size: chosen(toy, size) for size in order} == expected

    pin.unlink()
    forget_choices()
    assert chosen(toy, 100) == ("pinned", 64)


def test_another_card_borrows_from_the_pin_or_is_warned(toy, pin):
    write_results(pin, Results(device=GPU, entries=[toy.entry(GPU, (100,), threads=64)]))
    problem = toy.op.problem((100,))
    assert choose(toy.op, problem, dataclasses.replace(GPU, name="Twin")).origin == "sibling"
    older = dataclasses.replace(GPU, name="Older", architecture="sm_80")
    with pytest.warns(UserWarning, match="has nothing for Older"):
        assert choose(toy.op, problem, older).origin == "default"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("", "damaged"), ('{"format": 9}', "newer")]
)
def test_a_missing_or_damaged_pin_fails_every_call(toy, pin, content, cause):
    if content is not None:
        pin.write_text(content)
    for _ in range(2):
        with pytest.raises(autotune.AutotuneError, match=f"AUTOTUNE_PIN.*pin.json.*{cause}"):
            toy.reverse(np.ones(4, np.float32))
