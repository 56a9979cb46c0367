"""Sends a user's code to a worker by value, as it is in this process and not as it is on disk.

So the worker imports none of the user's modules, which need no main guard and may be a notebook's.
"""

import functools
import inspect
import io
import linecache
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from autotune.contract import UsageError
from autotune.functions.modules import is_users
from autotune.functions.reach import Reach, is_jitted

_CACHED_FUNCTION = type(functools.cache(print))
_JIT_OPTIONS = (
    "version",
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "debug",
    "noinline",
)
_lock = threading.RLock()  # cloudpickle's list of modules to send by value is global.


@dataclass(frozen=True)
class Shipment:
    label: str
    content: bytes

    @classmethod
    def of(
        cls, label: str, value: object, place_of: Callable[[object], object] = lambda _: None
    ) -> "Shipment":
        """An object for which `place_of` gives something stays behind, and that goes instead."""
        reach = Reach(value)
        pickler = _Pickler(file := io.BytesIO(), reach.names | reach.members, place_of)
        with _lock:
            try:
                pickler.dump(value)
            except (TypeError, ValueError, AttributeError, RuntimeError, pickle.PickleError) as why:
                raise UsageError(f"{label} cannot be sent to a worker process: {why}") from None
            finally:
                for module in pickler.registered:
                    cloudpickle.unregister_pickle_by_value(module)
        return cls(label, file.getvalue())

    def load(self, at: Callable[[Any], object] | None = None) -> Any:
        """`at` gives the object for each place."""
        unpickler = _Unpickler(io.BytesIO(self.content))
        unpickler.at = at
        try:
            return unpickler.load()
        except (ImportError, AttributeError) as why:
            raise UsageError(f"{self.label} cannot be loaded in a worker process: {why}") from None


@functools.lru_cache(maxsize=16)
def loaded(shipment: Shipment) -> Any:
    """The same object each time, so that it keeps what it has compiled."""
    return shipment.load()


class _Unpickler(pickle.Unpickler):
    at: Any

    def persistent_load(self, place: Any) -> Any:
        return self.at(place)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(
        self, file: io.BytesIO, names: set[str], place_of: Callable[[object], object]
    ) -> None:
        self._names, self._place_of = names, place_of
        self.registered: list[ModuleType] = []
        super().__init__(file)

    def persistent_id(self, value: object) -> object:
        return self._place_of(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and is_users(value):
            mentioned = {name: x for name, x in vars(value).items() if name in self._names}
            return ModuleType, (value.__name__,), mentioned
        if is_jitted(value):
            return _reduce_jitted(value)
        if isinstance(value, FunctionType | type | _CACHED_FUNCTION) and is_users(
            module := sys.modules.get(value.__module__)
        ):
            if isinstance(value, _CACHED_FUNCTION):
                return _cached, (value.__wrapped__, value.cache_parameters())
            if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_jitted(kernel: Any) -> Any:
    function = kernel.fn
    if function.__module__.partition(".")[0] == "triton":
        return getattr, (sys.modules[function.__module__], function.__name__)
    if hasattr(kernel, "src"):
        source = kernel.raw_src, kernel.starting_line_number, kernel.src
        options = {name: getattr(kernel, name) for name in _JIT_OPTIONS if hasattr(kernel, name)}
        options |= {"repr": kernel._repr} if options else {}
    else:  # Triton's interpreter reads the source only when it runs.
        source, options = (*inspect.getsourcelines(function), None), kernel.kwargs
    # Triton reads annotations from the source, so it needs names that the bytecode does not.
    from_triton = {
        name: value
        for name, value in function.__globals__.items()
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "triton"
    }
    return _jitted, (type(kernel), function, options, from_triton, *source)


def _jitted(
    kind: Any,
    function: FunctionType,
    options: dict[str, Any],
    scope: dict[str, Any],
    lines: list[str],
    first_line: int,
    source: str | None,
) -> Any:
    file = function.__code__.co_filename
    linecache.cache[file] = 0, None, ["\n"] * (first_line - 1) + lines, file
    function.__globals__.update(scope)
    kernel = kind(function, **options)
    if source is None:
        kernel.rewrite()
    else:
        kernel._unsafe_update_src(source)
    return kernel
