"""The stored results of a kernel on every card, as C++ needs them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from autotune.accuracy.expected import bounds_of, limits_of
from autotune.contract import DTYPES, Config, Device, Op, Rejected, Tolerance, numpy_dtype
from autotune.cpp.launches import host_type
from autotune.cpp.text import braced
from autotune.dispatch.choice import first_accepted
from autotune.dispatch.stored import pinned_results
from autotune.kernels.arguments import covers
from autotune.kernels.declaration import Declaration
from autotune.kernels.header.parameters import Leaf, Parameters, stored_problem
from autotune.kernels.header.variants import Variant
from autotune.kernels.problem import KernelProblem
from autotune.store import Entry, user_store
from autotune.store.records import Comparison


@dataclass(frozen=True)
class Tuned:
    device: Device
    label: str
    leaves: list[Leaf]
    standing: str
    """One of C++'s `Standing`."""
    comparison: Comparison
    winner: Variant | None
    first: Variant | None
    types: dict[str, str]

    def bounds(self, leaf: Leaf) -> str:
        """The `Bounds` of an array that the kernel writes."""
        if any(covers(name, leaf.name) for name in self.comparison.unchecked):
            return "{}"
        dtype = DTYPES[str(leaf.dtype)].part or str(leaf.dtype)
        relative, floor, absolute = bounds_of(dtype, Tolerance(**self.comparison.tolerance))
        read = f"numbers_in<{host_type(numpy_dtype('uint8' if dtype == 'bool' else dtype))}>"
        if not (DTYPES[dtype].is_float and (relative or floor or absolute)):
            return braced([read, 0, 0, absolute])
        limits = limits_of(dtype)
        figures = relative, floor, absolute + float(limits.smallest_subnormal), limits.eps
        return braced([read, *(float(np.float64(x)).hex() for x in figures)])


def stored_for(op: Op[KernelProblem]) -> list[tuple[Device, Entry]]:
    """As for dispatch, a pin takes the place of the user's cache."""
    files = [pin] if (pin := pinned_results()) else user_store().read_all()
    return [(x.device, entry) for x in files for entry in x.entries if entry.op == op.name]


def tuned_on_gpus(kernel: Declaration, op: Op[KernelProblem]) -> Iterator[Tuned]:
    stored = [(device, entry) for device, entry in stored_for(op) if device.is_gpu]
    for device, entry in stored:
        problem, config = stored_problem(entry.problem), Config.from_dict(entry.config)
        variant = partial(Variant, kernel, op, problem, device)
        alike = (x for other, x in stored if other.architecture == device.architecture)
        wrong = {each for x in alike for each in x.known_wrong.values()}
        first = first_accepted(op, problem, device, lambda x: str(x) not in wrong, variant)  # noqa: B023
        try:
            winner = variant(config)
        except Rejected:  # The kernel's constraints have changed since.
            continue
        standing = "stale" if entry.why_stale(op, problem, device) else "current"
        standing = "failed" if entry.why_failed(op, problem, device) else standing
        yield Tuned(
            device,
            problem.label,
            Parameters(kernel, problem).leaves,
            standing,
            entry.comparison or Comparison(),
            None if standing == "failed" else winner,
            variant(first) if first and standing != "failed" else None,
            winner.types,
        )
