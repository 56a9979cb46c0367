"""The family `buggy`: an op for each mistake in bugs.cu, and for each that Python can make."""

from dataclasses import dataclass, replace
from pathlib import Path

import autotune
from autotune import Algorithm, Launch, Op, Plan, Signature, Source, Tensor, Tolerance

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
        op("no_samples", "none", samples=()),
    ]
    return [autotune.Family("buggy", ops)]
