"""A toy op, small enough that dispatch is all there is to test."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune import Algorithm, Config, Launch, Op, Plan, Signature, Source, Tensor, require
from autotune.store import Entry, fingerprint, problem_fields, user_store

# Reversing makes any overlap of an input and an output give a wrong result.
SOURCE = Source.inline("""
extern "C" __global__ void reverse(const float* x, const float* bias, float* y, float* z,
                                   float scale, int size) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= size) return;
  y[i] = scale * x[size - 1 - i] + (bias ? bias[i] : 0);
  if (z) z[i] = i;
}
""")


@dataclass(frozen=True)
class Reverse:
    shape: tuple[int, ...]
    mode: str = "plain"
    dtype: str = "float32"


def tensors(problem):
    tensor = Tensor(problem.shape, "float32")
    inputs = {"bias": ["x", "bias"], "in place": ["x", "y"]}.get(problem.mode, ["x"])
    outputs = ["y", "z"] if problem.mode == "pair" else ["y"]
    scalars = {"scale": np.float32(2)}
    return Signature(dict.fromkeys(inputs, tensor), dict.fromkeys(outputs, tensor), scalars)


def plan(problem, device, threads, vector, exact):
    size = tensors(problem).outputs["y"].size
    require(size % vector == 0, "the vector does not divide the size")
    require(device.alignment >= 4 * vector, "the address is not aligned")

    def launch(x, bias, y, z, scale):
        args = (x, bias, y, z, scale, size)
        return Launch(SOURCE.kernel("reverse"), -(-size // threads), threads, args)

    if problem.mode == "twice":
        launches = [launch("x", None, "w", None, "scale"), launch("w", None, "y", None, 1.0)]
        return Plan(launches, {"w": Tensor((size,), "float32")})
    bias = {"bias": "bias", "in place": "y"}.get(problem.mode)
    return Plan([launch("x", bias, "y", "z" if problem.mode == "pair" else None, "scale")])


SPACE = {"threads": (32, 64, 128), "vector": (1, 4), "exact": (False, True)}
OP = Op(
    "reverse",
    Reverse,
    tensors,
    lambda problem, x, scale: scale * np.flip(x),
    {"only": Algorithm(plan, SPACE)},
    borrows=lambda problem, device, plan: (
        plan.launches[0].block <= 4 * tensors(problem).outputs["y"].size
    ),
)


@pytest.fixture
def toy():
    described = []

    @autotune.dispatcher(OP, "x", "bias", "y")
    def dispatch(x, bias, y, mode, option):
        described.append(option)
        return Reverse(x.shape, "bias" if bias else "in place" if y else mode, x.dtype)

    def reverse(x, bias=None, *, y=None, mode="plain", option=None, scale=2.0, out=None):
        return dispatch(x, bias, y, mode, option, out=out, scale=scale)

    def entry(device, shape, dtype="float32", **params):
        problem, config = Reverse(shape, dtype=dtype), OP.complete(Config("only", **params))
        return Entry(
            id=f"tuned_{shape[0]}",
            op=OP.name,
            problem=problem_fields(problem),
            config=config.as_dict(),
            time_us=1.5,
            spread_us=0.25,
            default_time_us=2.0,
            error=0.0,
            source=fingerprint(OP.plan(problem, device, config)),
            versions={},
        )

    def store(device, *entries, where=None):
        with (where or user_store()).update(device) as results:
            results.put(*entries)
        autotune.dispatch.forget_choices()

    return SimpleNamespace(
        op=OP, reverse=reverse, dispatch=dispatch, described=described, entry=entry, store=store
    )
