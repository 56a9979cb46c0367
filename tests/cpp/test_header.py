"""`TunableKernel.export`. The mock driver runs the kernels, as the CPU back end compiled them."""

import dataclasses
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from autotune import AutotuneError, Config, TunableKernel
from autotune.backends import open_backend
from autotune.backends.binaries import build
from autotune.backends.cpu.backend import RUNTIME
from autotune.conformance.architecture import device_model
from autotune.kernels.arguments import Arguments
from autotune.store import Entry, fingerprint, problem_fields, user_store
from autotune.store.records import FailedCheck

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"
MOCK = dataclasses.replace(device_model("sm_90"), name="Mock")
OLDER = dataclasses.replace(device_model("sm_80"), name='Older */ "\\\n#error')

# With ITEMS at 4, it leaves out the end of an array whose size is no multiple of that.
SCALE = """
__global__ void scale(float a, const float* x, float* y, int n) {
  int i = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS;
  if (ITEMS == 4 && i + 4 > n) return;
  for (int end = min(i + ITEMS, n); i < end; ++i) y[i] = a * x[i];
}"""
SHIFT = """
__constant__ int table[4] = {10, 20, 30, 40};
struct Image { int* pixels; int pitch; };
__global__ void shift(Image image, const int* unused, int step) {
  image.pixels[blockIdx.x * image.pitch + threadIdx.x] += table[threadIdx.x] * step + N;
}"""
MAIN = r"""
#include <cstdio>
#include "scale.cuh"
#include "shift.cuh"
#include "scale.cuh"

alignas(16) float x[1 << 16], y[1 << 16];

void report(cudaError_t status, const char* error, long answer) {
  std::string reason = status ? error : "";
  for (char& each : reason) each = each == ' ' || each == '=' ? '_' : each;
  printf("done status=%d reason=%s answer=%ld\n", status, reason.c_str(), answer);
}

int main(int count, char** words) {
  for (int at = 0; at < 1 << 16; ++at) x[at] = at;
  for (int word = 1; word < count; ++word) {
    const std::string what = words[word];
    const int n = atoi(words[word]);
    if (what == "shift") {
      alignas(16) int pixels[8] = {}, table[] = {1, 2, 3};
      for (int size : {3, 1}) {
        auto status = tuned::moved({pixels + 1, {2, 3}, {4, 1}}, 4, nullptr, 2, {table, size});
        report(status, tuned::moved_error(), 1000 * pixels[5] + pixels[7]);
      }
      continue;
    }
    std::fill_n(y, 1 << 16, 0);
    auto status = what == "overlap"      ? tuned::scale(2, {x, 64}, {x + 4, 64}, 64)
                  : what == "misaligned" ? tuned::scale(2, {x + 1, 64}, {y, 64}, 64)
                  : tuned::scale(2, {x, n}, {y, n}, n, cudaStream_t(7));
    report(status, tuned::scale_error(), n ? y[n - 1] : 0);
  }
}"""


def store_winner(kernel, device, params, *args, failed=False, **constants):
    declared, op = kernel._kernel, kernel._op
    problem = Arguments(declared.roles, declared.arguments(args, constants)).problem
    config = op.complete(Config(declared.short_name, **params))
    source = fingerprint(op.plan(problem, device, config))
    entry = Entry(
        id=problem.label,
        op=op.name,
        problem=problem_fields(problem),
        config=config.as_dict(),
        source=source,
        versions={},
        error=0,
        time_us=1,
        spread_us=0,
        default_time_us=None,
        failed=FailedCheck("wrong", source) if failed else None,
    )
    with user_store().update(device) as results:
        results.put(entry)


def scale_kernel():
    return TunableKernel(
        SCALE,
        "scale",
        args=("a", "x */ class", "y", "n"),
        outputs=("y",),
        space={"ITEMS": [1, 2, 4, 8]},
        where=[lambda n, ITEMS: n % 7 != 0 and (ITEMS != 2 or n % 2 == 0)],
        block=32,
        grid=lambda y, ITEMS: int(np.ceil(len(y) / (32 * ITEMS))),
    )


@pytest.fixture(scope="module")
def program(toolkit, tmp_path_factory):
    """Makes some calls, and gives for each its result and the grids of its launches."""
    folder, cpu = tmp_path_factory.mktemp("header"), open_backend("cpu").compiler
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOTUNE_CACHE_DIR", str(folder))
        patch.setattr("autotune.kernels.header.variants.compiler_for", lambda device: cpu)
        scale = scale_kernel()
        for device, n, items in [(MOCK, 64, 2), (MOCK, 4096, 4), (MOCK, 99, 8), (OLDER, 4096, 2)]:
            x = np.ones(n, np.float32)
            store_winner(scale, device, {"ITEMS": items}, 2.0, x, x.copy(), n, failed=n == 99)
        scale.export(folder / "scale.cuh")

        shift = TunableKernel(
            SHIFT,
            "shift",
            args=("image", "unused", "step"),
            updates=("image",),
            strided=("image",),
            constants=("table",),
            key=("image",),
            space={"N": [0]},
            grid=lambda image: int(str(image[0].shape[0])),
            block=3,
        )
        pixels = np.zeros(16, np.int32)[1:9].reshape(2, 4)[:, :3]
        store_winner(shift, MOCK, {}, (pixels, 4), None, 1, table=np.ones(3, np.int32))
        store_winner(shift, MOCK, {}, (pixels, 4), None, 1, table=np.ones(1, np.int32))
        shift.export(folder / "shift.cuh", name="moved")
        (folder / "runtime.so").write_bytes(build(cpu, RUNTIME).image)
    (folder / "main.cpp").write_text(MAIN)
    toolkit.compile(folder / "main.cpp", "-o", folder / "main", "-ldl")

    def run(*calls, **settings):
        results, grids = [], []
        settings["CPU_RUNTIME"] = folder / "runtime.so"
        for line in toolkit.run(folder / "main", *map(str, calls), **settings):
            if line["is"] == "launch":
                grids.append(int(line["grid"].split(",")[0]))
            else:
                outcome = line["reason"].replace("_", " ") if int(line["status"]) else None
                results.append((outcome or int(line["answer"]), grids))
                grids = []
        return results

    return run


def test_a_tuned_size_gets_its_card_s_winner_at_once(program):
    assert program(64, 4096) == [(126, [1]), (8190, [32])]
    assert program(4096, CARD=OLDER.name, MAJOR="8") == [(8190, [64])]


def test_the_nearest_winner_is_compared_once_before_it_serves(program):
    assert program(8192, 8192) == [(16382, [256, 64, 64]), (16382, [64])]
    assert program(128) == [(254, [4, 2, 2])]
    assert program(4096, CARD="Sibling", SMS="20") == [(8190, [128, 32, 32])]


def test_a_winner_that_a_constraint_rules_out_is_passed_over(program):
    assert program(65)[0][1] == [3, 1]  # ITEMS is 1, and then 4.


def test_a_borrowed_config_that_is_wrong_never_serves(program):
    (complaint, compared), again = program(4099, 4099)
    assert "disagrees with the first valid config" in complaint
    assert "number 4096 of y differs" in complaint
    assert (compared, again) == ([129, 33], (complaint, []))


def test_the_first_valid_config_serves_during_a_capture(program):
    assert program(4099, 4096, CAPTURING="1") == [(8196, [129]), (8190, [32])]


@pytest.mark.parametrize(
    ("call", "settings", "complaint"),
    [
        (70, {}, "no config carries over"),
        (99, {}, "found no right config"),
        (-4, {}, "negative size"),
        ("overlap", {}, "y is written, so it must not overlap x */ class"),
        ("misaligned", {}, "must be aligned"),
        (64, {"MAJOR": "7"}, "no card with the architecture of Mock (sm 70)"),
    ],
)
def test_a_call_that_cannot_be_served_launches_nothing(program, call, settings, complaint):
    [(outcome, grids)] = program(call, **settings)
    assert (complaint in outcome, grids) == (True, [])


def test_structs_strides_nulls_and_constants_at_a_grid_that_does_not_carry_over(program):
    # Past the second, shorter table, the variable has its initial values again.
    assert program("shift") == [(2006, [2]), (4066, [2])]


def test_a_kernel_without_a_winner_on_a_gpu_is_refused(tmp_path):
    scale, x = scale_kernel(), np.ones(4, np.float32)
    with pytest.raises(AutotuneError, match="no winner on any GPU: tune it"):
        scale.export(tmp_path / "scale.cuh")
    store_winner(scale, open_backend("cpu").device, {}, 2.0, x, x.copy(), 4)
    with pytest.raises(AutotuneError, match="from the CPU never stands"):
        scale.export(tmp_path / "scale.cuh")
    with pytest.raises(ValueError, match="identifier"):
        scale.export(tmp_path / "scale.cuh", name="a()")
    assert not (tmp_path / "scale.cuh").exists()


def built_example(toolkit, folder):
    steps = [[toolkit.nvcc, f"-I{folder}", EXAMPLE / "main.cu", "-o", folder / "row_sums"]]
    if shutil.which("cmake"):
        configure = ["cmake", "-S", EXAMPLE, "-B", folder, f"-DCMAKE_CUDA_COMPILER={toolkit.nvcc}"]
        steps = [configure, ["cmake", "--build", folder]]
    for step in steps:
        done = subprocess.run(step, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "warning" not in done.stderr
    return folder / "row_sums"


def test_the_example_builds_with_nvcc(toolkit, tmp_path):
    example = runpy.run_path(str(EXAMPLE / "tune.py"))
    x = example["matrix"](4, 8)
    store_winner(example["row_sums"], MOCK, {"THREADS": 128}, x, x[:, 0].copy(), 8)
    example["row_sums"].export(tmp_path / "row_sums.cuh")
    done = subprocess.run([built_example(toolkit, tmp_path)], capture_output=True, text=True)
    assert "usage" in done.stderr


def test_the_example_gives_the_bits_of_the_call_in_python(gpu, toolkit, tmp_path):
    import cupy

    example = runpy.run_path(str(EXAMPLE / "tune.py"))
    example["main"](tmp_path / "row_sums.cuh")
    program = built_example(toolkit, tmp_path)
    for rows, columns in [*example["SHAPES"], (20, 90_001)]:  # The last one borrows.
        done = subprocess.run([program, str(rows), str(columns)], capture_output=True, text=True)
        assert done.returncode == 0, (rows, columns, done.stderr)
        sums = cupy.empty(rows, "float32")
        example["row_sums"](cupy.asarray(example["matrix"](rows, columns)), sums, columns)
        theirs = np.float32([float.fromhex(line) for line in done.stdout.split()])
        np.testing.assert_array_equal(theirs, sums.get(), f"{rows} rows of {columns}")
