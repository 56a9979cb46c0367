"""Stand-ins for tensors, which record what FX's own would misread, or else refuse it."""

import dis
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from torch import Tensor, fx

_PROPERTIES = ("shape", "ndim", "dtype", "device")


class Untraceable(Exception):
    """The code does something that a graph would not repeat."""


def refuse(*operands: object) -> NoReturn:
    raise Untraceable


class Tracer(fx.proxy.GraphAppendingTracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Value(node, self)


class _Value(fx.Proxy):
    """Stands in for a tensor, or for whatever else a step returns."""

    # Text, or a look-up in a set or a dict, would describe the stand-in and not the value.
    __repr__ = __hash__ = refuse

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return _call(self, getattr, self, name)
        if not callable(getattr(Tensor, name, None)):
            raise AttributeError(name)  # such as `data`, whose `+=` would go unseen
        return _Method(self, name)

    def __iter__(self) -> Iterator[fx.Proxy]:
        """Only `a, b = value` says how many items there are. The value may have no indices."""
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        assert caller is not None
        *_, step = (x for x in dis.get_instructions(caller.f_code) if x.offset <= caller.f_lasti)
        if step.opname != "UNPACK_SEQUENCE":
            raise Untraceable
        items = _call(self, tuple, self)
        return (_call(self, operator.getitem, items, index) for index in range(step.argval))

    def __rpow__(self, base: Any) -> fx.Proxy:
        return _call(self, pow, base, self)  # FX would write `-1 ** x` for `(-1) ** x`


class _Method(_Value, fx.proxy.Attribute):
    """A method, or a field that has the name of one."""


def _call(value: fx.Proxy, function: Callable[..., Any], *args: Any) -> fx.Proxy:
    return value.tracer.create_proxy("call_function", function, args, {})


def _record_in_place(name: str) -> None:
    """Teach `_Value` one augmented assignment."""
    operation = getattr(operator, f"i{name}")

    def in_place(x: Any, other: Any) -> Any:
        # Given `operation` itself, FX would write `x += other`, and so rebind an int's aliases.
        return operation(x, other)

    in_place.__name__ = f"{name}_"  # Patterns go by this name, which is the tensor method's.
    setattr(_Value, f"__i{name}__", lambda x, other: _call(x, in_place, x, other))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _record_in_place(_name)
for _name in ("and", "or", "xor", "lshift", "rshift"):
    _record_in_place(_name)
