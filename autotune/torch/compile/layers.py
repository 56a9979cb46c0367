"""What the patterns find: a layer of the graph, and the kernel's call that could replace it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Node

from autotune.torch.compile.nodes import Builder


@dataclass(frozen=True)
class Replacement:
    """Nodes that are in the graph, but that nothing uses yet."""

    builder: Builder
    call: Node
    """The call of our op."""
    result: Node
    replaced: Sequence[Node]
    """The nodes that it makes needless, in order. `result` has the last one's value."""
    peer: tuple[Callable[..., Any], Sequence[Any]]
    """PyTorch's operator and arguments for the same layer, without any epilogue."""
    fused: tuple[str, ...] = ()
    residual: Node | None = None
    others: Mapping[Node, Node] = field(default_factory=dict)
    """Further nodes that it makes needless, each with the one that has its value."""
    backward: "Replacement | None" = None
    """The layer's backward pass, if one cannot be replaced without the other."""

    @property
    def passes(self) -> list["Replacement"]:
        return [self, self.backward] if self.backward else [self]

    def apply(self) -> None:
        # The graph keeps its traced strides until the layout pass changes all of them together.
        for node, successor in self.others.items():
            successor.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(successor)
        if self.replaced:
            self.result.meta["val"] = self.replaced[-1].meta["val"]
        for node in reversed(self.replaced):
            for user in list(node.users):
                user.replace_input_with(node, self.result)
            node.graph.erase_node(node)


Match = Replacement | str
"""A string says why the kernels cannot take the layer."""
