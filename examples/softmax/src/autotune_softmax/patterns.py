"""Puts the kernel into models that are compiled with `backend="autotune"`."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from autotune.torch.patterns import Builder, Match, Patterns, value
from autotune_softmax import softmax


def rows(node: Node) -> Iterator[Match]:
    x, axis, widens = node.args
    if value(x).dim() != 2 or axis not in (1, -1) or widens:
        yield "it is not over the rows of a matrix, in its own dtype"
    else:
        (y,) = Builder(node).launch(softmax, x, results=[value(node)])
        yield {node: y}


PATTERNS = Patterns({torch.ops.aten._softmax.default: rows})
