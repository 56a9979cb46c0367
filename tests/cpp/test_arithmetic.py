"""A function that is carried over gives Python's answer in C++, or none."""

import itertools
import math

import numpy as np

from autotune.contract.by_name import ByName
from autotune.cpp.text import namespace, runtime
from autotune.kernels.header.arithmetic import Integer, on_stand_ins, statements, whole_source

PLAIN = [
    lambda a, b: -(-a // b) + a % b - abs(a) * np.int64(3),
    lambda a, b: np.int64(2) * max(a, b, 3) - min(a, 1) + sum(divmod(a, b)),
    lambda a, b: math.ceil(a / b) + math.floor(a / 4.0) + int(np.ceil(a / 256)),
    lambda a, b: (1 << (a - 1).bit_length()) + (a >> 2) + (a & b | ~b ^ 5) + b**3,
    lambda a, b: a if 0 < a <= 1e3 and not b else (a == b) + (a != 7 or 5),
]
OTHERS = [
    lambda a, b: int(math.sqrt(a)),
    lambda a, b: {7: 1}.get(a, 2),
    lambda a, b: len(f"{a}"),
    lambda a, b: 1 if isinstance(a, int) else 2,
    lambda a, b: 1 if a / b else 2,
    lambda a, b: (a + 2**62) * (abs(b) + 4) // 2**40,
]
PAIRS = list(itertools.product([-1001, -7, 0, 1, 7, 1000, 2**40 + 1], [-3, 0, 7]))


def answer(function, a, b):
    try:
        return str(int(function(a, b)))
    except ZeroDivisionError:
        return "none"


def test_cpp_agrees_with_python(toolkit, tmp_path):
    lines = [runtime("integers.h"), "#include <cstdio>", f"using namespace {namespace()};"]
    lines.append("int main() {")
    for function in PLAIN + OTHERS:
        traced = on_stand_ins(ByName("grid", function, ["a", "b"])).positional
        body = statements(lambda: f"return {whole_source(traced(Integer('a'), Integer('b')))};")  # noqa: B023
        pairs = ", ".join(f"std::pair({a}ll, {b}ll)" for a, b in PAIRS)
        lines += [
            f"for (auto pair : {{{pairs}}}) try {{",
            "[[maybe_unused]] const Integer a = pair.first, b = pair.second;",
            "const auto found = [&]() -> std::optional<Integer> {",
            *body,
            '}(); puts(found ? std::to_string(*found).c_str() : "none");',
            '} catch (NoAnswer) { puts("none"); }',
        ]
    (source := tmp_path / "main.cpp").write_text("\n".join([*lines, "}"]))
    toolkit.compile(source, "-o", tmp_path / "main")
    found = [line["is"] for line in toolkit.run(tmp_path / "main")]
    expected = [answer(function, *pair) for function in PLAIN for pair in PAIRS]
    assert found == expected + ["none"] * len(OTHERS) * len(PAIRS)
