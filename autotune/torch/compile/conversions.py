"""Gathers the casts and changes of layout of weights, and of their gradients, into a few launches.

Inductor would give each a launch of its own, which costs the host more than the layer does.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, Node

from autotune.torch.compile.builder import Builder
from autotune.torch.compile.call import Call, Operand
from autotune.torch.compile.convert import MOST_TAPS, MOST_TENSORS, Kind, convert, packed_starts
from autotune.torch.compile.nodes import (
    CAST,
    is_kernel_result,
    is_pointwise,
    is_view,
    layer_name,
    prune,
    value,
)
from autotune.torch.compile.operators import DENSE, LAUNCH
from autotune.torch.compile.placement import Candidate
from autotune.torch.compile.rows import Copy
from autotune.torch.compile.strides import is_dense
from autotune.torch_internals import hint_of

# A launch is nothing beside the time for this much, and all that it writes is held at once.
_MOST_BYTES = 32 << 20
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_COPY = "autotune_copy"


@dataclass(frozen=True)
class _Conversion:
    source: Node
    target: Node
    before: Operand
    after: Operand
    is_packed: bool = False

    @property
    def is_turned(self) -> bool:
        return self.before.channels_last != self.after.channels_last

    @property
    def is_weight(self) -> bool:
        return not is_kernel_result(self.source)

    @property
    def kind(self) -> Kind:
        return Kind(
            self.after.dtype,
            # A plain cast could go with either direction, and joins the likely one.
            to_planar=self.before.channels_last if self.is_turned else not self.is_weight,
            is_narrow=self.is_turned and math.prod(self.before.shape[2:]) > MOST_TAPS,
            is_packed=self.is_packed,
        )


def batch_conversions(graph: Graph) -> None:
    groups: dict[object, list[_Conversion]] = defaultdict(list)
    found = list(filter(None, map(_conversion_to, graph.nodes)))
    # A weight that leaves the graph, as one saved for training does, needs memory of its own.
    packs = all(all(_are_kernels(x.target)) for x in found if x.is_weight)
    for each in found:
        each = replace(each, is_packed=packs and each.is_weight)
        groups[value(each.source).device, each.before.dtype, each.is_weight, each.kind].append(each)
    for group in groups.values():
        for batch in _batches(group):
            _launch_together(batch)


def _conversion_to(target: Node) -> _Conversion | None:
    """A weight's way from the graph's inputs to a kernel, or a gradient's from one to the end."""
    if target.target not in (CAST, DENSE):
        return None
    source = target.all_input_nodes[0]
    if {source.target, target.target} == {CAST, DENSE} and len(source.users) == 1:
        source = source.all_input_nodes[0]
    is_weight = source.op in ("placeholder", "get_attr") and any(_are_kernels(target))
    is_gradient = is_kernel_result(source) and all(x.op == "output" for x in target.users)
    if not (is_weight or is_gradient):
        return None
    x, y = value(source), value(target)
    is_exact = x.dtype == y.dtype == torch.float64 or {x.dtype, y.dtype} <= {*_NARROW}
    if not (is_exact and all(type(size) is int for size in x.shape)):
        return None
    before, after = _layout_of(x), _layout_of(y)
    if not (before and after and x.device.type in ("cpu", "cuda") and 0 < x.numel() < 2**30):
        return None
    found = _Conversion(source, target, before, after)
    return None if found.kind.is_narrow and x.shape[1] > MOST_TAPS else found


def _are_kernels(node: Node) -> Iterator[bool]:
    """For each node that reads this one or a view of it, whether that is one of our launches."""
    for user in node.users:
        yield from _are_kernels(user) if is_view(user) else [user.target is LAUNCH]


def _layout_of(x: torch.Tensor) -> Operand | None:
    layouts = (Operand.in_place_of(x, channels_last) for channels_last in (False, True))
    return next((layout for layout in layouts if is_dense(x, layout.order)), None)


def _batches(conversions: list[_Conversion]) -> Iterator[list[_Conversion]]:
    batch: list[_Conversion] = []
    for each in conversions:
        batch.append(each)
        if len(batch) == MOST_TENSORS or sum(x.after.tensor.nbytes for x in batch) >= _MOST_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


def _launch_together(batch: list[_Conversion]) -> None:
    first, targets = batch[0], [each.target for each in batch]
    kind, afters = first.kind, tuple(each.after for each in batch)
    *starts, total = packed_starts(x.shape for x in afters)
    call = Call(
        convert,
        (*(each.before for each in batch), *[None] * (MOST_TENSORS - len(batch))),
        ([each.is_turned for each in batch], astuple(kind)),
        {},
        (Operand((total,), kind.target_dtype, False),) if kind.is_packed else afters,
    )
    place = targets[0] if first.is_weight else targets[-1]
    for each in batch:
        if each.source.op == "get_attr" and place < each.source:
            place.prepend(each.source)
    build = Builder(place)
    results = build.call(call, [each.source for each in batch], name=None)
    (launch,) = results[0].all_input_nodes
    nbytes = sum(x.tensor.nbytes for x in afters)
    launch.meta[_COPY] = Copy(tuple(map(layer_name, targets)), nbytes)
    candidate: Any = Candidate.of(launch)
    candidate.take(compiles=False)
    if kind.is_packed:
        parts = zip(map(value, targets), starts, strict=True)
        view = torch.ops.aten.as_strided.default
        results = [build(view, results[0], x.shape, x.stride(), start) for x, start in parts]
    for target, result in zip(targets, results, strict=True):
        target.replace_all_uses_with(result)
    prune(targets)


def remaining_copies(graph: Graph) -> Iterator[Copy]:
    for node in graph.nodes:
        if _COPY in node.meta:
            yield node.meta[_COPY]
        elif node.target is DENSE:
            (source,) = node.all_input_nodes
            if source.target is CAST or not is_pointwise(source):  # Inductor fuses the others.
                yield Copy((layer_name(node),), hint_of(value(node).numel()) * value(node).itemsize)
