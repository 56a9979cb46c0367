"""`accelerate`: a second tree of modules over the same parameters."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import TypeVar, cast

import torch
from torch import nn

from autotune.torch.eager import layers
from autotune.torch.eager.patches import has_patch, is_pytorchs
from autotune.torch.eager.replicate import replicate
from autotune.torch_internals import uncompiled

Model = TypeVar("Model", bound=nn.Module)

_FAMILIES = (nn.modules.conv.__name__, nn.modules.pooling.__name__)


def accelerate(model: Model) -> Model:
    """A model that shares `model`'s parameters and buffers, and runs on the tuned kernels.

    `model` itself stays as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule) or uncompiled(module) is not module:
            raise TypeError(f"{name or 'model'} is scripted or compiled: accelerate it before that")
        if isinstance(module, nn.modules.lazy.LazyModuleMixin):
            raise ValueError(f"{name or 'model'} is lazy: run the model once, then accelerate it")
    tested = _tested_names(model)
    fast = replicate(model, lambda module: _accelerated_class(module, tested))
    for name, module in fast.named_modules():
        if isinstance(module, layers.Layer):
            module._layer_name = name
    return cast(Model, fast)


def skipped_layers(model: nn.Module) -> dict[str, str]:
    """The convolution and pooling layers that `accelerate` leaves to PyTorch: names and reasons."""
    tested = _tested_names(model)
    reasons = {name: _reason_to_skip(module, tested) for name, module in model.named_modules()}
    return {name: reason for name, reason in reasons.items() if reason}


def _tested_names(model: nn.Module) -> set[str]:
    """Includes any class in a test like `type(layer) == nn.Conv2d`, which a subclass would fail."""
    used = (names for kind in {*map(type, model.modules())} for names in _names_in_forward(kind))
    return {name for names in used if names & {"type", "__class__"} for name in names}


def _names_in_forward(kind: type[nn.Module]) -> Iterator[set[str]]:
    """Those of `forward`, and of each method and global function that it may come to call."""
    functions = [inspect.unwrap(kind.forward)]
    for function in filter(inspect.isfunction, functions):
        yield (names := _names_in(function.__code__))
        if not is_pytorchs(function):
            scope = function.__globals__
            found = (x for name in names for x in (getattr(kind, name, None), scope.get(name)))
            callees = {inspect.unwrap(x) for x in found if inspect.isfunction(x)}
            functions += callees.difference(functions)


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _reason_to_skip(module: nn.Module, tested: set[str]) -> str | None:
    kind = type(module)
    if not any(base.__module__ in _FAMILIES for base in kind.__mro__):
        return None
    if not isinstance(module, tuple(layers.REPLACEMENTS)):
        return f"{kind.__name__} is not supported"
    if nn.utils.parametrize.is_parametrized(module):
        return "it is parametrised"
    if kind not in (*layers.REPLACEMENTS, *layers.REPLACEMENTS.values()):
        return f"{kind.__name__} is a subclass, and may compute something else"
    if has_patch(module, kind if kind in layers.REPLACEMENTS else kind.__mro__[1]):
        return "its forward has been replaced"
    if isinstance(module, nn.Conv2d) and module.padding_mode != "zeros":
        return f"padding_mode is {module.padding_mode!r}"
    if kind.__name__ in tested:
        return f"a forward pass may test for the exact type {kind.__name__}"
    return None


def _accelerated_class(module: nn.Module, tested: set[str]) -> type[nn.Module]:
    kind = type(module)
    return kind if _reason_to_skip(module, tested) else layers.REPLACEMENTS.get(kind, kind)
