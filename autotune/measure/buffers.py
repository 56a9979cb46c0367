"""A problem's buffers on the device."""

from collections.abc import Callable, Mapping
from functools import partial

from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory, Timer
from autotune.contract import DeviceError, Plan, Signature
from autotune.measure.fixture import HostArray
from autotune.measure.timing import REPLAY_US, operand_sets, steady_timer

_ALLOCATOR_ALIGNMENT = 512  # that of CuPy's arrays and PyTorch's tensors


def require_room(backend: Backend, nbytes: int) -> None:
    if nbytes > (free := backend.free_bytes()):
        raise DeviceError(
            f"the problem is too large for {backend.device.name}: "
            f"it needs {nbytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
        )


def uploaded(backend: Backend, array: HostArray) -> Memory:
    memory = backend.allocate(array.nbytes)
    backend.upload(memory, array)
    return memory


class RotatingBuffers:
    """Sets of operands that together exceed the L2, for timing."""

    def __init__(
        self, backend: Backend, signature: Signature, inputs: Mapping[str, Memory]
    ) -> None:
        self._backend = backend
        self._signature = signature
        self._inputs = inputs
        count = operand_sets(backend.device, signature.bytes_read + signature.bytes_written)
        self.sets: list[dict[str, Memory]] = [{} for _ in range(count)]
        for name, tensor in signature.tensors.items():
            pitch = tensor.nbytes + -tensor.nbytes % _ALLOCATOR_ALIGNMENT
            slab = backend.allocate(count * pitch)  # hundreds of allocations would be slow
            for index, operands in enumerate(self.sets):
                operands[name] = slab.part(index * pitch, tensor.nbytes)
        self.restore()

    def restore(self) -> None:
        for operands in self.sets:
            for name, pristine in self._inputs.items():
                self._backend.copy(operands[name], pristine)

    def caller(self, program: Program, plan: Plan) -> Callable[[int], None]:
        """A function that launches `program` on the set with a given number."""
        backend, scalars = self._backend, self._signature.scalars
        if self._inputs.keys() & self._signature.outputs.keys():
            self.restore()
        workspace = {name: backend.allocate(part.nbytes) for name, part in plan.workspace.items()}

        def call(index: int) -> None:
            buffers = self.sets[index % len(self.sets)] | workspace
            addresses = {name: memory.address for name, memory in buffers.items()}
            program.launch({**addresses, **scalars}, backend.stream)

        return call

    def rough_us(self, program: Program, plan: Plan, calls: int) -> float:
        """A time from a few calls, which includes some microseconds for starting them."""
        timer = self._backend.timer(self.caller(program, plan), calls)
        return min(timer(2 if self._backend.device.is_gpu else 1))  # one may wait for the host

    def timer(
        self,
        program: Program,
        plan: Plan,
        call_us: float | None = None,
        replay_us: float = REPLAY_US,
    ) -> Timer:
        """A timer for `program`. Pass `call_us` if its rough time is known."""
        if call_us is None:
            call_us = self.rough_us(program, plan, 2 if self._backend.device.is_gpu else 1)
        make_timer = partial(self._backend.timer, self.caller(program, plan))
        return steady_timer(make_timer, len(self.sets), call_us, replay_us)
