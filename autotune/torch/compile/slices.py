"""Lets a launch use slices, transposes and broadcasts in place, if its function takes strides."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from autotune.backends import open_backend
from autotune.contract import WIDEST_ALIGNMENT, Rejected
from autotune.torch.compile.builder import PROPOSAL, symbol_nodes
from autotune.torch.compile.call import Call, Operand, Varies, read, write
from autotune.torch.compile.menu import choice_for
from autotune.torch.compile.nodes import arguments, value
from autotune.torch.compile.strides import are_equal, has_strides
from autotune.torch_internals import hint_of


def follow_strides(launch: Node) -> None:
    """Give each operand its value's strides if the kernels can follow them, or else dense ones."""
    call: Call = launch.meta[PROPOSAL].call
    given = zip(call.inputs, map(value, arguments(launch)["inputs"]), strict=True)
    for name, x in given:
        if name in call.function.strided and not has_strides(x, call.inputs[name].stride()):
            at = call.function.arrays.index(name)
            for operand in _layouts(call.inputs[name], x):
                arrays = (*call.arrays[:at], operand, *call.arrays[at + 1 :])
                if change_call(launch, changed := replace(call, arrays=arrays)):
                    call = changed
                    break


def _layouts(operand: Operand, x: Tensor) -> Iterator[Operand]:
    dense = replace(operand, strides=())
    if _is_aligned_alike(x) and _are_nested(x) and not has_strides(x, dense.stride()):
        yield replace(operand, strides=x.stride())
    yield dense


def _is_aligned_alike(x: Tensor) -> bool:
    """Whether it starts aligned, and its rows are as aligned at any size as at the first."""
    widths = (
        size for size, stride in zip(x.shape, x.stride(), strict=True) if are_equal([stride], [1])
    )
    varying = (n for n in (*x.stride(), *widths) if not isinstance(n, int))
    return all(
        are_equal([n * x.itemsize % WIDEST_ALIGNMENT], [0]) for n in (x.storage_offset(), *varying)
    )


def _are_nested(x: Tensor) -> bool:
    """Whether each axis steps over all the inner ones, at any size that the graph may get."""
    axes: list[tuple[Any, Any]] = [
        (stride, size)
        for stride, size in zip(x.stride(), x.shape, strict=True)
        if not (are_equal([stride], [0]) or are_equal([size], [1]))
    ]
    axes.sort(key=lambda axis: hint_of(axis[0]))
    return all(
        statically_known_true(outer >= inner * size)
        for (inner, size), (outer, _) in itertools.pairwise(axes)
    )


def change_call(launch: Node, call: Call) -> bool:
    """Have the launch make this call instead, if its function accepts it."""
    try:
        text, symbols = write(call)
        sizes = symbol_nodes(launch.graph, symbols)
        first = read(text).at(*(hint_of(value(size)) for size in sizes))
        choice_for(first.op, first.problem, open_backend(str(value(launch)[0].device)).device)
    except (Varies, Rejected, TypeError, ValueError):
        return False
    launch.update_arg(1, sizes)
    launch.update_arg(2, text)
    launch.meta[PROPOSAL] = replace(launch.meta[PROPOSAL], call=call)
    return True
