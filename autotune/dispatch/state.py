"""A few words that stay on a device, and that an op updates from call to call."""

import os
import threading
import weakref
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from autotune.backends import choose_backend
from autotune.backends.program import Bound, Inlined
from autotune.backends.protocol import PER_THREAD_STREAM
from autotune.contract import Array
from autotune.dispatch.arrays import HOST, ArrayAdapter, adapter_for, device_name

_captured: set["State"] = set()
"""Never freed, because a graph may be replayed at any later time."""
_living: "weakref.WeakSet[State]" = weakref.WeakSet()


class State:
    """A small array for an op to change in place, such as a random generator's position.

    Pass it to a dispatcher as that input. It goes with arrays of any kind, and the calls that use
    it run in the order in which they were made, whatever their threads and streams. A call whose
    arrays are on another device waits while the values go there and back.
    """

    def __init__(self, values: np.ndarray[Any, Any], device: str = "auto") -> None:
        self.device = choose_backend(device)[0].name
        self._lock = threading.RLock()
        _living.add(self)
        self._array: Array = np.empty_like(values, order="C")
        if self.device != "cpu":
            self._array = _gpu_array(values, int(self.device.removeprefix("cuda:")))
        adapter = adapter_for("values", self._array)
        self._ordinal = adapter.ordinal(self._array)
        self._address = adapter.address(self._array)
        self._key = (State, self.device, values.shape, values.dtype)
        self.write(values)

    def read(self) -> np.ndarray[Any, Any]:
        """A copy of the values, once the device has finished its work."""
        with self._lock:
            self._synchronize()
            if self._ordinal == HOST:
                return np.array(self._array)
            with self._array.device:
                return np.array(self._array.get())

    def write(self, values: np.ndarray[Any, Any]) -> None:
        """Replace the values in place, so that captured graphs see the new ones."""
        with self._lock:
            self._synchronize()
            if self._ordinal == HOST:
                self._array[...] = values
            else:
                with self._array.device:  # CuPy copies on a stream of the current device.
                    self._array.set(values)
            self._synchronize()

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.read(), self.device)

    def _synchronize(self) -> None:
        if self._ordinal != HOST:
            self._array.device.synchronize()
        # The last stream to use the state, outside a capture (False) and inside one (True).
        self._streams: dict[bool, tuple[int, object]] = {}
        self._last_use: Any = None  # An event takes the place of a per-thread stream.

    def _wait_for_last_use(self, adapter: ArrayAdapter, stream: int) -> None:
        """Make the current stream wait for the last one that used this state."""
        if capturing := _is_capturing(stream):
            _captured.add(self)
        elif self._last_use:
            _cuda().runtime.streamWaitEvent(stream, self._last_use.ptr)
            self._last_use = None
        last, _ = self._streams.get(capturing, (None, None))
        if stream != last:
            if last is not None and _is_capturing(last) == capturing:
                event = _record(last)
                _cuda().runtime.streamWaitEvent(stream, event.ptr)
            self._streams[capturing] = stream, adapter.stream_owner(self._ordinal)

    def _record_last_use(self, stream: int) -> None:
        """No other thread can name this one's default stream, so its use is recorded at once."""
        if not _is_capturing(stream):
            del self._streams[False]
            self._last_use = _record(stream)


def _replace_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    for state in _living:
        state._lock = threading.RLock()


os.register_at_fork(after_in_child=_replace_locks)


def inspect_state(state: object) -> tuple[object, Hashable]:
    """A state is its own value, since its address is known only during a launch.

    Anything else matches no call, so that it gets its error.
    """
    return state, state._key if isinstance(state, State) else object()


def backing_array(state: State) -> Array:
    return state._array


def with_state(position: int, adapter: ArrayAdapter, ordinal: int, launch: Bound) -> Inlined:
    """`launch`, given the address on the device `ordinal` in place of the state at `position`."""

    def launch_with_state(*given: Any) -> None:
        values = list(given)
        state: State = values[position]
        stream = values[-1]
        with state._lock:
            if ordinal == state._ordinal:
                state._wait_for_last_use(adapter, stream)
                values[position] = state._address
                launch(*values)
                if stream == PER_THREAD_STREAM:
                    state._record_last_use(stream)
            else:
                values[position] = copy = State(state.read(), device_name(ordinal))
                launch_with_state(*values)
                state.write(copy.read())

    return lambda scope, values, detour: (
        f"if {detour.condition}: return {detour.result}\n"
        f"    {scope.name(launch_with_state)}({', '.join(values)}, stream)"
    )


@cache
def _cuda() -> Any:
    import cupy

    return cupy.cuda


@cache
def _pool() -> Any:
    """Not CuPy's own, which could give a freed state to an array while a kernel still writes it."""
    return _cuda().MemoryPool()


def _gpu_array(like: np.ndarray[Any, Any], ordinal: int) -> Array:
    import cupy

    with cupy.cuda.Device(ordinal), cupy.cuda.Stream.null:
        return cupy.ndarray(like.shape, like.dtype, _pool().malloc(like.nbytes))


def _is_capturing(stream: int) -> bool:
    return bool(stream and _cuda().runtime.streamIsCapturing(stream))


def _record(stream: int) -> Any:
    event = _cuda().Event(disable_timing=True)
    _cuda().runtime.eventRecord(event.ptr, stream)
    return event
