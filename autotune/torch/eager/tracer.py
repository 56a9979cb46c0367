"""A module's forward pass as a graph, with the facts under which the two are the same.

`torch.fx.symbolic_trace` drops side effects, reads `+=` as `+` and freezes whatever Python state
it meets. Here the code runs against stand-ins for `self` and `torch`, with no other globals and no
builtins: all that it can do is recorded, and all that it can read becomes a fact to check later.
"""

import dis
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

from autotune.torch.eager.patches import is_pytorchs
from autotune.torch.eager.proxy import Tracer, Untraceable, refuse

Answer = TypeVar("Answer")

# A graph spells these out, which it could not do for a subclass such as NumPy's float64.
_SCALARS = (NoneType, bool, int, float, str)
_UNSEEN_OPCODES = {
    *("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"),
    *("IS_OP", "MATCH_SEQUENCE", "MATCH_MAPPING"),
}
_STEPS = (nn.Conv2d, nn.BatchNorm2d)
_LIBRARIES = ("torch.nn.", "autotune.")
_NAMESPACES = (torch, nn, nn.functional)


class Trace:
    def __init__(self, root: nn.Module, inputs: int) -> None:
        self.graph = fx.Graph()
        self.members: dict[str, Any] = {}
        """The modules that the graph names."""
        self._facts: dict[tuple[Callable[..., object], tuple[Any, ...]], object] = {}
        self._tracer = Tracer(self.graph)
        self._tests_for_none = self._may_hide_none = False
        self.is_complete = False
        values = [self.record("placeholder", f"x{index}") for index in range(inputs)]
        try:
            result = self.run(self.ask(own_forward, root), _Module(self, root), *values)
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
            if now is not then and (type(now) is not type(then) or now != then):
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
        self._tests_for_none |= any(name.endswith("_NONE") for name in _opcodes(function.__code__))
        confined = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
        return confined(*args, **kwargs)

    def call(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """Follow a call into a submodule, or else record it as one step."""
        if not all(isinstance(x, (fx.Proxy, *_SCALARS)) for x in (*args, *kwargs.values())):
            raise Untraceable  # the callee could change a list or the like
        if self.ask(is_untouched, module) and not issubclass(self.ask(type, module), _STEPS):
            self._tracer.create_arg((args, kwargs))  # a field gets its node at its first use
            known = len(self.graph.nodes)
            try:
                forward = self.ask(own_forward, module)
                return self.run(forward, _Module(self, module), *args, **kwargs)
            except Exception:
                for node in reversed(list(self.graph.nodes)[known:]):
                    self.graph.erase_node(node)
        self._may_hide_none |= _may_return_none(module)
        return self.record("call_module", self.name(module), *args, **kwargs)


def own_forward(module: nn.Module) -> Any:
    """The forward function that the module's author wrote."""
    forward = type(module).forward
    return getattr(forward, "unfused_class", type(module)).forward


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
        and all(type(default) in _SCALARS for default in function.__defaults__ or ())
        and _is_plain_code(function.__code__)
    )


@cache
def _is_plain_code(code: CodeType) -> bool:
    return not (
        any(part.co_exceptiontable or part.co_freevars for part in _nested(code))
        or any(name.startswith("__") for name in names_in(code))  # such as `__class__`
        or _opcodes(code) & _UNSEEN_OPCODES
    )


def names_in(code: CodeType) -> set[str]:
    """The globals and the attributes that the code mentions."""
    return {name for part in _nested(code) for name in part.co_names}


@cache
def _opcodes(code: CodeType) -> set[str]:
    return {step.opname for part in _nested(code) for step in dis.get_instructions(part)}


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the comprehensions and functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _may_return_none(module: nn.Module) -> bool:
    is_layer = own_forward(module).__module__.startswith(_LIBRARIES)
    return not is_layer or isinstance(module, (nn.Sequential, nn.MultiheadAttention))


def _attribute(module: nn.Module, name: str) -> object:
    child = module._modules.get(name)  # `getattr` is slow to find these
    return getattr(module, name, Untraceable) if child is None else child


def _is_tensor(module: nn.Module, name: str) -> bool:
    return isinstance(getattr(module, name, None), Tensor)


def _children(module: nn.Module) -> tuple[Any, ...]:
    return tuple(module._modules.values())


class _Module:
    """Stands in for a module."""

    __eq__ = __repr__ = refuse

    def __init__(self, trace: Trace, module: nn.Module) -> None:
        self.__trace, self.__module = trace, module

    def __getattr__(self, name: str) -> Any:
        trace, module = self.__trace, self.__module
        if isinstance(getattr(type(module), name, None), property):
            raise Untraceable  # each check would compute it, and might find a new tensor
        stand_in = value = _attribute(module, name)
        if isinstance(value, Tensor) and trace.ask(_is_tensor, module, name):
            # The graph holds no tensor, since `to` and sharding replace them.
            return trace.record("call_module", trace.name(partial(getattr, module, name)))
        if isinstance(value, nn.Module):
            stand_in = _Module(trace, value)
        elif isinstance(value, MethodType) and value.__self__ is module:
            stand_in = partial(trace.run, value.__func__, self)
        elif type(value) not in _SCALARS:
            raise Untraceable
        trace.ask(_attribute, module, name)  # only now, since a list of tensors cannot be compared
        return stand_in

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


class _Namespace:
    """Stands in for `torch`, `torch.nn` or `torch.nn.functional`."""

    def __init__(self, trace: Trace, space: ModuleType) -> None:
        self.__trace, self.__space = trace, space

    def __getattr__(self, name: str) -> Any:
        value = self.__trace.ask(getattr, self.__space, name)
        if any(value is space for space in _NAMESPACES):
            return _Namespace(self.__trace, value)
        if not is_pytorchs(value):
            raise Untraceable
        return partial(self.__trace.record, "call_function", value)
