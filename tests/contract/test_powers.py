"""Constants, zeroed operands, options, include folders, and complex and FP8 tensors."""

import threading
from dataclasses import dataclass

import numpy as np
import pytest

import autotune
from autotune import Algorithm, Launch, Op, Plan, Signature, Source, Tensor, ctype, numpy_dtype
from autotune.backends.binaries import build
from autotune.catalogue import Case
from autotune.measure.compare import compare_plan
from autotune.measure.evaluator import Evaluator

SIZE = 64


@dataclass(frozen=True)
class Problem:
    dtype: str = "float32"


def one_plan(plan, inputs, reference):
    """An op whose output `y` and whose `inputs`, given by their lengths, share a dtype."""

    def tensors(problem):
        given = {name: Tensor((size,), problem.dtype) for name, size in inputs.items()}
        return Signature(given, {"y": Tensor((SIZE,), problem.dtype)})

    return Op("power", Problem, tensors, reference, {"only": Algorithm(plan, {})})


def as_function(op, *names):
    return autotune.dispatcher(op, *names)(lambda x, *others: Problem(x.dtype))


def verify(evaluator, op, problem):
    config = op.default_config(problem, evaluator.backend.device)
    plan = op.plan(problem, evaluator.backend.device, config)
    return evaluator.verify(Case("case", op, problem), config, plan)


FILTER = Source.inline("""
namespace tuned { __constant__ float gain; }
__constant__ float taps[4];
__global__ void filter(const float* x, float* y) {
  for (int tap = 0; tap < 4; ++tap) atomicAdd(y + threadIdx.x, taps[tap] * x[threadIdx.x]);
  atomicAdd(y + threadIdx.x, tuned::gain);
}""")


def filter_op(taps=3, zeroed=("y",), variable="taps"):
    def plan(problem, device):
        constants = {variable: "w", "tuned::gain": "g"}
        launch = Launch(FILTER.kernel("filter"), 1, SIZE, ("x", "y"), constants=constants)
        return Plan([launch], zeroed=zeroed)

    return one_plan(plan, {"x": SIZE, "w": taps, "g": 1}, lambda p, x, w, g: x * w.sum() + g)


def test_each_call_has_its_own_constants_and_starts_at_zero(arrays):
    x, out = (arrays.put(np.arange(SIZE, dtype="float32")) for _ in range(2))
    for taps in ([1, 2, 3, 4], [5, 0, 0, 0], [1, 1]):  # A short operand leaves zeros after it.
        w, g = arrays.put(np.float32(taps)), arrays.put(np.float32([len(taps)]))
        as_function(filter_op(len(taps)), "x", "w", "g")(x, w, g, out=out)
        np.testing.assert_array_equal(arrays.get(out), np.arange(SIZE) * sum(taps) + len(taps))


def test_threads_keep_their_constants_apart(arrays):
    call, x, wrong = as_function(filter_op(1), "x", "w", "g"), np.zeros(SIZE, "float32"), []

    def work(gain):
        given = [arrays.put(each) for each in (x, x[:1], np.float32([gain]))]
        wrong.append(sum(float(call(*given)[0]) != gain for _ in range(200)))

    threads = [threading.Thread(target=work, args=(gain,)) for gain in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0, 0, 0]


def test_streams_and_graphs_keep_their_constants_apart(gpu):
    cupy, call = pytest.importorskip("cupy"), as_function(filter_op(1), "x", "w", "g")
    x, gains = cupy.zeros(SIZE, "float32"), [cupy.full(1, gain, "float32") for gain in range(4)]
    streams, graphs, results = [cupy.cuda.Stream(non_blocking=True) for _ in gains], [], []
    cupy.cuda.Device().synchronize()
    for stream, gain in zip(streams[:2], gains, strict=False):
        with stream:
            stream.begin_capture()
            results.append(call(x, x[:1], gain))
            graphs.append(stream.end_capture())
    for _ in range(50):
        for graph, stream in zip(graphs, streams, strict=False):
            graph.launch(stream)
        for stream, gain in zip(streams[2:], gains[2:], strict=True):
            with stream:
                results.append(call(x, x[:1], gain))
    cupy.cuda.Device().synchronize()
    assert [float(y[-1]) for y in results] == [0, 1, *[2, 3] * 50]


@pytest.mark.parametrize(
    ("op", "taps", "message"),
    [
        (filter_op(5), 5, "w has 20 bytes, but __constant__ taps holds 16"),
        (filter_op(variable="tap"), 3, "no __constant__ variable 'tap' .* it has taps"),
        (filter_op(zeroed=("x",)), 3, "the plan zeroes 'x', but only"),
    ],
)
def test_a_plan_s_mistakes_are_named(arrays, op, taps, message):
    given = (arrays.put(np.zeros(size, "float32")) for size in (SIZE, taps, 1))
    with pytest.raises(autotune.AutotuneError, match=message):
        as_function(op, "x", "w", "g")(*given)


SQUARE = Source.inline("""
#include <cuda_fp8.h>
template <class T> __device__ T square(T x) { return T(float(x) * float(x)); }
template <> __device__ float2 square(float2 z) { return {z.x * z.x - z.y * z.y, 2 * z.x * z.y}; }
template <> __device__ double2 square(double2 z) { return {z.x * z.x - z.y * z.y, 2 * z.x * z.y}; }
__global__ void apply(const TYPE* x, TYPE* y) { y[threadIdx.x] = square(x[threadIdx.x]); }
""")
UNUSUAL = ["complex64", "complex128", "float8_e4m3fn", "float8_e5m2"]


def square_op(change=lambda y: y):
    def plan(problem, device):
        return Plan(
            [Launch(SQUARE.kernel("apply", TYPE=ctype(problem.dtype)), 1, SIZE, ("x", "y"))]
        )

    def reference(problem, x):
        return change(x.astype(x.dtype if x.itemsize > 1 else "float32") ** 2)

    return one_plan(plan, {"x": SIZE}, reference)


def test_the_evaluator_passes_right_kernels_and_fails_wrong_ones(backend):
    def spoil(y):
        y[5] += 4 + 4j if y.dtype.kind == "c" else 4
        y[7] += 1j if y.dtype.kind == "c" else 4
        return y

    with Evaluator(backend, timeout=60) as evaluator:
        assert verify(evaluator, filter_op(), Problem()).time_us > 0
        with pytest.raises(autotune.AutotuneError, match=r"y\[0\]"):
            verify(evaluator, filter_op(zeroed=()), Problem())
        for problem in map(Problem, UNUSUAL):
            assert verify(evaluator, square_op(), problem).time_us > 0
            with pytest.raises(autotune.AutotuneError, match=r"y\[5\] is .*\(2 of 64 elements"):
                verify(evaluator, square_op(spoil), problem)


@pytest.mark.parametrize("dtype", UNUSUAL)
def test_a_call_takes_complex_and_fp8_arrays(backend, dtype):
    torch, call = pytest.importorskip("torch"), as_function(square_op(), "x")
    x = np.resize([0.5, -2, 4] if "float8" in dtype else [1 + 2j, -3j], SIZE)
    tensor = torch.tensor(x).to(getattr(torch, dtype)).to(backend.name)
    assert call(tensor).cpu().tolist() == (x**2).tolist()
    assert call(tensor.conj()).cpu().tolist() == (x.conj() ** 2).tolist()
    assert call(x.astype(numpy_dtype(dtype))).tolist() == (x**2).tolist()


def test_all_that_compiles_for_a_gpu(nvrtc):
    device = autotune.Device("GPU", "sm_90", 132, 90, 227 << 10, 50 << 20)
    constants = dict(build(nvrtc, FILTER.kernel("filter")).constants)
    assert constants == {"taps": 16, "_ZN5tuned4gainE": 4}
    for dtype in UNUSUAL[1:3]:
        kernels = [SQUARE.kernel("apply", TYPE=ctype(dtype))]
        kernels += compare_plan(device, dtype, dtype).kernels
        assert all(build(nvrtc, kernel).registers for kernel in kernels)


def test_macros_options_and_include_folders_reach_the_kernel(arrays, nvrtc, tmp_path):
    (tmp_path / "library").mkdir()
    (tmp_path / "library" / "offset.cuh").write_text("constexpr float offset = 7;")
    text = """
    #include <offset.cuh>
    __global__ void fill(const float* x, float* y) {
      constexpr int tile[2][2] = TILE;
      const float values[] = {offset, tile[1][0], EVEN, HALF, LEAST, FLAG, LEVEL, 0};
      y[threadIdx.x] = values[threadIdx.x % 8];
    }"""
    macros = {"TILE": ((1, 2), (np.int8(3), 4)), "EVEN": np.True_, "HALF": np.float32(0.5)}
    kernel = Source.inline(text, [tmp_path / "library"]).kernel("fill", LEAST=-np.inf, **macros)
    kernel = kernel.with_options("-DFLAG", "-O3 -D LEVEL=4", "--use_fast_math", "-Xptxas", "-O3")
    op = one_plan(lambda p, d: Plan([Launch(kernel, 1, SIZE, ("x", "y"))]), {"x": SIZE}, print)
    y = as_function(op, "x")(arrays.put(np.zeros(SIZE, "float32")))
    assert y[:7].tolist() == [7, 3, 1, 0.5, -np.inf, 1, 4]
    assert build(nvrtc, kernel).registers


@pytest.mark.parametrize(
    ("option", "advice"),
    [("-I/usr", "include_dirs"), ("-arch=sm_80", "the device decides"), ("fast", "-name")],
)
def test_an_option_that_belongs_elsewhere_is_refused(option, advice):
    with pytest.raises(ValueError, match=advice):
        FILTER.kernel("filter").with_options(option)


def test_a_missing_include_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="nowhere, which is not a folder"):
        Source.inline("", [tmp_path / "nowhere"])
