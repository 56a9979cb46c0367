"""What is passed is what arrives, or the call is refused."""

import collections
import os
import signal
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import AutotuneError, TunableKernel
from autotune.backends import constants
from autotune.backends.binaries import build
from autotune.backends.cpu import backend as cpu
from autotune.backends.pointers import require_pointer_to
from autotune.contract import UsageError


def kernel(parameters, body, args, prelude="", **declaration):
    source = f"{prelude}\n__global__ void k({parameters}) {{ {body} }}"
    defaults = {"space": {"UNUSED": [0]}, "grid": 1, "block": 1}
    return TunableKernel(source, "k", args=args, **defaults | declaration)


PARTICLE = np.dtype([("at", "f4", 2), ("id", "i2")], align=True)
POINT = np.dtype("f4, f4, f4")
STRUCTS = """
#include <cuda_fp16.h>
#include <autotune/numeric.cuh>
struct Particle { float at[2]; short id; };
struct Point { float x, y, z; };
struct Node { Node* next; int value; };
struct Opaque;
struct Abstract { __device__ virtual void f() = 0; };
struct Odd { const int a : 3; union { int b; float c; }; };
struct Made { float x, y, z; __device__ Made() {} };
struct Large { float all[100000]; };
"""
ANY = (["f8", PARTICLE], [])
POINTERS = {
    "const float*": (["f4", "c8", POINT], ["f8", "i4", "u1", PARTICLE]),
    "volatile unsigned*": (["u4"], ["i4", "u8"]),
    "float4*": (["f4", "f4, f4, f4, f4"], ["f8", POINT]),
    "const double (*)[3]": (["f8", "c16"], ["f4"]),
    "__half2*": (["f2"], ["f4", "u2"]),
    "autotune::bfloat16*": (["bfloat16", "u2"], ["f2"]),
    "bool*": (["?"], ["u1"]),
    "signed char*": (["i1"], ["u1", "f4"]),
    "uchar4*": (["u1"], ["f4"]),
    "float**": (["u8", "i8"], ["f4"]),
    "Point*": (["f4", POINT], ["f4, f4", "f8"]),
    "Particle*": (
        [PARTICLE, "u1"],
        ["f4", "f4, f4, i2", np.dtype("i2, f4, f4", align=True), "f4, f4, i4"],
    ),
    "Node*": ([np.dtype("u8, i4", align=True)], ["u8"]),
    "Abstract*": (["u8"], [PARTICLE]),
    "Odd*": (["f4", "i4", "u1", "i4, f4"], ["f8", PARTICLE]),
    "Made*": (["f4", POINT], ["f8", "i8", "c8", "f8, f8, f8"]),
    **dict.fromkeys(["void*", "const char*", "unsigned char*"], ANY),
    **dict.fromkeys(["Opaque*", "Large*", "void (*)(int)"], ANY),
}


@pytest.mark.parametrize("compiler", ["host", "nvrtc"])
def test_a_pointer_takes_only_arrays_of_its_type(compiler, request):
    autotune.numpy_dtype("bfloat16")
    host = cpu.CpuBackend().compiler
    source = autotune.Source.inline(f"{STRUCTS}__global__ void k({', '.join(POINTERS)}) {{}}")
    binary = build(
        host if compiler == "host" else request.getfixturevalue("nvrtc"), source.kernel("k")
    )
    for parameter, (pointer, (good, bad)) in zip(binary.parameters, POINTERS.items(), strict=True):
        (member,) = parameter.members
        assert bool(member.pointee and member.pointee.is_const) == pointer.startswith("const")
        for dtype in good:
            require_pointer_to(pointer, np.dtype(dtype), member)
        for dtype in bad:
            with pytest.raises(UsageError, match="it points to"):
                require_pointer_to(pointer, np.dtype(dtype), member)


def test_tune_and_a_call_refuse_the_same_arrays(arrays):
    k = kernel("const float* x, size_t n, float* y", "*y = *x + n;", "x n y", outputs="y")
    x, y = arrays.put(np.ones(1, "f4")), arrays.put(np.zeros(1, "f4"))
    for action in (k, k.tune):
        with pytest.raises(AutotuneError, match="points to float32, but x has the dtype float64"):
            action(x.astype("f8"), 1, y)
    with pytest.raises(AutotuneError, match="takes a uint64, but n is an array"):
        k(x, arrays.put(np.array(5, "u8")), y)


def test_another_layout_is_refused_with_both_cures(make):
    torch = pytest.importorskip("torch")
    last = torch.zeros(1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    with pytest.raises(ValueError, match=r'x.contiguous\(\), or declare strided=\("x",\)'):
        make()(2.0, last, last, torch.zeros(12), 12)
    with pytest.raises(ValueError, match=r"z is not C-contiguous: pass numpy.ascontiguousarray"):
        make()(2.0, *np.ones((2, 12), "f4"), np.zeros((3, 4), "f4", order="F"), 12)


def column_sum(**declaration):
    """`y[i] = a[i, 0] + a[i, 1]`. With `BUG` it writes `y` as if that were dense."""
    return kernel(
        "const float* a, long row, long column, float* y, long step",
        "const int i = threadIdx.x; y[i * (BUG ? 1 : step)] = a[i * row] + a[i * row + column];",
        "a row column y step",
        **{"outputs": "y", "strided": "a y", "space": {"BUG": [0, 1]}, "block": 4} | declaration,
    )


@pytest.mark.parametrize(
    "view", [np.s_[:4, 1:3], np.s_[1::2, ::2], np.s_[3::-1, 2:0:-1]], ids=["block", "steps", "back"]
)
def test_a_strided_array_arrives_at_its_own_address(arrays, view):
    a = arrays.put(np.arange(32, dtype="f4").reshape(8, 4))[view]
    y = arrays.put(np.zeros(9, "f4"))
    column_sum()(a, a.strides[0] // 4, a.strides[1] // 4, y[1::2], 2)
    assert y[1::2].tolist() == a.sum(axis=1).tolist()
    assert not y[::2].any()


def test_strided_arrays_are_tuned_with_their_strides(arrays):
    a = arrays.put(np.arange(32, dtype="f4").reshape(8, 4))[3::-1, 1:3]
    y, k = arrays.put(np.zeros(9, "f4"))[1::2], column_sum()
    checks = {"expected": {"y": a.sum(axis=1).astype("f8")}, "verify": lambda y: y.shape == (4,)}
    result = k.tune(a, -4, 1, y, 2, **checks)
    assert {trial["BUG"]: trial["outcome"] for trial in result.trials} == {0: "passed", 1: "wrong"}
    assert autotune.explain(k, a, -4, 1, y, 2).origin == "user"


def test_overlapping_outputs_are_refused_but_interleaved_ones_are_not(arrays):
    k = kernel("float* a, float* b", "a[2] += 1, b[2] += 2;", "a b", updates="a b", strided="a b")
    x = arrays.put(np.zeros(6, "f4"))
    k(x[0:4:2], x[1:4:2])
    assert x.tolist() == [0, 0, 1, 2, 0, 0]
    for a, b in [(x, x), (x[::2], x[::2]), (x[0:4:2], x[2::2])]:
        with pytest.raises(ValueError, match="outputs must not overlap, but a and b do"):
            k(a, b)


@pytest.mark.parametrize("declared", ["float w[8]", "float2 w[2][2]", "Point w"])
def test_a_constant_takes_only_arrays_of_its_type(declared, arrays, nvrtc):
    prelude = f"{STRUCTS} namespace filter {{ __constant__ {declared}; }} __constant__ {declared};"
    k = kernel("float* y", "*y = *(float*)&w;", "y", prelude, outputs="y", constants="w")
    k(y := arrays.put(np.zeros(1, "f4")), w=np.float32([3]))
    assert y.tolist() == [3]
    for wrong in (np.float64([3]), np.int32([3])):
        with pytest.raises(UsageError, match=f"w holds float32, but w has the dtype {wrong.dtype}"):
            k(y, w=wrong)
    asked = replace(k._source.kernel("k"), variables=("filter::w",))
    assert dict(build(nvrtc, asked).variables)["filter::w"].dtype == "float32"


@pytest.mark.parametrize("start", [0, 1])
def test_an_undeclared_write_is_kept_whatever_the_alignment(arrays, start):
    k = kernel("float* flag, float* y", "*flag = 1, *y = 2;", "flag y", outputs="y")
    flags, y = arrays.put(np.zeros(2, "f4")), arrays.put(np.zeros(1, "f4"))
    k(flags[start : start + 1], y)
    assert (flags[start], y[0]) == (1, 2)


def test_numpy_types_lay_out_a_struct_with_a_constructor(arrays):
    prelude = "struct P { short a, b; int c; double d; __device__ P() {} };"
    k = kernel("P p, double* y", "y[0] = p.b, y[1] = p.c, y[2] = p.d;", "p y", prelude, outputs="y")
    y = arrays.put(np.zeros(3))
    k((np.int16(1), np.int16(-2), 3, np.float64(0.1)), y)
    assert y.tolist() == [-2, 3, 0.1]


@pytest.mark.parametrize("pair", [np.complex64(3 + 2j), 3 + 2j, np.array((3, 2), "f4, f4")[()]])
def test_a_call_takes_a_pair_as_tune_does(arrays, pair):
    k = kernel("float2 z, float* y", "y[0] = z.x, y[1] = z.y;", "z y", outputs="y")
    k(pair, y := arrays.put(np.zeros(2, "f4")))
    assert y.tolist() == [3, 2]


def test_a_struct_may_hold_pointers(arrays):
    Job = collections.namedtuple("Job", "source target low")
    k = kernel(
        "Job job",
        "job.target[threadIdx.x] = fmaxf(job.low, job.source.data[threadIdx.x] * job.source.by);",
        "job",
        "struct Job { struct { const float* data; int by; } source; float* target; float low; };",
        outputs="job[1]",
        block=lambda job: len(job[0][0]),
    )
    x, y = arrays.put(np.float32([1, 2, 3, 4])), arrays.put(np.zeros(3, "f4"))
    checks = {"expected": {"job[1]": [3, 4, 6]}, "verify": lambda job: job.target[0] == job.low}
    k.tune(Job((x[:3], 2), y, 3.0), **checks)
    for start, by, low in [(0, 2, 3.0), (1, 5, -9.5), (0, 1, 0.0)]:
        k(Job((x[start : start + 3], by), y, low))
        assert y.tolist() == [max(low, (start + i) * by) for i in (1, 2, 3)]
    with pytest.raises(AutotuneError, match=r"points to float32, but job\[0\]\[0\] has"):
        k(((x.astype("i4"), 2), y, 3.0))


def test_an_array_of_structs_is_checked_field_by_field():
    k = kernel(
        "Particle* p, Point* out",
        """Particle& q = p[threadIdx.x];
        q.at[1] += q.at[0] / 3, q.id += BUG != 1, out[threadIdx.x] = {q.at[0], 1, BUG == 2};""",
        "p out",
        STRUCTS,
        updates="p",
        outputs="out",
        space={"BUG": [1, 2, 0]},
        block=2,
    )
    p, out = np.array([((1, 2), 7), ((2, 4), 8)], PARTICLE), np.zeros(2, POINT)
    moved = np.array([((1, 2.333333), 8), ((2, 4.666667), 9)], PARTICLE)
    result = k.tune(p, out, expected={"p": moved, "out": np.array([(1, 1, 0), (2, 1, 0)], POINT)})
    assert [trial["BUG"] for trial in result.trials if trial["outcome"] == "passed"] == [0]
    k(p, out)
    assert (p["id"].tolist(), out.tolist()) == ([8, 9], [(1, 1, 0), (2, 1, 0)])


def test_a_tunable_may_be_an_argument(arrays):
    space = {"items": [1, 4]}
    body = "for (int i = 0; i < items; ++i) y[blockIdx.x * items + i] = a;"
    declaration = {"outputs": "y", "space": space, "grid": lambda y, items: y.size // items}
    k = kernel("float* y, int items, float a", body, "y items a", **declaration)
    y = arrays.put(np.zeros(6, "f4"))
    k(y, 2.0, config={"items": 4})
    assert y.tolist() == [2, 2, 2, 2, 0, 0]
    assert k.tune(y, 3.0, expected={"y": [3] * 6}).config.params == {"items": 1}


def test_a_call_keeps_no_array_alive(make):
    x, z = np.ones(8, "f4"), np.ones(8, "f4")
    alive, saxpy = weakref.ref(z), make()
    saxpy(2.0, x, x, z, 8)
    del z
    assert alive() is None


def last_of_three():
    prelude = "__constant__ float c[3] = {7, 8, 9};"
    return kernel("float* y", "*y = c[2];", "y", prelude, outputs="y", constants="c")


def test_constants_of_any_length_share_a_module(arrays):
    k, y, seen = last_of_three(), arrays.put(np.zeros(1, "f4")), []
    for length in (3, 2, 3, 1):
        k(y, c=np.ones(length, "f4"))
        seen.append((float(y[0]), cpu._load.cache_info().currsize))
    assert [value for value, _ in seen] == [1, 9, 1, 9]
    assert len({modules for _, modules in seen}) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_is_forked_during_another_thread_s_launch():
    k, y, held, done = last_of_three(), np.zeros(1, "f4"), threading.Event(), threading.Event()
    k(y, c=np.ones(3, "f4"))

    def launch_slowly():
        with constants._lock:
            held.set()
            done.wait()

    threading.Thread(target=launch_slowly).start()
    held.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            k(y, c=np.full(3, 5, "f4"))
        finally:
            os._exit(int(y[0]))
    done.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
