"""Copies operands into a kernel's `__constant__` variables before each launch.

Those variables belong to the loaded module, so launches that could run at the same time must not
share one. Each stream and each captured graph gets an instance of the module to itself, and the
instance of a graph that is gone goes to a later one.
"""

import os
import threading
from collections.abc import Hashable, Mapping

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary
from autotune.backends.pointers import UserTensor, require_elements
from autotune.backends.protocol import GRAPH, Backend, Memory, Step
from autotune.contract import AutotuneError, Launch, Tensor

_lock = threading.Lock()  # Threads that share a stream must not come between a copy and its launch.
_written: dict[Hashable, int] = {}
"""How many bytes of each instance's variables the latest operands have changed."""


def _replace_lock() -> None:
    """The thread that held it does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_replace_lock)


def bind_with_constants(
    backend: Backend,
    binary: Binary,
    launch: Launch,
    arguments: ArgumentBlock,
    buffers: Mapping[str, Tensor],
) -> Step:
    """As `Backend.bind`. It adds a slot to `arguments` for each operand that is copied."""
    copies = [
        checked_copy(binary, launch, variable, name, buffers)
        for variable, name in launch.constants.items()
    ]
    sources = [[0] for _ in copies]
    arguments.slots += zip(launch.constants.values(), sources, strict=True)
    bound: dict[Hashable, tuple[Step, list[int]]] = {}
    stream_slot = [0]

    def bind(queue: Hashable) -> tuple[Step, list[int]]:
        # A graph's replays bypass `restore`, so there each length has an instance too.
        is_graph = isinstance(queue, tuple) and queue[0] == GRAPH
        instance = queue, tuple(copies if is_graph else launch.constants)
        addresses = [backend.address_of(binary, symbol, instance) for symbol, _ in copies]
        return backend.bind(binary, launch, arguments, instance), addresses

    def restore(symbol: str, address: int, nbytes: int, stream: int) -> None:
        """Past a short operand, a variable has its initial values, and not a longer one's."""
        if (excess := _written.get(key := (backend.name, address), 0) - nbytes) > 0:
            initial = backend.address_of(binary, symbol, None)
            backend.copy(Memory(address + nbytes, excess), Memory(initial + nbytes, excess), stream)
        _written[key] = nbytes

    def enqueue() -> None:
        (stream,) = stream_slot
        queue = backend.queue_of(stream)
        with _lock:
            launch_kernel, addresses = bound.get(queue) or bound.setdefault(queue, bind(queue))
            for (symbol, nbytes), address, (source,) in zip(
                copies, addresses, sources, strict=True
            ):
                backend.copy(Memory(address, nbytes), Memory(source, nbytes), stream)
                restore(symbol, address, nbytes, stream)
            launch_kernel(stream)

    return Step(enqueue, stream_slot)


def checked_copy(
    binary: Binary, launch: Launch, variable: str, name: str, buffers: Mapping[str, Tensor]
) -> tuple[str, int]:
    """The symbol of `variable`, and the number of bytes that the operand `name` puts in it."""
    sizes, symbol = dict(binary.constants), variable
    if "::" in variable:
        symbol = f"_ZN{''.join(f'{len(part)}{part}' for part in variable.split('::'))}E"
    if symbol not in sizes:
        known = ", ".join(sorted(each for each in sizes if each[0] not in "_$")) or "none"
        raise AutotuneError(
            f"the source of {launch.kernel.name} has no __constant__ variable {variable!r} that is "
            f"neither static nor const; at file scope it has {known}"
        )
    if name not in buffers:
        raise AutotuneError(f"the plan copies {name!r}, which is not in {list(buffers)}")
    if isinstance(tensor := buffers[name], UserTensor):
        pointee = dict(binary.variables or ()).get(variable)
        require_elements(name, tensor.element, pointee, f"__constant__ {variable} holds")
    if (nbytes := buffers[name].nbytes) > sizes[symbol]:
        raise AutotuneError(
            f"{name} has {nbytes:,} bytes, but __constant__ {variable} holds {sizes[symbol]:,}"
        )
    return symbol, nbytes
