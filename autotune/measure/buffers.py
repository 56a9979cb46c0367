"""The device buffers that candidates are timed on."""

from collections.abc import Callable, Mapping
from functools import partial

from autotune.accuracy import HostArray
from autotune.backends.program import Program
from autotune.backends.protocol import Backend, Memory, Reset, Timer
from autotune.contract import Plan, ResourceError, Signature
from autotune.measure.candidate import Runner
from autotune.measure.timing import MOST_CALLS, REPLAY_US, Unthrottled, operand_sets, steady_timer

_ALLOCATOR_ALIGNMENT = 512  # CuPy's arrays and PyTorch's tensors are aligned like this.
_IN_PLACE_L2_MULTIPLE = 16  # This bounds the memory for the copies of in-place operands.


def require_room(backend: Backend, nbytes: int) -> None:
    if nbytes > (free := backend.free_bytes()):
        raise ResourceError(
            f"the problem is too large for {backend.device.name}: "
            f"it needs {nbytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
        )


def uploaded(backend: Backend, array: HostArray) -> Memory:
    memory = backend.allocate(array.nbytes)
    backend.upload(memory, array)
    return memory


class RotatingBuffers:
    """Sets of operands that together exceed the L2, so that no call finds its data cached.

    An operand that works in place has a copy for each call of a sample, and all the copies are
    restored before each sample. So no call is timed on the output of another.

    If `warm`, there is one copy of everything, and each call takes up where the last left off.
    """

    def __init__(
        self,
        backend: Backend,
        signature: Signature,
        inputs: Mapping[str, Memory],
        warm: bool = False,
    ) -> None:
        self._backend, self.signature, self.inputs = backend, signature, inputs
        self._in_place = inputs.keys() & signature.outputs.keys()
        self._warm, self._unthrottled = warm, Unthrottled(backend.is_throttled)
        nbytes = signature.bytes_read + signature.bytes_written
        self.sets = 1 if warm else operand_sets(backend.device, nbytes)
        self.most_calls = 2 * MOST_CALLS
        """How many calls one sample may make."""
        if not warm and (nbytes := sum(_pitch(inputs[name].nbytes) for name in self._in_place)):
            room = min(_IN_PLACE_L2_MULTIPLE * backend.device.l2_bytes, backend.free_bytes() // 4)
            self.most_calls = max(min(room // nbytes, self.most_calls) // self.sets, 1) * self.sets
        # Each operand's copies share one allocation, since hundreds of them would be slow.
        self._slabs = {
            name: backend.allocate(self._copies(name) * _pitch(tensor.span_bytes))
            for name, tensor in signature.tensors.items()
        }
        for name in inputs:
            self._restore(name, self._copies(name))

    def caller(self, program: Runner, plan: Plan) -> Callable[[int], None]:
        """A function that launches `program` as the call with a given number."""
        backend, scalars = self._backend, self.signature.scalars
        workspace = {name: backend.allocate(part.nbytes) for name, part in plan.workspace.items()}
        rotations = [
            (name, self._slabs[name].address, _pitch(tensor.span_bytes), self._copies(name))
            for name, tensor in self.signature.tensors.items()
        ]

        def call(index: int) -> None:
            addresses = {name: first + index % n * pitch for name, first, pitch, n in rotations}
            addresses |= {name: memory.address for name, memory in workspace.items()}
            program.launch({**addresses, **scalars}, backend.stream)

        return call

    def resetter(self, calls: int) -> Reset:
        """What restores the in-place operands for a sample of that many calls, if there are any."""

        def reset() -> None:
            for name in self._in_place:
                self._restore(name, min(calls, self._copies(name)))

        return reset if self._in_place else None

    def rough_us(self, program: Runner, plan: Plan, calls: int) -> float:
        """A time from a few calls, which includes some microseconds for starting them."""
        timer = self._timer(program, self.caller(program, plan), min(calls, self.most_calls))
        # On a GPU, either of two samples may have waited for the host.
        return min(timer(2 if self._backend.device.is_gpu else 1))

    def timer(
        self,
        program: Runner,
        plan: Plan,
        call_us: float | None = None,
        replay_us: float = REPLAY_US,
    ) -> Timer:
        """A timer for `program`. Pass `call_us` if its rough time is known."""
        if call_us is None:
            call_us = self.rough_us(program, plan, 2 if self._backend.device.is_gpu else 1)
        make_timer = partial(self._timer, program, self.caller(program, plan))
        return steady_timer(make_timer, self.sets, call_us, replay_us, self.most_calls)

    def _timer(self, program: Runner, call: Callable[[int], None], calls: int) -> Timer:
        is_foreign = not isinstance(program, Program)
        timer = self._backend.timer(call, calls, self.resetter(calls), foreign=is_foreign)
        return self._unthrottled(timer)

    def _copies(self, name: str) -> int:
        return self.most_calls if name in self._in_place and not self._warm else self.sets

    def _restore(self, name: str, copies: int) -> None:
        """Fill the first copy from the input, and the rest by doubling what is filled."""
        slab, pristine = self._slabs[name], self.inputs[name]
        self._backend.copy(slab, pristine)
        filled, end = _pitch(pristine.nbytes), copies * _pitch(pristine.nbytes)
        while (nbytes := min(filled, end - filled)) > 0:
            self._backend.copy(slab.part(filled, nbytes), slab.part(0, nbytes))
            filled += nbytes


def _pitch(nbytes: int) -> int:
    return nbytes + -nbytes % _ALLOCATOR_ALIGNMENT
