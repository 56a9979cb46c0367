"""Keeps the operators that plugins look for whole, until their patterns have seen them.

Inductor would otherwise break them into arithmetic, in forms that differ between its versions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.fx import Graph, Node

from autotune.torch.compile.builder import Builder
from autotune.torch.compile.placement import STAYED
from autotune.torch.compile.plugins import Patterns
from autotune.torch_internals import select_decomp_table, tree_leaves


class Table(dict[Any, Callable[..., Any]]):
    """Inductor's decompositions, as the plugins want them."""

    def __init__(self, plugins: Sequence[Patterns] = ()) -> None:
        super().__init__(inductors := select_decomp_table())
        for patterns in plugins:
            for op, rule in patterns.decompositions.items():
                self[op] = partial(_either, rule, self.get(op))
        kept = {op for patterns in plugins for op in (*patterns.matchers, *patterns.keep_whole)}
        rules = {op: self.pop(op) for op in kept & self.keys()}
        self.kept = {op: op if op in inductors else rule for op, rule in rules.items()}
        """For each operator that is kept whole, a function whose trace breaks it up."""

    def __reduce__(self) -> tuple[Any, ...]:
        """From 2.13, PyTorch pickles the table for its caches' keys, which its rules would fail.

        Those keys cover the plugins' code already, through our passes.
        """
        return Table, ()


def _either(first: Callable[..., Any], second: Any, *args: Any, **kwargs: Any) -> Any:
    result = first(*args, **kwargs)
    return second(*args, **kwargs) if result is NotImplemented and second else result


def decompose_the_rest(graph: Graph, table: Table) -> None:
    """Break up the operators that were kept whole, but that no kernel has taken."""
    for node in list(graph.nodes):
        if node.target in table.kept:
            result = Builder(node).inline(table.kept[node.target], *node.args, **node.kwargs)
            if stayed := node.meta.get(STAYED):
                next(filter(None, tree_leaves(result))).meta[STAYED] = stayed
            if isinstance(result, Node):
                node.replace_all_uses_with(result)
            else:
                for item in list(node.users):
                    item.replace_all_uses_with(result[item.args[1]])
