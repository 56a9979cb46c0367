"""The family `buggy`: an op for each mistake in bugs.cu, and for each that Python can make."""

import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import autotune
from autotune import Algorithm, Config, Launch, Op, Plan, Signature, Source, Tensor, Tolerance

SOURCE = Source(Path(__file__).with_name("bugs.cu"))


@dataclass(frozen=True)
class Twice:
    n: int


def plan(problem, device, bug):
    return Plan([Launch(SOURCE.kernel("twice", BUG=bug), 1, 64, ("x", "y", problem.n))])


def tensors(problem):
    vector = Tensor((problem.n,), "float32")
    return Signature({"x": vector}, {"y": vector})


def op(name, *bugs, plan=plan, **more):
    algorithms = {"staged": Algorithm(plan, {"bug": bugs or (name,)})}
    samples = [Twice(64), Twice(7)]
    return replace(
        Op(name, Twice, tensors, lambda _, x: 2 * x, algorithms, samples=samples), **more
    )


def choosy(problem, device, bug):
    autotune.require(bug == "none" and device.alignment == 16, "not wanted")
    return plan(problem, device, bug)


def raising(problem, *args, **kwargs):
    return problem.n // 0


def exiting(problem, device, bug):
    return plan(problem, device, bug) if bug == "none" else sys.exit(0)


def odd_tensors(shape=(1,), dtype="float32", **scalars):
    return lambda problem: Signature({}, {"y": Tensor(shape, dtype)}, scalars)


def odd_plan(**changes):
    def changed(problem, device, bug):
        return Plan([replace(plan(problem, device, bug).launches[0], **changes)])

    return changed


KERNEL_BUGS = [
    *("none", "wrong_value", "unwritten", "overrun", "modified_input", "ignores_alignment"),
    *("last_bit_varies", "missing_barrier", "shared_overrun", "shared_unwritten", "stray_read"),
    *("endless", "undeclared"),
]


@autotune.hookimpl
def autotune_families():
    ops = [
        *map(op, KERNEL_BUGS),
        op("last_value", "none", "last_bit_differs", "unwritten"),
        op("same_bits", "none", "last_bit_differs", check=lambda _: Tolerance(same_bits=True)),
        op("unrepeatable", "last_bit_varies", check=lambda _: Tolerance(repeatable=False)),
        op("choosy", "none", "overrun", plan=choosy),
        op("plan_raises", "none", plan=raising),
        op("reference_raises", "none", reference=raising),
        op("plan_exits", "none", "overrun", plan=exiting),
        op("reference_exits", "none", reference=lambda _, x: sys.exit(0)),
        op("plan_hangs", "none", plan=lambda problem, device, bug: time.sleep(60)),
        op("bare_tolerance", "none", check=lambda _: 1e-3),
        op("bare_work", "none", work=lambda problem: problem.n),
        op("reads_too_much", "none", reads=lambda _: 2**40),
        op("rereads_output", "none", rereads=lambda _: ["y"]),
        op("default_algorithm", "none", default=lambda *_: [Config("stagd")]),
        op("default_parameter", "none", default=lambda *_: [Config("staged", bugs="none")]),
        op("plan_forgets", "none", plan=lambda problem, device, bug: None),
        op("float_grid", "none", plan=odd_plan(grid=1.0)),
        op("list_args", "none", plan=odd_plan(args=["x", "y", 7])),
        op("bare_shape", "none", tensors=odd_tensors(7)),
        op("c_dtype", "none", tensors=odd_tensors(dtype="float")),
        op("python_scalar", "none", tensors=odd_tensors(a=2.0)),
        op("no_samples", "none", samples=()),
    ]
    return [autotune.Family("buggy", ops)]
