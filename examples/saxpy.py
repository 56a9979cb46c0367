"""z = a·x + y. Tune it with `autotune run saxpy --plugin saxpy.py`."""

from dataclasses import dataclass

import numpy as np

from autotune import Algorithm, Family, Launch, Op, Plan, Signature, Source, Tensor, hookimpl

SOURCE = Source.inline("""
__global__ void saxpy(float a, const float* x, const float* y, float* z, int n) {
  int i = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
  for (int item = 0; item < ITEMS; ++item, i += blockDim.x) {
    if (i < n) z[i] = a * x[i] + y[i];
  }
}""")


@dataclass(frozen=True)
class Saxpy:
    n: int


def tensors(problem):
    vector = Tensor((problem.n,), "float32")
    return Signature({"x": vector, "y": vector}, {"z": vector}, {"a": np.float32(2)})


def plan(problem, device, threads, items):
    blocks = -(-problem.n // (threads * items))
    kernel = SOURCE.kernel("saxpy", ITEMS=items)
    return Plan([Launch(kernel, blocks, threads, ("a", "x", "y", "z", problem.n))])


def reference(problem, x, y, a):
    return a * x.astype(np.float64) + y


ALGORITHMS = {"strided": Algorithm(plan, {"threads": (128, 256, 512), "items": (1, 2, 4)})}
SAXPY = Op("saxpy", Saxpy, tensors, reference, ALGORITHMS, samples=[Saxpy(1), Saxpy(4099)])


@hookimpl
def autotune_families():
    return [Family("saxpy", [SAXPY], [{"id": "saxpy_4m", "op": "saxpy", "n": 2**22}])]
