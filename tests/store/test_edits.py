"""Which edits a stored result survives, and which make it stale."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest

from autotune import (
    Algorithm,
    Config,
    Launch,
    Op,
    Plan,
    Signature,
    Source,
    Tensor,
    TunableKernel,
    per_axis,
)
from autotune.dispatch import choose
from autotune.store import Results, fingerprint, user_store
from tests.store.writers import DEVICE, entry

KERNELS = """
#include "maths.cuh"
#define TWICE(x) (2 * (x))
struct Step { int size; };
__global__ void __launch_bounds__(64) first(float* y) { y[0] = TWICE(gain(y[0])) + +1; }
__global__ void second(float* y, Step step) { y[step.size] = offset(y[0]); }
"""
HEADER = """#pragma once
namespace maths {
__device__ float gain(float x) { return 3 * x; }
template <class Real = float>
__device__ Real offset(Real x) { return x + 4; }
}
using namespace maths;
"""


def stamps(folder, kernels=KERNELS, header=HEADER, name="kernels.cu", header_name="maths.cuh"):
    """The fingerprints of the first and of the second kernel."""
    folder.mkdir(exist_ok=True)
    (folder / header_name).write_text(header)
    (folder / name).write_text(kernels.replace("maths.cuh", header_name))
    source = Source(folder / name)
    return [
        fingerprint(Plan([Launch(source.kernel(k), 1, 1, ("y",))])) for k in ("first", "second")
    ]


@pytest.mark.parametrize(
    ("old", "new", "stale"),
    [
        ("{ return", "{  // Why.\n\n\treturn", [False, False]),
        ("3 * x", '3/* It\'s "so". */*x', [False, False]),
        ("#define TWICE(x) (2", "  #  define TWICE( x ) \\\n  (2", [False, False]),
        ("\n", "\r\n", [False, False]),
        ("struct Step", "__device__ void unused() {}\nstruct Step", [False, False]),
        ("3 * x", "5 * x", [True, False]),
        ("+ +1", "++1", [True, False]),
        ("(64)", "(32)", [True, False]),
        ("x + 4", "x + 5", [False, True]),
        ("int size;", "short size;", [False, True]),
        ("y[step.size]", "y[0]", [False, True]),
        ("TWICE(x) (2", "TWICE (x) (2", [True, True]),
    ],
)
def test_an_edit_stales_only_the_kernels_whose_code_it_changes(tmp_path, old, new, stale):
    assert old in KERNELS + HEADER
    before = stamps(tmp_path)
    after = stamps(tmp_path, KERNELS.replace(old, new), HEADER.replace(old, new))
    assert [one != other for one, other in zip(before, after, strict=True)] == stale


def test_files_may_be_moved_renamed_and_merged(tmp_path):
    before = stamps(tmp_path)
    assert stamps(tmp_path / "moved", name="new.cu", header_name="other.h") == before
    assert stamps(tmp_path, KERNELS.replace('#include "maths.cuh"', HEADER)) == before


@pytest.mark.parametrize(
    "kernels",
    [
        KERNELS.replace('#include "maths.cuh"', '#define MATHS "maths.cuh"\n#include MATHS'),
        KERNELS.replace("gain(", "JOIN(ga, in)(") + "#define JOIN(a, b) a##b",
        KERNELS.replace("TWICE(gain(y[0]))", 'f("//", gain(y[0]))'),
    ],
    ids=["a header named by a macro", "a pasted name", "slashes in a string"],
)
def test_a_hidden_use_still_counts(tmp_path, kernels):
    edited = HEADER.replace("3 * x", "5 * x")
    assert stamps(tmp_path, kernels)[0] != stamps(tmp_path, kernels, edited)[0]


def launch(*args, kind=Launch, **fields):
    return Plan([kind(Source.inline("__global__ void k();").kernel("k"), 1, 1, args, **fields)])


def test_another_repr_changes_nothing_and_another_type_does():
    before = fingerprint(launch(np.float32(0.1), np.int64(3)))
    with np.printoptions(legacy="1.25"):
        assert fingerprint(launch(np.float32(0.1), np.int64(3))) == before
    assert fingerprint(launch(np.float32(0.1), np.uint64(3))) != before


def test_a_new_field_of_a_launch_counts_only_away_from_its_default():
    @dataclass(frozen=True)
    class Later(Launch):
        priority: int = 0

    assert fingerprint(launch(1, kind=Later)) == fingerprint(launch(1))
    assert fingerprint(launch(1, kind=Later, priority=1)) != fingerprint(launch(1))


@dataclass(frozen=True)
class Row:
    n: int = 8


def row_op(**algorithms):
    signature = Signature({}, {"y": Tensor((1,), "float32")})
    used = Algorithm(lambda row, device, size: launch(row.n, size), {"size": (1, 2)})
    return Op("row", Row, lambda row: signature, lambda row: 0, {"used": used, **algorithms})


def test_a_wider_space_and_another_algorithm_change_nothing():
    op, config = row_op(), Config("used", size=2)
    wider = dataclasses.replace(op.algorithms["used"], space={"size": (4, 2, 1)})
    later = row_op(used=wider, new=Algorithm(lambda row, device: launch(), {}))
    stamp = fingerprint(op.plan(Row(), DEVICE, config))
    assert fingerprint(later.plan(Row(), DEVICE, config)) == stamp
    assert fingerprint(later.plan(Row(), DEVICE, Config("used", size=4))) != stamp


@dataclass(frozen=True)
class LaterRow(Row):
    step: int | tuple[int, ...] = 1

    def __post_init__(self):
        object.__setattr__(self, "step", per_axis("step", self.step, 2))


def test_a_new_field_of_a_problem_counts_only_away_from_its_default():
    op, config = dataclasses.replace(row_op(), problem=LaterRow), Config("used", size=2)
    stamp = fingerprint(op.plan(Row(), DEVICE, config))
    with user_store().update(DEVICE) as results:
        results.put(entry("a", "row", problem={"n": 8}, config=config.as_dict(), source=stamp))
    kept, other = (choose(op, LaterRow(step=step), DEVICE) for step in (1, 2))
    assert (kept.origin, kept.config, kept.time_us) == ("user", config, 2.5)
    assert (other.origin, other.time_us) == ("nearest", None)


@pytest.mark.parametrize(("stored", "asked"), [(8, 8.0), (8.0, 8), (True, 1), (0, False)])
def test_values_that_python_calls_equal_find_one_entry(stored, asked):
    results = Results(device=DEVICE, entries=[entry("a", "row", problem={"n": stored})])
    assert results.find(row_op(), Row(asked)).id == "a"
    assert not results.find(row_op(), Row(80))


K = "__global__ void k(float* y) { y[0] = @; }\n"
USE, GAIN = K.replace("@", "gain()"), "__device__ float gain() { return @; }\n"
OPENS_TWICE = "void other() {\n#if A\nf(1,\n#else\ng(1,\n#endif\n2);\n}\n"
TWO_HEADS = (
    "#if A\nvoid a() {\n#else\nfloat gain() {\n#endif\nreturn @;\n#if A\n}\n#else\n}\n#endif\n"
)
BLOCK = "#define DO {\n#define END }\nvoid k(float* y) DO y++; while (*y) { *y = @; } END"
SPELT = "#define TEXT(x) #x\n#include TEXT(ops/gain.cu)\n"
ONE = {"T": [1]}


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"k.cu": OPENS_TWICE + K}, []),
        ({"k.cu": TWO_HEADS + USE}, []),
        ({"k.cu": BLOCK}, []),
        ({"k.cu": K.replace(" k(", " NAME(")}, ["-DNAME=k"]),
        ({"k.cu": "#include OP\n" + USE, "ops/g.cuh": GAIN}, ["-DOP='\"ops/g.cuh\"'"]),
        ({"k.cu": SPELT + USE, "ops/gain.cu": GAIN}, []),
        ({"k.cu": '#include "a/b.h"\n' + USE, "a/b.h": "#include <c>", "a/c": "", "c": GAIN}, []),
        ({"k.cu": "void swap(A&, A&) { f(@); }\n" + K.replace("@", "sort(y)")}, []),
        ({"k.cu": "void a() { f(__COUNTER__, @); }\n" + K.replace("@", "__COUNTER__")}, []),
    ],
)
def test_no_edit_to_a_user_s_kernel_is_missed(tmp_path, files, options):
    def op_name(value):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("@", value))
        launch = {"block": 1, "grid": 1, "options": options}
        kernel = TunableKernel(tmp_path / "k.cu", "k", args="y", outputs="y", space=ONE, **launch)
        return kernel._op.name

    assert op_name("3") == op_name("3") != op_name("5")
