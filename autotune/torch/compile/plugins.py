"""What plugins tell the back end, through the hook `autotune_torch_patterns`."""

import hashlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from torch.fx import Node

from autotune.contract.declarations import expect
from autotune.registry import torch_patterns

Match = Mapping[Node, Node] | str
"""Nodes, each with the new one that has its value; or why the kernels cannot take the layer."""


@dataclass(frozen=True)
class Patterns:
    """The layers that one plugin takes from a model."""

    matchers: Mapping[Any, Callable[[Node], Iterable[Match]]]
    """For an ATen operator, the function that yields a match for each layer in such a node."""
    _: KW_ONLY
    keep_whole: Collection[Any] = ()
    """Other operators that the matchers look for, which Inductor would first break up."""
    decompositions: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)
    """Rules that come before Inductor's own, which applies if one returns `NotImplemented`."""
    substitutes: Mapping[Callable[..., Any], Callable[[Node], Node | None]] = field(
        default_factory=dict
    )
    """For a function in Dynamo's graph, the rule that may put another call in its place."""
    key: str = ""
    """All that the matchers read besides the graph and their own package's code."""

    def __post_init__(self) -> None:
        for target in (*self.matchers, *self.keep_whole, *self.decompositions):
            wanted = "an operator's overload, such as torch.ops.aten.relu.default"
            expect(hasattr(target, "overloadpacket"), f"{target} must be {wanted}")


def load_patterns() -> list[Patterns]:
    """Other people's come first, so that installing a plugin can replace a built-in kernel."""
    return torch_patterns(Patterns)[::-1]


def cache_key(plugins: Iterable[Patterns]) -> list[str]:
    """Changes with anything in the back end or a plugin that could change a graph."""
    key = [_code_digest("autotune.torch")]
    for patterns in plugins:
        rules = *patterns.matchers.values(), *patterns.decompositions.values()
        modules = {getattr(x, "func", x).__module__ for x in rules}
        own = sorted(set(map(_package, modules)) - {"torch"})  # Inductor covers its own.
        key += [patterns.key, *map(_code_digest, own)]
    return key


def _package(module: str) -> str:
    return ".".join(module.split(".")[: 2 if module.startswith("autotune.") else 1])


@cache  # A module's code is read only once, too.
def _code_digest(package: str) -> str:
    top = sys.modules[package]
    files = [x for folder in getattr(top, "__path__", ()) for x in Path(folder).rglob("*.py")]
    texts = (file.read_bytes() for file in sorted(files) or [Path(str(top.__file__))])
    return hashlib.sha256(b"\0".join(texts)).hexdigest()
