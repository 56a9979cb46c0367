"""A problem's buffers on the device."""

from collections.abc import Callable, Mapping
from functools import partial

from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory, Timer
from autotune.contract import DeviceError, Plan, Signature
from autotune.tuning.fixture import HostArray
from autotune.tuning.timing import operand_sets, steady_timer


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


class Rotation:
    """Sets of operands that together exceed the L2, for timing."""

    def __init__(
        self, backend: Backend, signature: Signature, inputs: Mapping[str, Memory]
    ) -> None:
        self._backend = backend
        self._signature = signature
        self._inputs = inputs
        count = operand_sets(backend.device, signature.bytes_read + signature.bytes_written)
        self.sets = [
            {name: backend.allocate(tensor.nbytes) for name, tensor in signature.tensors.items()}
            for _ in range(count)
        ]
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

    def timer(self, program: Program, plan: Plan, call_us: float | None = None) -> Timer:
        """A timer for `program`. Pass `call_us` if its rough time is known."""
        make_timer = partial(self._backend.timer, self.caller(program, plan))
        if call_us is None:
            (call_us,) = make_timer(2 if self._backend.device.is_gpu else 1)(1)
        return steady_timer(make_timer, len(self.sets), call_us)
