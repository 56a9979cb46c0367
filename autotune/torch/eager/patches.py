"""Notices code that a program has put in place of PyTorch's, on a layer or on its class."""

from typing import Any

from torch import nn

_METHODS = ("forward", "_conv_forward")
_POOLS = (nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d)


def is_pytorchs(function: Any) -> bool:
    """A wrapper can copy a function's name and module, but not its globals."""
    if hasattr(function, "__globals__"):
        return str(function.__globals__.get("__name__")).partition(".")[0] == "torch"
    return type(function) is type(len)


_ORIGINALS: dict[tuple[type, str], Any] = {
    (kind, name): getattr(kind, name)
    for kind in (nn.Conv2d, *_POOLS)
    for name in _METHODS
    if is_pytorchs(getattr(kind, name, None))
}


def is_patched(kind: type, name: str = "forward") -> bool:
    """Whether one of the classes that the kernels stand in for has another method than its own."""
    return getattr(kind, name, None) is not _ORIGINALS.get((kind, name))


def has_patch(layer: nn.Module, kind: type) -> bool:
    """Whether a layer of that class computes with another method than PyTorch's."""
    own = vars(layer)
    return any(name in own or is_patched(kind, name) for name in _METHODS)
