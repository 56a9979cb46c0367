"""Each mistake gets one sentence, before anything is compiled."""

import numpy as np
import pytest

X = np.ones(8, np.float32)
ARGS = (2.0, X, X, X.copy(), 8)


@pytest.fixture(autouse=True)
def no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "false")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block": lambda THREDS: THREDS}, "in block, .*THREDS.*THREADS"),
        ({"where": [lambda m: m]}, r"in where\[0\]"),
        ({"where": ["ITEMS > 1"]}, "must be a function"),
        ({"space": {}}, "the space is empty"),
        ({"space": {"THREADS": [], "ITEMS": [1]}}, "values of THREADS"),
        ({"space": {"THREADS": range(10**12), "ITEMS": [1]}}, "limit of 1,000,000"),
        ({"space": {"THREADS": ["1\n#error"], "ITEMS": [1]}}, "must be a C\\+\\+ name"),
        ({"space": {"a b": [1]}}, "a tunable is a macro"),
        ({"space": {"device": [1]}}, "cannot name a tunable"),
        ({"space": {"n": ["float"]}}, "n is an argument, so its values must be numbers"),
        ({"strided": ("w",)}, "argument 'w'"),
        ({"key": ("w",)}, "argument 'w'"),
        ({"outputs": ("w",)}, "argument 'w'"),
        ({"outputs": ()}, "outputs= or updates="),
        ({"updates": ("z",)}, "in outputs and in updates"),
        ({"constants": ("time",)}, "cannot name a constant"),
        ({"source": "missing.cu"}, "there is no file missing.cu"),
    ],
)
def test_a_declaration_s_mistakes(make, changes, message):
    with pytest.raises(ValueError, match=message):
        make(**changes)


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        (ARGS[:4], {}, r"takes 5 arguments \(a, x, y, z, n\), not 4"),
        ((2.0, [1.0], X, X, 8), {}, "x must be a number, a tuple, None, or"),
        ((2.0, X.astype(str), X, X, 8), {}, "x has the dtype"),
        ((2.0, X, X, 0.0, 8), {}, "z must be an array"),
        ((2.0, X[::2], X, X.copy(), 4), {}, "x is not C-contiguous"),
        ((2.0, X, X, np.frombuffer(bytes(32), "f4"), 8), {}, "z is read-only"),
        (ARGS, {"expected": {"z": X[:4]}}, r"shape \(4,\), but z has \(8,\)"),
        (ARGS, {"expected": {"y": X}}, "output 'y'"),
        (ARGS, {"expected": {}}, "expected lacks z"),
        (ARGS, {"expected": {"z": None}}, "nothing would be checked"),
        (ARGS, {"expected": X}, "expected must be a dict"),
        (ARGS, {"expected": {"z": X}, "baseline": {}}, "not both"),
        (ARGS, {"baseline": {"ITEMS": 9}}, "ITEMS=9, which is not in the space"),
        (ARGS, {"verify": lambda x: True}, "verify must take one of z"),
        (ARGS, {"tolerance": 1e-3}, "must be an autotune.Tolerance"),
        (ARGS, {"trails": 3}, "no keyword or constant 'trails'"),
        (ARGS, {"trials": 0}, "trials"),
    ],
)
def test_a_tune_s_mistakes(make, args, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make().tune(*args, **keywords)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"where": [lambda ITEMS, n: n < ITEMS]}, r"where\[0\].* is false for every config"),
        ({"block": 2048}, "a block of"),
        ({"grid": lambda n: n / 3}, "grid must give whole numbers"),
    ],
)
def test_a_space_with_no_config_for_the_call(make, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**changes).tune(*ARGS)
