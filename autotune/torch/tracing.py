"""A module's forward pass as a graph, with the facts under which the two are the same.

`torch.fx.symbolic_trace` drops side effects, reads `+=` as `+` and freezes whatever Python state
it meets. Here the code runs against stand-ins for `self` and `torch`, with no other globals and no
builtins: all that it can do is recorded, and all that it can read becomes a fact to check later.
"""

import dis
import operator
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

Answer = TypeVar("Answer")

_SCALARS = (NoneType, bool, int, float, str)
_UNSEEN_OPCODES = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "IMPORT_NAME", "IS_OP"}
_STEPS = (nn.Conv2d, nn.BatchNorm2d)
_PROPERTIES = ("shape", "ndim", "dtype", "device")
_LIBRARIES = ("torch.nn.", "autotune.")
_NAMESPACES = (torch, nn, nn.functional)


class Untraceable(Exception):
    """The code does something that a graph would not repeat."""


class Trace:
    def __init__(self, root: nn.Module, inputs: int) -> None:
        self.graph = fx.Graph()
        self.members: dict[str, Any] = {}
        """The modules and tensors that the graph names."""
        self._facts: dict[tuple[Callable[..., object], tuple[Any, ...]], object] = {}
        self._tracer = _Tracer(self.graph)
        self._tests_for_none = self._may_hide_none = False
        self.is_complete = False
        values = [self.record("placeholder", f"x{index}") for index in range(inputs)]
        try:
            result = self.run(own_forward(root), _Module(self, root), *values)
            self.record("output", "output", result)
            # No stand-in is None, though the value that it stands for might be.
            self.is_complete = not (self._tests_for_none and self._may_hide_none)
        except Exception:  # the module's own forward runs instead, and raises any real error
            pass

    def ask(self, question: Callable[..., Answer], *subjects: Any) -> Answer:
        """The answer for now, which must stay the same for the graph to hold."""
        answer = self._facts[question, subjects] = question(*subjects)
        return answer

    def holds(self) -> bool:
        for (question, subjects), then in self._facts.items():
            now = question(*subjects)
            if now is not then and (type(now) is not type(then) or _differs(now, then)):
                return False
        return True

    def record(self, kind: str, target: Any, /, *args: Any, **kwargs: Any) -> fx.Proxy:
        return self._tracer.create_proxy(kind, target, args, kwargs)

    def name(self, member: object) -> str:
        name = f"member{len(self.members)}"
        self.members[name] = member
        return name

    def run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_plain(function):
            raise Untraceable
        scope: dict[str, Any] = {"__builtins__": {}}
        for name in function.__code__.co_names:
            if any(function.__globals__.get(name) is space for space in _NAMESPACES):
                scope[name] = _Namespace(self, function.__globals__[name])
        self._tests_for_none |= _tests_for_none(function.__code__)
        confined = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
        return confined(*args, **kwargs)

    def call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Follow a call into a submodule, or else record it as one step."""
        if not all(isinstance(x, (fx.Proxy, *_SCALARS)) for x in (*args, *kwargs.values())):
            raise Untraceable  # the callee could change a list or the like
        if self.ask(is_untouched, module) and not issubclass(self.ask(type, module), _STEPS):
            known = len(self.graph.nodes)
            try:
                return self.run(own_forward(module), _Module(self, module), *args, **kwargs)
            except Exception:
                for node in reversed(list(self.graph.nodes)[known:]):
                    self.graph.erase_node(node)
        self._may_hide_none |= not own_forward(module).__module__.startswith(_LIBRARIES)
        return self.record("call_module", self.name(module), *args, **kwargs)


def own_forward(module: nn.Module) -> Any:
    """The forward function that the module's author wrote."""
    return getattr(type(module), "_unfused_forward", type(module).forward)


def is_untouched(module: nn.Module) -> bool:
    """Whether calling the module does no more than its class's `forward`."""
    return (
        not (module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)
        and type(module).__call__ is nn.Module.__call__
    )


def is_plain(function: object) -> bool:
    """Whether stand-ins would see all that the function does."""
    return (
        isinstance(function, FunctionType)
        and all(isinstance(default, _SCALARS) for default in function.__defaults__ or ())
        and _is_plain_code(function.__code__)
    )


@cache
def _is_plain_code(code: CodeType) -> bool:
    return not (
        code.co_freevars
        or code.co_exceptiontable
        or any(step.opname in _UNSEEN_OPCODES for step in dis.get_instructions(code))
        or not all(_is_plain_code(c) for c in code.co_consts if isinstance(c, CodeType))
    )


def _tests_for_none(code: CodeType) -> bool:
    return any(step.opname.endswith("_NONE") for step in dis.get_instructions(code))


def _differs(now: object, then: object) -> bool:
    return isinstance(now, Tensor) or now != then


def _attribute(module: nn.Module, name: str) -> object:
    child = module._modules.get(name)  # `getattr` is slow to find these
    return getattr(module, name, Untraceable) if child is None else child


def _children(module: nn.Module) -> tuple[Any, ...]:
    return tuple(module._modules.values())


class _Module:
    """Stands in for a module."""

    def __init__(self, trace: Trace, module: nn.Module) -> None:
        self.__trace, self.__module = trace, module

    def __getattr__(self, name: str) -> Any:
        trace = self.__trace
        value = trace.ask(_attribute, self.__module, name)
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, nn.Module):
            return _Module(trace, value)
        if isinstance(value, Tensor):
            return trace.record("get_attr", trace.name(value))
        if isinstance(value, MethodType) and value.__self__ is self.__module:
            return partial(trace.run, value.__func__, self)
        raise Untraceable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__trace.call(self.__module, *args, **kwargs)

    def __iter__(self) -> Iterator["_Module"]:
        walk = getattr(type(self.__module), "__iter__", None)
        if walk not in (nn.Sequential.__iter__, nn.ModuleList.__iter__):
            raise Untraceable
        children = self.__trace.ask(_children, self.__module)
        return iter([_Module(self.__trace, child) for child in children])

    def __bool__(self) -> bool:
        return self.__trace.ask(bool, self.__module)

    def __eq__(self, other: object) -> bool:
        raise Untraceable


class _Namespace:
    """Stands in for `torch`, `torch.nn` or `torch.nn.functional`."""

    def __init__(self, trace: Trace, space: ModuleType) -> None:
        self.__trace, self.__space = trace, space

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__space, name)
        if any(value is space for space in _NAMESPACES):
            return _Namespace(self.__trace, value)
        if isinstance(value, type) or not callable(value):
            raise Untraceable
        return partial(self.__trace.record, "call_function", value)


class _Value(fx.Proxy):
    """Stands in for a tensor, and keeps `+=` and its kin in place."""

    def __getattr__(self, name: str) -> Any:
        if name not in _PROPERTIES and not callable(getattr(Tensor, name, None)):
            raise AttributeError(name)  # such as `data`, whose `+=` would go unseen
        return super().__getattr__(name)


def _record_in_place(name: str) -> Callable[[Any, Any], Any]:
    """Teach `_Value` one augmented assignment, and return the function that graphs call for it."""
    operation = getattr(operator, f"i{name}")

    def in_place(x: Any, other: Any) -> Any:
        # Given `operation` itself, FX would write `x += other`, and so rebind an int's aliases.
        return operation(x, other)

    def record(x: fx.Proxy, other: Any) -> fx.Proxy:
        return x.tracer.create_proxy("call_function", in_place, (x, other), {})

    setattr(_Value, f"__i{name}__", record)
    return in_place


add_in_place = _record_in_place("add")
for _name in (
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _record_in_place(_name)


class _Tracer(fx.proxy.GraphAppendingTracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Value(node, self)
