"""The operators that our passes put in a graph. lowering.py makes them quick."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import has_side_effect

from autotune.torch.compile.call import read
from autotune.torch.compile.layer import Layer, NamedLayer
from autotune.torch.compile.strides import dense_strides, with_strides

_layer = lru_cache(maxsize=1024)(Layer)


def _launch(
    inputs: Sequence[Tensor], sizes: Sequence[int], call: str, name: str | None, menu: str
) -> list[Tensor]:
    """One call of a plugin's function."""
    made, device = read(call).at(*sizes), inputs[0].device
    pairs = zip(inputs, made.inputs.values(), strict=True)
    operands = [with_strides(x, operand.stride()) for x, operand in pairs]
    results = [result.empty(device) for result in made.results]
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        addresses = (x.data_ptr() for x in (*operands, *results))
        _layer(call, name, menu, str(device))[tuple(sizes)](*addresses)
    return results


def _launch_fake(
    inputs: Sequence[Tensor], sizes: Sequence[Any], call: str, *_: Any
) -> list[Tensor]:
    return [result.empty(inputs[0].device) for result in read(call).at(*sizes).results]


def _note(device: torch.device, sizes: Sequence[int], call: str, name: str) -> None:
    """Stands beside a layer that stays with PyTorch, so that a recording has it too."""
    NamedLayer(call, name)[tuple(sizes)]()


def _dense(x: Tensor, order: Sequence[int]) -> Tensor:
    """A copy whose axes lie in memory in this order, the outermost first."""
    return _dense_fake(x, order).copy_(x)


def _dense_fake(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.new_empty_strided(x.shape, dense_strides(x.shape, order))


def _concatenate(
    tensors: Sequence[Tensor], dim: int, order: Sequence[int], placed: Sequence[int], width: int
) -> Tensor:
    """The kernels that make the tensors at the positions `placed` write straight into it.

    It has the strides of `width` elements along `dim`, as it may be placed in a longer one.
    """
    whole = torch.cat(list(tensors), dim)
    shape = [width if axis == dim else size for axis, size in enumerate(whole.shape)]
    return whole.new_empty_strided(whole.shape, dense_strides(shape, order)).copy_(whole)


def _define(name: str, schema: str, kernel: Any, fake: Any) -> Any:
    qualified = f"autotune::{name}"
    torch.library.define(qualified, schema, tags=torch.Tag.flexible_layout)
    torch.library.impl(qualified, "default", kernel)
    torch.library.register_fake(qualified, fake)
    return getattr(torch.ops.autotune, name).default


LAUNCH = _define(
    "launch",
    "(Tensor[] inputs, SymInt[] sizes, str call, str? name, str menu) -> Tensor[]",
    _launch,
    _launch_fake,
)
NOTE = _define(
    "note", "(Device device, SymInt[] sizes, str call, str name) -> ()", _note, lambda *_: None
)
DENSE = _define("dense", "(Tensor x, int[] order) -> Tensor", _dense, _dense_fake)
CONCATENATE = _define(
    "concatenate",
    "(Tensor[] tensors, int dim, int[] order, int[] placed, int width) -> Tensor",
    _concatenate,
    _concatenate,
)
OPERATORS = LAUNCH, NOTE, DENSE, CONCATENATE

has_side_effect(NOTE)
