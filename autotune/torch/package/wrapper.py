"""Writes our launches, their binaries and a check of the inputs into AOTInductor's C++."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch

from autotune.cpp.text import braced, literal, namespace, runtime
from autotune.torch.compile.call import read
from autotune.torch.compile.lowering import Line, exported_line
from autotune.torch.package.layers import Layers, device_fields
from autotune.torch_internals import CppWrapperCpu, CppWrapperGpu, ReinterpretView, TensorBox, V


class _Package(dict[torch.device, Layers]):
    def __missing__(self, device: torch.device) -> Layers:
        return self.setdefault(device, Layers(device))


@contextmanager
def writing_launches() -> Iterator[None]:
    package, their_start = _Package(), CppWrapperCpu.codegen_inputs

    def start(wrapper: Any) -> None:
        """AOTInductor writes the start of its function last, so all the layers are known."""
        their_start(wrapper)
        gpus = [package[torch.device("cuda", n)] for n in V.graph.device_idxs]
        guard = ["AOTICudaStreamGuard guard(stream, this->device_idx_);"] if gpus else []
        checks = [layers.check() for layers in package.values()]
        wrapper.prefix.writelines(["{", *guard, *checks, *_input_checks(), "}"])
        wrapper.header.splice(runtime("package.h"))
        for layers in package.values():
            wrapper.header.splice(layers.source())

    token = exported_line.set(partial(_CppLine, package))
    try:
        with (
            mock.patch.object(CppWrapperCpu, "codegen_inputs", start),
            # Its own would copy a misaligned input even if the model changes it.
            mock.patch.object(CppWrapperGpu, "codegen_inputs", start),
        ):
            yield
    finally:
        exported_line.reset(token)


class _CppLine(Line):
    def __init__(self, package: _Package, call: str, device: torch.device, *others: Any) -> None:
        super().__init__(call, device, *others)
        self.layers = package[device]

    def codegen(self, wrapper: Any) -> None:
        operands: Sequence[Any] = [*self.inputs, *self.results]
        offsets = list(map(_offset, operands))
        addresses = [
            f"::{namespace()}::start_of({x.get_name()}) + {start}"
            for x, start in zip(operands, offsets, strict=True)
        ]
        offset = math.gcd(*offsets, *map(_start_of_weight, operands))
        # Inductor allocates nothing for a result that nothing reads, but the kernel writes it.
        unread = [x for x in self.results if x.get_name() in V.graph.removed_buffers]
        wrapper.writelines([wrapper.make_buffer_allocation(x) for x in unread])
        wrapper.writeline(self.layers.call(read(self.making).at(), offset, addresses))
        wrapper.writelines([wrapper.make_buffer_free(x) for x in unread])


def _offset(x: Any) -> int:
    return int(x.layout.offset) * x.get_dtype().itemsize if isinstance(x, ReinterpretView) else 0


def _start_of_weight(x: Any) -> int:
    """A weight may be a view, whose distance from alignment the package keeps."""
    weight = V.graph.constants.get(x.get_name())
    return 0 if weight is None else int(weight.storage_offset() * weight.itemsize)


def _input_checks() -> Iterator[str]:
    for position, (name, x) in enumerate(V.graph.graph_inputs.items(), 1):
        if isinstance(x, TensorBox):
            layout = V.graph.graph_inputs_original[name].get_layout()
            dtype, shape = str(layout.dtype).removeprefix("torch."), list(map(int, layout.size))
            fields = f"aoti_torch_dtype_{dtype}()", braced(shape), braced(layout.stride)
            example = braced([*fields, device_fields(layout.device)])
            wanted = f"input {position} must be a {layout.device.type} tensor of {dtype}"
            is_changed = str(name in V.graph.mutated_inputs).lower()
            arguments = name, example, is_changed, literal(f"{wanted} with the shape {shape}")
            yield f"::{namespace()}::conform({', '.join(arguments)});"
