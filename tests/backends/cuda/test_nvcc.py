"""Whole programs, with host code."""

import numpy as np
import pytest

from autotune import AutotuneError, Source, TunableKernel
from autotune.backends.binaries import build, import_binary, portable_binary

PROGRAM = """#include <cuda_fp16.h>
#include <vector>
#include "gain.h"

__constant__ float offset[1];
__global__ void other(float* y) { y[0] = 0; }

namespace maths {
template <const int ITEMS>
static __global__ void scale(const __half* x, float* y, int n) {
  __shared__ float tile[size];
  for (int i = 0; i < ITEMS; ++i) {
    const int at = (blockIdx.x * ITEMS + i) * size + threadIdx.x;
    tile[threadIdx.x] = at < n ? GAIN * float(x[at]) + offset[0] : 0;
    __syncwarp();
    if (at < n) y[at] = tile[threadIdx.x];
  }
}
}

int main() {
  const unsigned ITEMS = 2;
  std::vector<float> host(8);
  float* y;
  cudaMalloc(&y, 32);
  maths::scale<ITEMS><<<1, 32>>>(nullptr, y, 0);
}
"""


@pytest.fixture
def program(tmp_path):
    folder = tmp_path / "a $(touch made), `b`"
    folder.mkdir()
    (folder / "gain.h").write_text("#define GAIN 2\n")
    (folder / "main.cu").write_text(PROGRAM)
    return folder / "main.cu"


@pytest.fixture
def nvcc(nvrtc):
    from autotune.backends.cuda.nvcc import nvcc_path

    try:
        nvcc_path()
    except AutotuneError as error:
        pytest.skip(str(error))
    return nvrtc


def declare(path, **more):
    return TunableKernel(
        path,
        "maths::scale<ITEMS>",
        args="x y n",
        outputs="y",
        constants="offset",
        space={"ITEMS": [1, 4], "size": [64]},  # The library's headers use the second name too.
        block=lambda size: size,
        grid=lambda n, ITEMS, size: -(-n // (ITEMS * size)),
        **more,
    )


def test_a_program_compiles_as_it_stands_and_its_headers_count(nvcc, program, monkeypatch):
    def compiled():
        source = Source(program, compiler="nvcc")
        return build(nvcc, source.kernel("maths::scale<ITEMS>", ITEMS=4, size=64))

    monkeypatch.setattr("autotune.backends.binaries.changed_since", lambda *_: False)
    binary = compiled()
    assert "scaleILi4E" in binary.symbol
    assert (len(binary.parameters), binary.constants) == (3, (("offset", 4),))
    assert (binary.shared_bytes, binary.registers > 0) == (256, True)
    program.with_name("gain.h").write_text("#define GAIN 2\nint broken = ;\n")
    with pytest.raises(AutotuneError, match=r"`b`/gain\.h\(2\): error"):
        compiled()


def test_an_imported_program_needs_no_nvcc(nvcc, program, tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.backends.binaries.changed_since", lambda *_: False)
    kernel = Source(program, compiler="nvcc").kernel("maths::scale<ITEMS>", ITEMS=4, size=64)
    binary, portable = build(nvcc, kernel), portable_binary(nvcc, kernel)
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("CUDACXX", "no-such-nvcc")
    import_binary(*portable)
    assert build(nvcc, kernel) == binary


def test_a_cast_tells_a_kernel_from_a_launcher_of_its_name(nvcc):
    text = "__global__ void k(float* y) {}\nvoid k(float* y, int n) { k<<<1, n>>>(y); }"
    kernel = Source.inline(text, compiler="nvcc").kernel("(void (*)(float*)) k")
    assert build(nvcc, kernel).symbol == "_Z1kPf"


def test_a_program_is_tuned_and_called(nvcc, gpu, program):
    cupy = pytest.importorskip("cupy")
    kernel, offset = declare(program, compiler="nvcc"), np.float32([1])
    x, y = cupy.arange(1000, dtype="float16"), cupy.zeros(1000, "float32")
    expected = 2 * x.astype("float32") + 1
    result = kernel.tune(x, y, 1000, offset=offset, expected={"y": expected})
    assert [trial["outcome"] for trial in result.trials] == ["passed"] * 2
    kernel(x, y, 1000, offset=offset)
    assert (y == expected).all()


@pytest.mark.parametrize("text", [PROGRAM, PROGRAM.replace("#include <vector>", "")])
def test_an_error_that_nvcc_would_cure_says_so(nvrtc, program, text):
    program.write_text(text)
    with pytest.raises(AutotuneError, match=r'^error: NVRTC cannot compile .*compiler="nvcc"'):
        build(nvrtc, Source(program).kernel("other", size=1))


def test_another_error_does_not(nvrtc):
    with pytest.raises(AutotuneError) as raised:
        build(nvrtc, Source.inline('#include "mine.h"\n__global__ void k() {}').kernel("k"))
    assert "compiler=" not in str(raised.value)


def test_the_cpu_says_that_host_code_needs_a_gpu(program):
    x, y = np.zeros(8, np.float16), np.zeros(8, np.float32)
    with pytest.raises(AutotuneError, match='host code needs compiler="nvcc" and a GPU'):
        declare(program, compiler="nvcc")(x, y, 8, offset=y[:1].copy())


def test_a_missing_nvcc_or_an_unknown_compiler_gets_one_sentence(nvrtc, program, monkeypatch):
    monkeypatch.setenv("CUDACXX", "no-such-nvcc")
    with pytest.raises(AutotuneError, match=r"^compiler=.nvcc. needs no-such-nvcc, [^\n]*$"):
        build(nvrtc, Source(program, compiler="nvcc").kernel("other"))
    with pytest.raises(ValueError, match="compiler must be 'nvrtc' or 'nvcc', not 'gcc'"):
        declare(program, compiler="gcc")
