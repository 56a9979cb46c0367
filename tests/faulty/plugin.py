"""A plugin that goes wrong on request. A problem lists its candidates, in the order to try them."""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import autotune
from autotune import Algorithm, Config, Launch, Op, Plan, Signature, Source, Tensor

FILE = Path(__file__)
SOURCE = Source(FILE.with_name("twice.cu"))

# In the order of `Fault`, and of the values of FLAW.
AT_RUN_TIME = (
    "sound",
    "skips",
    "yields_nan",
    "one_wrong",
    "overruns",
    "underruns",
    "writes_input",
    "trusts_workspace",
    "illegal_address",
    "endless",
)
AT_COMPILE_TIME = ("sound", "bad_syntax", "endless_compile", "static_shared")
IN_THE_PLAN = ("dynamic_shared", "out_of_memory", "missing_argument", "raises", "exits", "hangs")


@dataclass(frozen=True)
class Twice:
    candidates: tuple[str, ...] = ("sound",)
    batch: int = 1000
    dtype: str = "float32"
    reference: str = "sound"
    tensors: str = "sound"


def misbehave(how):
    if how == "raises":
        raise KeyError("tile")
    if how == "exits":
        sys.exit(3)
    while how == "hangs":
        time.sleep(0.01)


def tensors(problem):
    misbehave(problem.tensors)
    vector = Tensor((problem.batch,), problem.dtype)
    return Signature({"x": vector}, {"y": vector})


def reference(problem, x):
    misbehave(problem.reference)
    return 2 * x[1:] if problem.reference == "misshapen" else 2 * x


def plan(problem, device, fault, output="y"):
    autotune.require(fault in problem.candidates, "it is not a candidate")
    misbehave(fault)
    flaw = AT_COMPILE_TIME.index(fault) if fault in AT_COMPILE_TIME else 0
    code = AT_RUN_TIME.index(fault) if fault in AT_RUN_TIME else 0
    args = ("x", output, "scratch", None, np.int64(problem.batch), code)
    launch = Launch(
        SOURCE.kernel("twice", FLAW=flaw),
        grid=8,
        block=128 if device.is_gpu else 1,
        args=args[:-1] if fault == "missing_argument" else args,
        shared_bytes=device.shared_bytes + 1 if fault == "dynamic_shared" else 0,
    )
    # More than any address space holds, so the allocation fails without taking anything.
    scratch = Tensor((2**46 if fault == "out_of_memory" else problem.batch,), "float32")
    # The sound candidate is the slowest, so only the checks can make it win.
    repeats = 4 if fault == "sound" and output == "y" else 1
    return Plan([launch] * repeats, {"scratch": scratch})


def in_order(problem, device):
    return [Config("loop", fault=fault) for fault in problem.candidates]


SPACE = {"fault": (*AT_RUN_TIME, *AT_COMPILE_TIME[1:], *IN_THE_PLAN)}

TWICE = Op("twice", Twice, tensors, reference, {"loop": Algorithm(plan, SPACE)}, default=in_order)

IN_PLACE = Op(
    "twice_in_place",
    Twice,
    lambda problem: Signature(tensors(problem).inputs, tensors(problem).inputs),
    lambda problem, x: np.multiply(x, 2, out=x),
    {"loop": Algorithm(lambda problem, device, fault: plan(problem, device, fault, "x"), SPACE)},
    default=in_order,
)


@autotune.hookimpl
def autotune_families():
    return [autotune.Family("faulty", [TWICE, IN_PLACE], [{"id": "plain", "op": "twice"}])]
