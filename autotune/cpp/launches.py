"""Turns a plan into C++ statements that launch it on `queue`. See include/arguments.h."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import Binary
from autotune.backends.constants import checked_copy
from autotune.backends.program import queued_launches
from autotune.contract import DTYPES, Device, Launch, Plan, Signature, Tensor, TensorMap
from autotune.cpp.text import braced, literal, long_literal

_WORKSPACE_ALIGNMENT = 256


class LaunchCode:
    """Gathers the binaries that the statements launch, so that each is in the source once."""

    def __init__(self) -> None:
        self._kernels: dict[Binary, str] = {}

    def plan(
        self,
        plan: Plan,
        binaries: Sequence[Binary],
        signature: Signature,
        values: Mapping[str, Any],
    ) -> Iterator[str]:
        """`values` has a C++ expression for each tensor, and that or a number for each scalar.

        The workspaces are parts of `workspace`, which must point to `workspace_bytes(plan)`.
        """
        buffers = {**signature.tensors, **plan.workspace}
        starts = zip(plan.workspace, _workspace_starts(plan), strict=False)
        values = {**values, **{name: f"workspace + {start}" for name, start in starts}}
        for name in plan.zeroed:
            yield f"queue.zero({values[name]}, {buffers[name].nbytes});"
        nbytes = {name: tensor.nbytes for name, tensor in buffers.items()}
        for launch, binary in queued_launches(plan, binaries):
            block = ArgumentBlock(launch, binary.parameters, buffers, signature.scalars)
            yield from self.launch(launch, binary, block, buffers, values, nbytes, geometry(launch))

    def launch(
        self,
        launch: Launch,
        binary: Binary,
        block: ArgumentBlock,
        buffers: Mapping[str, Tensor],
        values: Mapping[str, Any],
        nbytes: Mapping[str, object],
        extents: str,
    ) -> Iterator[str]:
        """One launch, whose `Geometry` and whose operands' bytes may be expressions too."""
        for name, _, place, store in block.scalars:
            if not isinstance(values[name], str):
                store(place, 0, values[name])
        yield "{"
        yield f"  Arguments<{len(block.starts)}, {block.size}> arguments({braced(block.starts)});"
        for start, parameter in zip(block.starts, binary.parameters, strict=True):
            if fixed := block.bytes[start : start + parameter.size].tobytes().rstrip(b"\0"):
                yield f"  arguments.fill({start}, {literal(fixed)});"
        for value, offset, dtype in block.gaps:
            if isinstance(value, TensorMap):
                encoded = f"queue.encode({_tensor_map(value)}, {values[value.tensor]})"
                yield f"  arguments.store({offset}, {encoded});"
            elif isinstance(values[value], str):
                kind = "const void*" if value in buffers else host_type(dtype)
                yield f"  arguments.store<{kind}>({offset}, {values[value]});"
        copies = []
        for variable, name in launch.constants.items():
            symbol, _ = checked_copy(binary, launch, variable, name, buffers)
            capacity = dict(binary.constants)[symbol]
            copies.append(braced([literal(symbol), capacity, values[name], nbytes[name]]))
        kernel = self._kernels.setdefault(binary, f"kernel{len(self._kernels)}")
        yield f"  queue.launch({kernel}, {extents}, arguments.pointers, {braced(copies)});"
        yield "}"

    def kernels(self) -> Iterator[str]:
        """The definitions that all the statements so far need."""
        return itertools.starmap(kernel_definition, self._kernels.items())


def kernel_definition(binary: Binary, name: str) -> str:
    image = f"{name}_image"
    fields = image, len(binary.image), literal(binary.symbol), binary.is_cooperative is True
    return (
        f"alignas(64) inline const char {image}[] =\n{long_literal(binary.image)};\n"
        f"inline Kernel {name}{braced(fields)};"
    )


def geometry(launch: Launch) -> str:
    axes = map(braced, (launch.grid_xyz, launch.block_xyz))
    fields = *axes, launch.shared_bytes, braced(launch.cluster_xyz), bool(launch.overlap)
    return f"Geometry{braced(fields)}"


def card(device: Device) -> str:
    fields = device.capability, device.multiprocessors, device.shared_bytes, device.l2_bytes
    return f"Card{braced([literal(device.name), *fields])}"


def workspace_bytes(plan: Plan) -> int:
    return _workspace_starts(plan)[-1]


def host_type(dtype: np.dtype[Any]) -> str:
    """A dtype as a program's host code would spell it."""
    small = {"float16": "__half", "bfloat16": "__nv_bfloat16"}
    if np.issubdtype(dtype, np.integer):
        return f"std::{dtype.name}_t"
    return small.get(dtype.name) or DTYPES[dtype.name].ctype


def _workspace_starts(plan: Plan) -> list[int]:
    units = (-(-x.nbytes // _WORKSPACE_ALIGNMENT) for x in plan.workspace.values())
    return [_WORKSPACE_ALIGNMENT * start for start in itertools.accumulate(units, initial=0)]


def _tensor_map(described: TensorMap) -> str:
    dtype = "TFLOAT32" if described.dtype == "tf32" else DTYPES[described.dtype].tensor_map
    swizzle = f"{described.swizzle}B" if described.swizzle else "NONE"
    rank = len(described.shape)
    axes = described.shape, described.strides, described.box, described.steps or [1] * rank
    fields = [f"CU_TENSOR_MAP_DATA_TYPE_{dtype}", f"CU_TENSOR_MAP_SWIZZLE_{swizzle}", rank]
    fields += [*map(braced, axes), bool(described.corners), *map(braced, described.corners or ())]
    return f"TensorMap{braced(fields)}"
