"""The worker's side of a conformance test: everything that is asked of one run."""

from collections.abc import Sequence
from functools import cached_property

from autotune.backends import open_backend
from autotune.backends.binaries import Binary
from autotune.backends.cpu import CpuBackend
from autotune.backends.program import Program
from autotune.backends.protocol import Backend
from autotune.contract import WIDEST_ALIGNMENT, Plan
from autotune.measure.buffers import uploaded
from autotune.measure.checker import Checker, WrongResult
from autotune.measure.compare import Comparer
from autotune.measure.fixture import Fixture


def strictest(backend: Backend) -> Backend:
    """`backend`, with the sanitizers if it has any."""
    return backend if backend.device.is_gpu else CpuBackend(sanitize=True)


class Examiner:
    def __init__(self, device: str) -> None:
        self._backend = strictest(open_backend(device))

    @cached_property
    def _comparer(self) -> Comparer:
        """Made on first use, so that starting a worker disturbs no other job's timing."""
        return Comparer(open_backend(self._backend.name))

    def examine(
        self,
        fixture: Fixture,
        alignment: int,
        plan: Plan,
        binaries: Sequence[Binary],
        repeatable: bool,
    ) -> int:
        """A hash of the outputs' bits, or `WrongResult`."""
        program = Program(self._backend, plan, fixture.signature, binaries)
        checker = Checker(self._backend, self._comparer, fixture, alignment)
        first = checker.check(program, plan)
        others = checker.check_again(program, plan)
        if repeatable and any(other.digest != first.digest for other in others):
            raise WrongResult(
                "its result changes between runs; if it sums floats with atomics, "
                "declare Tolerance(repeatable=False)"
            )
        if alignment == WIDEST_ALIGNMENT and not self._backend.device.is_gpu:
            self._run_against_fences(program, plan, fixture)
        return first.digest

    def _run_against_fences(self, program: Program, plan: Plan, fixture: Fixture) -> None:
        """Guard bands absorb a stray read. Without them, one past the end of a buffer faults."""
        backend, signature = self._backend, fixture.signature
        tensors = {**signature.outputs, **plan.workspace}
        buffers = {name: backend.allocate(tensor.nbytes) for name, tensor in tensors.items()}
        buffers |= {name: uploaded(backend, array) for name, array in fixture.inputs.items()}
        addresses = {name: memory.address for name, memory in buffers.items()}
        program.launch({**addresses, **signature.scalars}, backend.stream)
