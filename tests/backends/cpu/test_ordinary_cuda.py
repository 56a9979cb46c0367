"""The same kernels and the same right answers on the CPU, on a GPU, and through NVRTC alone."""

import math
import re
import shutil
import statistics
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from autotune import Launch, Plan, Signature, Source, Tensor
from autotune.backends import open_backend
from autotune.backends.cpu import backend as cpu_backend
from autotune.backends.program import Program
from autotune.contract import CompileError, DeviceError
from autotune.measure.buffers import uploaded

KERNELS = Path(__file__).with_name("kernels")
SHARED = Source(KERNELS / "shared.cu").kernel("shared")
WARPS = Source(KERNELS / "warps.cu").kernel("warps")
ATOMICS = Source(KERNELS / "atomics.cu").kernel("atomics<STEP>", STEP=3)

half, bfloat = np.float16, ml_dtypes.bfloat16
NORMAL = statistics.NormalDist()


def word(a):
    return int(np.float32(a).view(np.uint32))


# For a in (-1, 1) and b in (1, 4).
CLOSE = {
    **{
        f"{name}{suffix}(a)": lambda a, b, name=name: getattr(math, name)(a)
        for name in (
            *("exp", "exp2", "expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "atanh", "erf", "erfc", "cbrt", "floor", "ceil"),
        )
        for suffix in ("", "f")
    },
    "std::sqrt(b) + rsqrtf(b)": lambda a, b: b**0.5 + b**-0.5,
    "logf(b) + log2f(b) + __log10f(b)": lambda a, b: math.log(b) + math.log2(b) + math.log10(b),
    "__expf(a) + __fdividef(a, b)": lambda a, b: math.exp(a) + a / b,
    "powf(b, a) + pow(b, 2)": lambda a, b: b**a + b**2,
    "atan2f(a, b) + hypotf(a, b)": lambda a, b: math.atan2(a, b) + math.hypot(a, b),
    "sinpif(9 * a)": lambda a, b: math.sin(9 * a * math.pi),
    "cospi(9. * a)": lambda a, b: math.cos(9 * a * math.pi),
    "erfinvf(a)": lambda a, b: NORMAL.inv_cdf((a + 1) / 2) / math.sqrt(2),
    "erfinv(1e-30 * a) * 1e30": lambda a, b: a * math.sqrt(math.pi) / 2,
    "normcdff(a)": lambda a, b: NORMAL.cdf(a),
    "normcdfinv(1e-40 * b)": lambda a, b: NORMAL.inv_cdf(1e-40 * b),
    "tgammaf(b)": lambda a, b: math.gamma(b),
    "fmaf(a, b, table[2]) * M_PI / CUDART_PI_F": lambda a, b: a * b + 3,
    "double(hexp(ha)) / 1000": lambda a, b: float(half(math.exp(half(a)))) / 1000,
}
EXACT = {
    "abs(a) + 0. + abs(-3)": lambda a, b: abs(a) + 3,
    "fmaxf(NAN, a)": lambda a, b: a,
    "min(a, INFINITY)": lambda a, b: a,
    "__saturatef(2 * a)": lambda a, b: min(max(2 * a, 0), 1),
    "sinpif(3.f) + cospif(2.5f)": lambda a, b: 0,
    "isnan(a * INFINITY * 0) + isinf(FLT_MAX * b)": lambda a, b: 2,
    "cuda::std::numeric_limits<int>::max() - INT32_MAX + INT_MIN": lambda a, b: -(2**31),
    "__float2int_rn(8 * a)": lambda a, b: round(8 * a),
    "__float2int_rz(1e12f * a)": lambda a, b: -(2**31) if a < 0 else 2**31 - 1,
    "__float2uint_rd(8 * a)": lambda a, b: max(math.floor(8 * a), 0),
    "__popc(word) + 100 * __clz(word)": lambda a, b: (
        word(a).bit_count() + 100 * (32 - word(a).bit_length())
    ),
    "__brev(word)": lambda a, b: int(f"{word(a):032b}"[::-1], 2),
    "__byte_perm(word, 0xab00, 0x5012)": lambda a, b: int.from_bytes(
        b"\xab" + word(a).to_bytes(4, "little")[:3]
    ),
    "__funnelshift_l(word, 1, 4)": lambda a, b: 16 + (word(a) >> 28),
    "__dp4a(int(word), 0x01010101, 5)": lambda a, b: (
        5 + np.array([a], "f4").view(np.int8).astype(int).sum()
    ),
    "__half2float(ha * hb)": lambda a, b: half(a) * half(b),
    "__half2float(-ha + half(1))": lambda a, b: -half(a) + half(1),
    "__half2float(__hfma(ha, hb, ha))": lambda a, b: half(
        float(half(a)) * float(half(b)) + float(half(a))
    ),
    "__half_as_ushort(__float2half(a * 1e-6f))": lambda a, b: half(
        np.float32(a) * np.float32(1e-6)
    ).view(np.uint16),
    "__half2float(__double2half(1 + 0x1p-11 + 0x1p-40))": lambda a, b: 1 + 2**-10,
    "__high2float(__hmul2(h2, h2))": lambda a, b: half(b) * half(b),
    "__half22float2(h2 + __lowhigh2highlow(h2)).x": lambda a, b: half(a) + half(b),
    "__half2float(__hmax(ha, __hneg(ha)))": lambda a, b: abs(half(a)),
    "__hlt(ha, hb) + (ha > hb) + __hisnan(ha)": lambda a, b: 1,
    "__bfloat162float(ba + bb)": lambda a, b: bfloat(a) + bfloat(b),
    "__low2float(__hsub2(b2, __bfloat162bfloat162(bb)))": lambda a, b: bfloat(a) - bfloat(b),
    "sizeof(half2) + alignof(float4) + sizeof(int3) + alignof(uchar4)": lambda a, b: 36,
}


@pytest.fixture
def values_kernel(tmp_path):
    shutil.copy(KERNELS / "values.cu", tmp_path)
    (tmp_path / "expressions.h").write_text("".join(f"double({e}),\n" for e in CLOSE | EXACT))
    return Source(tmp_path / "values.cu").kernel("values")


@pytest.fixture(params=["cpu", "nvrtc"])
def compiler(request):
    if request.param == "cpu":
        return open_backend("cpu").compiler
    return nvrtc()


def nvrtc():
    return pytest.importorskip("autotune.backends.cuda.nvrtc").Nvrtc(90)


def launch(backend, kernel, grid, block, *arrays, shared_bytes=0):
    """The arrays after one launch that takes them all."""
    named = {f"array{i}": array for i, array in enumerate(arrays)}
    signature = Signature({name: Tensor(a.shape, a.dtype.name) for name, a in named.items()}, {})
    plan = Plan([Launch(kernel, grid, block, tuple(named), shared_bytes)])
    buffers = {name: uploaded(backend, array) for name, array in named.items()}
    addresses = {name: memory.address for name, memory in buffers.items()}
    Program(backend, plan, signature).launch(addresses, backend.stream)
    return [backend.download(buffers[n], a.dtype).reshape(a.shape) for n, a in named.items()]


def test_shared_memory_in_every_spelling(backend):
    x = np.arange(5 * 64, dtype=np.float32).reshape(5, 64)
    for shared_bytes in (256, 1024):  # which moves it, on the CPU
        y = np.zeros((5, 64, 9), np.float32)
        _, y = launch(backend, SHARED, 5, (8, 8), x, y, shared_bytes=shared_bytes)
        np.testing.assert_array_equal(y, x[:, ::-1, None].repeat(9, axis=2))


def test_shuffles_votes_and_groups(backend):
    x = np.random.default_rng(0).integers(1, 1000, 64, np.int32)
    _, y = launch(backend, WARPS, 1, 64, x, np.zeros((64, 19), np.int32))
    for i, mine in enumerate(x.tolist()):
        lane, warp, tile = i % 32, x[i // 32 * 32 :][:32], x[i // 8 * 8 :][:8]
        assert y[i].view(np.uint32).tolist() == [
            x[63 - i],
            warp[5],
            warp[lane - 3] if lane >= 3 else mine,
            warp[lane + 1] if lane % 16 < 15 else mine,
            warp[lane ^ 9],
            sum(int(value & 1) << bit for bit, value in enumerate(warp)),
            warp[warp % 2 == 1].sum() if mine % 2 else 0,
            i >= 32,
            i < 32,
            (warp % 3 == mine % 3).sum(),
            1,
            warp.max(),
            (x % 2).sum(),
            1,
            0,
            tile.sum(),
            tile[2],
            sum(int(value & 1) << bit for bit, value in enumerate(tile)),
            i // 8,
        ]


def test_atomics_in_a_template_kernel(backend):
    zeros = np.zeros(7, np.int32), np.zeros(1), np.zeros(1, np.float32), np.zeros(1, half)
    ints, total, halves, small = launch(backend, ATOMICS, 10, 100, *zeros)
    assert ints.tolist() == [3000, 999, -999, 2**20 - 1, 1000 % 7, 2000, 334]
    assert (total[0], halves[0], small[0]) == (499500, 500, 1000)


def test_math_intrinsics_and_small_floats(backend, values_kernel):
    pairs = np.random.default_rng(0).uniform((-1, 1.01), (1, 4), (32, 2)).astype(np.float32)
    _, y = launch(backend, values_kernel, 1, 32, pairs, np.zeros((32, len(CLOSE | EXACT))))
    for (expression, right), seen in zip((CLOSE | EXACT).items(), y.T, strict=True):
        wanted = [float(right(a, b)) for a, b in pairs.tolist()]
        bound = 5e-6 if expression in CLOSE else 0
        np.testing.assert_allclose(seen, wanted, bound, bound, err_msg=expression)


def test_nvrtc_compiles_them_all(values_kernel):
    for kernel in (SHARED, WARPS, ATOMICS, values_kernel):
        assert nvrtc().compile(kernel).registers


def test_the_portable_fibers_give_the_same_results(monkeypatch):
    portable = cpu_backend.RUNTIME.source.kernel("nothing", AUTOTUNE_PORTABLE_FIBERS=1)
    cpu = open_backend("cpu")
    assert b"swapcontext" in cpu_backend.build(cpu.compiler, portable).image
    monkeypatch.setattr(cpu_backend, "RUNTIME", portable)
    monkeypatch.setattr(cpu_backend, "_runtime", cpu_backend._runtime.__wrapped__)
    test_shuffles_votes_and_groups(cpu)
    test_shared_memory_in_every_spelling(cpu)


def test_a_barrier_that_some_threads_never_reach_is_reported_not_waited_for():
    text = "__global__ void stuck() { if (threadIdx.x) __syncthreads(); else __syncwarp(); }"
    with pytest.raises(DeviceError, match="different barriers"):
        launch(open_backend("cpu"), Source.inline(text).kernel("stuck"), 1, 32)


@pytest.mark.parametrize(
    ("before", "body", "feature"),
    [
        ("", 'asm("ex2.approx.f32 %0, %0;" : "+f"(*x));', "inline PTX"),
        ("", 'asm volatile("membar.gl;");', "inline PTX"),
        ("", 'int i; asm volatile("mov.u32 %0, %%laneid;" : "=r"(i));', "inline PTX"),
        ("#include <mma.h>", "", "<mma.h>"),
        ("#include <cub/cub.cuh>", "", "<cub/cub.cuh>"),
        ("", "cudaTextureObject_t t;", "cudaTextureObject_t"),
        ("", "*x = __fadd_rz(*x, 1);", "__fadd_rz"),
        ("", "k<<<1, 1>>>(x);", "launches from a kernel"),
        ("#include <cooperative_groups.h>", "cooperative_groups::this_cluster();", "this_cluster"),
    ],
)
def test_what_the_cpu_cannot_run_is_named(before, body, feature, tmp_path):
    (tmp_path / "k.cu").write_text(f"{before}\n__global__ void k(float* x) {{ {body} }}")
    kernel = Source(tmp_path / "k.cu").kernel("k")
    with pytest.raises(CompileError, match=f"^the CPU back end does not have .*{feature}"):
        open_backend("cpu").compiler.compile(kernel)


def test_an_error_is_shown_at_its_line_in_a_header(compiler, tmp_path):
    folder = tmp_path / "ü and space"
    folder.mkdir()
    (folder / "own.cuh").write_text("extern __shared__\nfloat a[];\nint f() { return typo; }\n")
    (folder / "k.cu").write_text('\ufeff#include "own.cuh"\r\n__global__ void k() { oops; }\r\n')
    with pytest.raises(CompileError) as raised:
        compiler.compile(Source(folder / "k.cu").kernel("k", A=1, B=2))
    assert re.search(r"own\.cuh[:(]3\b.*typo", str(raised.value))
    assert re.search(r"k\.cu[:(]2\b.*oops", str(raised.value))
    assert "back end does not have" not in str(raised.value)


def test_an_error_is_shown_at_its_line_in_python(compiler):
    text = """\
        __global__ void misspelt_in_a_string() {
            int fine;
            misspelt = 1;
        }
    """
    with pytest.raises(CompileError) as raised:
        compiler.compile(Source.inline(text).kernel("misspelt_in_a_string"))
    line = re.search(r"test_ordinary_cuda\.py[:(](\d+).*error", str(raised.value))[1]
    assert Path(__file__).read_text().splitlines()[int(line) - 1].strip() == "misspelt = 1;"


def test_a_header_in_the_working_directory_is_not_taken(compiler, tmp_path, monkeypatch):
    (tmp_path / "detail").mkdir()
    (tmp_path / "detail" / "tile.cuh").write_text("#error the wrong header")
    monkeypatch.chdir(tmp_path)
    assert compiler.compile(SHARED).image
