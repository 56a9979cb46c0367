"""A copy of a model's modules that shares everything else with it."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

# Whole tables are shared, since `to` and `load_state_dict` may replace the tensors in them.
_SHARED = ("_parameters", "_buffers", "_non_persistent_buffers_set")
_DROPPED = ("_compiled_call_impl",)
_MODULE_STATE = vars(nn.Module()).keys()


def replicate(model: nn.Module, class_of: Callable[[nn.Module], type[nn.Module]]) -> nn.Module:
    """`copy.deepcopy` would also copy whatever the hooks report to, and every other attribute."""
    replicas: dict[int, Any] = {id(old): object.__new__(class_of(old)) for old in model.modules()}
    for old in model.modules():
        state = vars(replicas[id(old)])
        for name, value in vars(old).items():
            if name in _SHARED:
                state[name] = value
            elif name in _MODULE_STATE and isinstance(value, dict):  # children and hooks
                state[name] = type(value)(
                    (key, _rebound(x, replicas, in_hook=True)) for key, x in value.items()
                )
            elif name not in _DROPPED:
                state[name] = _rebound(value, replicas)
    result: nn.Module = replicas[id(model)]
    return result


def _rebound(value: Any, replicas: dict[int, Any], *, in_hook: bool = False) -> Any:
    """`value` itself, or if it refers to the model's modules, a copy that has their replicas."""
    if id(value) in replicas:
        return replicas[id(value)]
    if in_hook and isinstance(value, list | set | dict):
        return value  # a copy would keep what the hook reports from its owner
    parts, rebuild = _taken_apart(value)
    if not parts:
        return value
    replicas[id(value)] = value  # ends any cycle
    rebound = [_rebound(part, replicas, in_hook=in_hook) for part in parts]
    if any(new is not old for new, old in zip(rebound, parts, strict=True)):
        replicas[id(value)] = rebuild(rebound)
    return replicas[id(value)]


def _taken_apart(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """What `value` refers to, and how to make its like from other parts."""
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return list(value), kind
    if kind in (dict, OrderedDict):
        parts = [*value, *value.values()]
        return parts, lambda new: kind(zip(new[: len(value)], new[len(value) :], strict=True))
    if kind is MethodType:
        return [value.__func__, value.__self__], lambda parts: MethodType(*parts)
    if kind is functools.partial:
        return [value.func, value.args, *value.keywords.values()], lambda new: functools.partial(
            new[0], *new[1], **dict(zip(value.keywords, new[2:], strict=True))
        )
    if kind is FunctionType:
        return [value.__defaults__, value.__closure__], functools.partial(_function_like, value)
    if kind is CellType:
        with suppress(ValueError):  # an empty one
            return [value.cell_contents], lambda parts: CellType(*parts)
    return [], kind


def _function_like(function: FunctionType, parts: list[Any]) -> FunctionType:
    like = FunctionType(function.__code__, function.__globals__, function.__name__, *parts)
    like.__kwdefaults__ = function.__kwdefaults__
    return like
