"""Times other libraries, through PyTorch, by the method used for our own kernels."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotune.backends.protocol import Backend, Timer
from autotune.contract import Peer, UsageError
from autotune.measure.fixture import HostArray
from autotune.measure.timing import steady_timer

try:
    import torch
except ImportError:
    raise UsageError("--peers needs PyTorch: pip install torch") from None


class PeerBuffers:
    """Sets of inputs as PyTorch tensors."""

    def __init__(self, backend: Backend, inputs: Mapping[str, HostArray], sets: int) -> None:
        self._backend: Any = backend
        self._stream = None
        if backend.device.is_gpu:
            self._stream = torch.cuda.ExternalStream(backend.stream, backend.name)
        if "torch._dynamo" in sys.modules:  # which takes seconds to import
            torch.compiler.reset()  # each problem gets code compiled for its own shapes
        with torch.cuda.stream(self._stream):
            first = {name: _tensor(array).to(backend.name) for name, array in inputs.items()}
            self._sets = [{name: x.clone() for name, x in first.items()} for _ in range(sets)]

    def caller(self, peer: Peer) -> Callable[[int], None]:
        """A warmed-up function that runs the peer on the set with a given number."""
        with torch.cuda.stream(self._stream), torch.no_grad():
            calls = [peer(**inputs) for inputs in self._sets]
        # Results are held for a whole rotation, or the allocator would reuse one cached buffer.
        results: list[object] = [None] * len(calls)

        def call(index: int) -> None:
            slot = index % len(calls)
            results[slot] = None
            with torch.cuda.stream(self._stream), torch.no_grad():
                results[slot] = calls[slot]()

        for index in range(max(len(calls), 2)):
            call(index)
        self._backend.synchronize()
        return call

    def timer(self, call: Callable[[int], None]) -> Timer:
        def make_timer(count: int) -> Timer:
            return (
                self._graph_timer(call, count) if self._stream else self._backend.timer(call, count)
            )

        (call_us,) = make_timer(2)(1)
        return steady_timer(make_timer, len(self._sets), call_us)

    def _graph_timer(self, call: Callable[[int], None], count: int) -> Timer:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream):
            for index in range(count):
                call(index)

        def replay(operands: object = call) -> None:  # the default keeps the operands alive
            with torch.cuda.stream(self._stream):
                graph.replay()

        timer: Timer = self._backend.replay_timer(replay, count)
        return timer


def _tensor(array: HostArray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
