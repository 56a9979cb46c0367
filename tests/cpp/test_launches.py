"""The driver gets from the generated C++ what it would get from Python."""

import struct

import numpy as np

from autotune import Divisor, Launch, Plan, Signature, Source, Tensor, TensorMap
from autotune.backends.binaries import build
from autotune.cpp.launches import LaunchCode, workspace_bytes
from autotune.cpp.text import literal, namespace, runtime

SOURCE = Source.inline("""
#include <autotune/divide.cuh>
#include <autotune/tma.cuh>
#include <cooperative_groups.h>
struct Job { short count; float* y; autotune::Divisor by; };
__global__ void copy(const __grid_constant__ autotune::TensorMap map, Job job, double a, float b) {}
__global__ void meet(const __grid_constant__ autotune::TensorMap map, Job job, double a, float b) {
  cooperative_groups::this_grid().sync();
}""")
MAIN = """
int main() {{
  using namespace {namespace};
  const Queue queue(CUstream(7), 0);
  char *x = (char*)0x1000, *y = (char*)0x2000, *workspace = (char*)0x3000;
  const float a = 1.5;
  {statements}
}}"""


def listed(values):
    return ",".join(map(str, values))


def test_a_plan_with_every_kind_of_launch(toolkit, nvrtc, tmp_path):
    tiled = TensorMap("x", "float16", (64, 8), (128,), (32, 4), swizzle=64)
    corners = (-1, -2), (0, 1)
    im2col = TensorMap(
        "y", "tf32", (8, 4, 3, 2), (32, 128, 384), (8, 16), steps=(1, 2, 2, 1), corners=corners
    )
    copy, meet, rest = SOURCE.kernel("copy"), SOURCE.kernel("meet"), ("a", "b")
    job = -3, "second", Divisor(7)
    launches = [
        Launch(copy, 0, 32, (tiled, job, *rest)),
        Launch(copy, (4, 2), (32, 2), (tiled, job, *rest), 70_000, overlap=True, cluster=(2, 2)),
        Launch(copy, 1, 32, (im2col, (0, None, Divisor(1)), *rest), overlap=True),
        Launch(meet, 2, 32, (tiled, job, *rest), overlap=True),
    ]
    vector = Tensor((5,), "float32")
    plan = Plan(launches, {"first": vector, "second": vector}, zeroed=("second", "y"))
    signature = Signature({"x": vector}, {"y": vector}, {"a": np.float32(0), "b": np.float32(0)})
    code, binaries = LaunchCode(), [build(nvrtc, kernel) for kernel in plan.kernels]
    values = {"x": "x", "y": "y", "a": "a", "b": 0.1}
    statements = "\n".join(code.plan(plan, binaries, signature, values))
    (source := tmp_path / "main.cpp").write_text(
        f"{runtime('gpu_queue.h')}namespace {namespace()} {{ {' '.join(code.kernels())} }}"
        + MAIN.format(namespace=namespace(), statements=statements)
    )
    toolkit.compile(source, "-o", tmp_path / "main", "-ldl")
    *fills, map1, first, map2, second, _, third = toolkit.run(tmp_path / "main", SIZES="128 32 8 4")

    assert workspace_bytes(plan) == 512
    assert [(int(x["target"]), x["bytes"]) for x in fills] == [(0x3100, "20"), (0x2000, "20")]
    # The dtypes and the swizzles are numbered as in cuda.h.
    assert map1 == {
        "is": "map",
        "dtype": "6",
        "address": "4096",
        "swizzle": "2",
        "shape": "64,8",
        "strides": "128",
        "steps": "1,1",
        "box": "32,4",
    }
    assert map2 == {
        "is": "map",
        "dtype": "11",
        "address": "8192",
        "swizzle": "0",
        "shape": "8,4,3,2",
        "strides": "32,128,384",
        "steps": "1,2,2,1",
        "box": "8,16",
        "lower": "-1,-2",
        "upper": "0,1",
    }
    assert first == {  # It follows a fill, so it cannot overlap.
        "is": "launch",
        "stream": "7",
        "shared": "70000",
        "grid": "4,2,1",
        "block": "32,2,1",
        "cluster": "2,2,1",
        "argument0": listed([0xAB] * 128),
        "argument1": listed(struct.pack("hP3I4x", -3, 0x3100, *Divisor(7).members)),
        "argument2": listed(struct.pack("d", 1.5)),
        "argument3": listed(struct.pack("f", 0.1)),
    }
    assert (second["overlap"], second["argument0"]) == ("1", listed([0xCD] * 128))
    assert (third["cooperative"], "overlap" in third) == ("1", False)


def test_a_literal_is_one_line_that_nothing_can_end():
    assert literal('a"\\\n??/é1\udcff') == r'"a\042\134\012\077\077/\303\2511\134udcff"'
