"""One config for one stored problem, as the two C++ functions of a `Variant`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from autotune.backends.arguments import ArgumentBlock
from autotune.backends.binaries import build
from autotune.conformance.architecture import compiler_for
from autotune.contract import Config, Device, Op, require
from autotune.cpp.launches import LaunchCode, geometry, host_type
from autotune.cpp.text import braced, literal
from autotune.kernels.declaration import Declaration
from autotune.kernels.header.arithmetic import (
    Array,
    Integer,
    on_stand_ins,
    statements,
    whole_source,
)
from autotune.kernels.header.parameters import Leaf, Parameters, mapped
from autotune.kernels.problem import KernelProblem

_CALL = "[[maybe_unused]] const Values& values, [[maybe_unused]] const Buffers& arrays"
_FIT = f"([[maybe_unused]] const Card& card, {_CALL}) -> std::optional<Geometry> {{"
_LAUNCH = f"(const Queue& queue, const Geometry& geometry, {_CALL}) -> void {{"
_OF_THE_CARD = ("multiprocessors", "shared_bytes", "l2_bytes")


class Variant:
    """In C++, the numbers are `values.argN`, by their leaves' positions, beside `arrays`."""

    def __init__(
        self,
        kernel: Declaration,
        op: Op[KernelProblem],
        problem: KernelProblem,
        device: Device,
        config: Config,
    ) -> None:
        self._kernel, self._problem, self._device = kernel, problem, device
        self._config, self._parameters = op.complete(config), Parameters(kernel, problem)
        (launch,) = op.plan(problem, device, config).launches
        self._binary = binary = build(compiler_for(device), launch.kernel)
        self._launch, scalars = self._parameters.opened(launch, binary)
        buffers = self._parameters.buffers
        self._block = ArgumentBlock(self._launch, binary.parameters, buffers, scalars)
        dtypes: dict[Any, Any] = {name: dtype for name, _, dtype in self._block.gaps}
        self.types = {name: host_type(dtypes.get(name, x.dtype)) for name, x in scalars.items()}
        """The type that the kernel has for each number."""
        leaves = enumerate(self._parameters.leaves)
        self._names = {leaf.name: f"values.arg{at}" for at, leaf in leaves}
        self._names |= {name: f"arrays[{at}]" for at, name in enumerate(buffers)}

    def source(self, code: LaunchCode, functions: dict[str, str]) -> str:
        """The initializer. `functions` gains each function's name, by the rest of its text."""
        buffers = self._parameters.buffers
        values = self._names | {name: f"{self._names[name]}.data" for name in buffers}
        nbytes = {name: f"{self._names[name]}.bytes()" for name in buffers}
        launch = code.launch(
            self._launch, self._binary, self._block, buffers, values, nbytes, "geometry"
        )
        texts = (
            [_FIT, *statements(self._fit)],
            [_LAUNCH, *launch],
        )
        names = (functions.setdefault("\n  ".join(x), f"function{len(functions)}") for x in texts)
        return (
            f"Variant<Values>{braced([literal(str(self._config)), geometry(self._launch), *names])}"
        )

    def _fit(self) -> str:
        """As `kernel_op` plans, but on stand-ins."""
        kernel, tunables = self._kernel, self._config.params
        card: dict[str, Any] = {name: Integer(f"card.{name}") for name in _OF_THE_CARD}
        card["name"] = _Unknown()
        arguments = self._parameters.arguments
        known = {"device": dataclasses.replace(self._device, **card), **tunables}
        planned = (name for name in arguments if name in kernel.roles.planned)
        known |= {name: mapped(arguments[name], self._stand_in) for name in planned}
        for constraint in kernel.constraints:
            require(on_stand_ins(constraint)(known), "a constraint fails")
        grid, block, shared_bytes, options = (
            on_stand_ins(kernel.launch[label])(known)
            for label in ("grid", "block", "shared_bytes", "options")
        )
        tuned: Mapping[str, Any] = {"device": self._device, **self._problem.by_name, **tunables}
        require(options == kernel.launch["options"](tuned), "it would be another binary")
        return f"return fitting(card, {_xyz(grid)}, {_xyz(block)}, {whole_source(shared_bytes)});"

    def _stand_in(self, leaf: Leaf) -> Any:
        name = self._names[leaf.name]
        if leaf.shape is not None:
            require(Integer(f"{name}.shape.size() == {len(leaf.shape)}"), "it has another rank")
            shape = tuple(Integer(f"{name}.shape[{axis}]") for axis in range(len(leaf.shape)))
            return Array(shape, str(leaf.dtype), leaf.itemsize, math.prod(shape))
        if leaf.value is None:
            return None
        if type(leaf.value) is bool:
            return bool(Integer(name))
        if type(leaf.value) is int and "int" in self.types[leaf.name]:
            return Integer(f"whole({name})")
        is_same = f"double({name}) == {number(leaf.value, self.types[leaf.name])}"
        require(Integer(is_same), "only integers carry over")
        return leaf.value


class _Unknown:
    """The name of a card that may be another one."""

    def __repr__(self, *other: object) -> Any:
        raise TypeError("the card's name is not known")

    __eq__ = __repr__


def number(value: float, kind: str) -> str:
    """A stored number, as the kernel's type holds it."""
    if "int" in kind or kind == "bool":
        return f"{int(value)}.0L"
    return f"double({kind}({float(value).hex()}))"


def _xyz(extent: Any) -> str:
    axes = extent if isinstance(extent, list | tuple) else [extent]
    return braced(map(whole_source, (*axes, 1, 1)[:3]))
