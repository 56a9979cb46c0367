"""`accelerate`: a second tree of modules over the same parameters."""

import functools
import inspect
from abc import ABCMeta
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from autotune.torch.eager import layers
from autotune.torch.eager.fusion import fuse
from autotune.torch.eager.patches import has_patch
from autotune.torch.eager.replicate import replicate
from autotune.torch.eager.tracer import Trace, is_plain, names_in, own_forward
from autotune.torch.ops.tensors import is_transformed

Model = TypeVar("Model", bound=nn.Module)

_FAMILIES = (nn.modules.conv.__name__, nn.modules.pooling.__name__)


def accelerate(model: Model) -> Model:
    """A model that shares `model`'s parameters and buffers, and runs on the tuned kernels.

    In eval mode with gradients off, it also fuses each convolution with the batch norm, residual
    sum and activation that follow it. `model` itself stays as it is.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule) or "_orig_mod" in module._modules:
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
    forwards = {inspect.unwrap(own_forward(module)) for module in model.modules()}
    used = [names_in(forward.__code__) for forward in forwards if inspect.isfunction(forward)]
    return {name for names in used if names & {"type", "__class__"} for name in names}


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


def _accelerated_class(module: nn.Module, tested: set[str]) -> Any:
    kind: Any = type(module)
    if kind in layers.REPLACEMENTS:
        return kind if _reason_to_skip(module, tested) else layers.REPLACEMENTS[kind]
    has_convs = any(isinstance(x, nn.Conv2d) and x is not module for x in module.modules())
    # These two rewrite their own classes.
    is_generated = isinstance(module, torch.fx.GraphModule) or "parametrizations" in module._modules
    if is_generated or kind.__name__ in tested or _notices_subclasses(kind):
        return kind
    return _fusing_class(kind) if has_convs and is_plain(kind.forward) else kind


def _notices_subclasses(kind: type) -> bool:
    """As a registry of models does, where ours would replace the original or be refused."""
    has_hook = any("__init_subclass__" in vars(base) for base in kind.__mro__[:-1])
    return has_hook or type(kind) not in (type, ABCMeta)


@dataclass(frozen=True)
class _Plan:
    owner: nn.Module
    inputs: int
    trace: Trace
    forward: Callable[..., Any] | None


@functools.cache
def _fusing_class(base: type[nn.Module]) -> type[nn.Module]:
    """A subclass that runs a fused graph whenever that is the same as its own forward pass."""

    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and _may_fuse(self, args) and (fused := _fused_forward(self, len(args))):
            return fused(*args)
        return base.forward(self, *args, **kwargs)  # The class may have been patched since.

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        state = {name: x for name, x in self.__getstate__().items() if name != "_fusion_plan"}
        return _new_fusing, (base,), state

    forward.unfused_class = base  # type: ignore[attr-defined]
    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": __name__}
    return type(base.__name__, (base,), members)


def _new_fusing(base: Any) -> nn.Module:
    return object.__new__(_fusing_class(base))


def _may_fuse(module: nn.Module, args: tuple[Any, ...]) -> bool:
    return not (
        torch.compiler.is_compiling()
        or module.training
        or torch.is_grad_enabled()
        or torch._C._is_tracing()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)  # as in `make_fx`
        or is_transformed()
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or getattr(module, "_is_replica", False)  # DataParallel makes new ones for each call
        or any(type(x) is not Tensor for x in args)
    )


def _fused_forward(module: nn.Module, inputs: int) -> Callable[..., Any] | None:
    plan: _Plan | None = vars(module).get("_fusion_plan")
    if not (plan and plan.owner is module and plan.inputs == inputs and plan.trace.holds()):
        trace = Trace(module, inputs)
        plan = vars(module)["_fusion_plan"] = _Plan(module, inputs, trace, fuse(trace))
    return plan.forward
