"""Times other libraries, through PyTorch, by the method used for our own kernels."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from autotune.backends.protocol import Backend, Memory, Reset, Timer
from autotune.contract import Peer, UsageError
from autotune.measure.buffers import RotatingBuffers
from autotune.measure.timing import steady_timer, wall_clock_timer

try:
    import torch
except ImportError:
    raise UsageError("--peers needs PyTorch: pip install torch") from None


class PeerBuffers:
    """The inputs as PyTorch tensors, which rotate as those of `ours` do."""

    def __init__(self, backend: Backend, ours: RotatingBuffers) -> None:
        self._backend: Any = backend
        self._ours, self._stream = ours, None
        if backend.device.is_gpu:
            self._stream = torch.cuda.ExternalStream(backend.stream, backend.name)
        if "torch._dynamo" in sys.modules:  # Importing it takes seconds.
            torch.compiler.reset()  # Each problem gets code compiled for its own shapes.
        with torch.cuda.stream(self._stream):
            self._pristine = {name: self._tensor(name) for name in ours.inputs}
            self._sets = [self._copies(self._pristine) for _ in range(ours.sets)]

    def timer(self, peer: Peer, *, wall_clock: bool = False) -> Timer:
        with torch.cuda.stream(self._stream), torch.no_grad():
            trial = self._copies(self._pristine)
            peer(**trial)()
            changed = [name for name, x in trial.items() if x._version]
            # As for our kernels, each call of a sample has its own copy of an in-place operand.
            count = self._ours.most_calls if changed else len(self._sets)
            sets = [self._sets[n % len(self._sets)] | self._copies(changed) for n in range(count)]
            call = self._warmed_up([peer(**inputs) for inputs in sets])

        def reset(calls: int) -> None:
            with torch.cuda.stream(self._stream):
                for inputs, name in itertools.product(sets[:calls], changed):
                    inputs[name].copy_(self._pristine[name])

        def make_timer(calls: int) -> Timer:
            timer: Callable[..., Timer] = self._graph_timer if self._stream else self._backend.timer
            return timer(call, calls, partial(reset, calls) if changed else None)

        if wall_clock:
            return wall_clock_timer(self._backend, call, partial(reset, 1) if changed else None)
        (call_us,) = make_timer(min(2, self._ours.most_calls))(1)
        return steady_timer(make_timer, len(self._sets), call_us, most_calls=self._ours.most_calls)

    def _tensor(self, name: str) -> torch.Tensor:
        memory, tensor = self._ours.inputs[name], self._ours.signature.inputs[name]
        dtype, device = getattr(torch, tensor.dtype), self._backend.name
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype, device=device)
        self._backend.copy(Memory(copy.data_ptr(), memory.nbytes), memory)
        return copy

    def _copies(self, names: Iterable[str]) -> dict[str, torch.Tensor]:
        return {name: self._tensor(name) for name in names}

    def _warmed_up(self, calls: Sequence[Callable[[], object]]) -> Callable[[int], None]:
        # Results are held for a whole rotation, or the allocator would reuse one cached buffer.
        results: list[object] = [None] * len(self._sets)

        def call(index: int) -> None:
            results[index % len(results)] = None
            with torch.cuda.stream(self._stream), torch.no_grad():
                results[index % len(results)] = calls[index % len(calls)]()

        for index in range(max(len(calls), 2)):
            call(index)
        self._backend.synchronize()
        return call

    def _graph_timer(self, call: Callable[[int], None], count: int, reset: Reset) -> Timer:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            for index in range(count):
                call(index)

        def replay(operands: object = call) -> None:  # The default keeps the operands alive.
            with torch.cuda.stream(self._stream):
                graph.replay()

        timer: Timer = self._backend.replay_timer(replay, count, reset)
        return timer
