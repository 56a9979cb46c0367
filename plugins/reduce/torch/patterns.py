"""The pattern for top-k. Inductor fuses sums, maxima and minima with what they read."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from autotune.plugins.reduce import calls
from autotune.torch.patterns import CAST, Builder, Match, Patterns, arguments, items, value


def topk(node: Node) -> Iterator[Match]:
    """A sorted result also serves a call that does not ask for one."""
    x, k, axis, largest, _ = arguments(node).values()
    if not isinstance(k, int):
        yield "its k varies, and could pass the largest that the kernels take"
        return
    build, (like, wide) = Builder(node), value(node)
    results = [like, torch.empty_like(wide, dtype=torch.int32)]
    values, indices = build.launch(calls.topk, x, k, axis, largest, results=results)
    made = values, build(CAST, indices, torch.int64)
    yield {item: made[position] for position, item in items(node).items()}


PATTERNS = Patterns({torch.ops.aten.topk.default: topk})
