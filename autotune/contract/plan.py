"""A plan: the kernel launches that one config makes of one problem."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

from autotune.contract.device import Device
from autotune.contract.errors import require
from autotune.contract.sizes import Divisor, are_ints
from autotune.contract.source import Kernel
from autotune.contract.tensor import Tensor, require_well_formed
from autotune.contract.tensor_map import TensorMap

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_BLOCK_LIMITS = (1024, 1024, 64)
_THREAD_LIMIT = 1024
_CLUSTER_LIMIT = 8
_SMALL_SLICE = 32  # A MIG slice with fewer multiprocessors may not hold the largest cluster.
_HOPPER = 90

Argument = str | complex | np.generic | Divisor | TensorMap | tuple["Argument", ...] | None
"""A kernel argument.

A string names a tensor, a workspace or a run-time scalar. A number takes the type of the kernel's
parameter. None is a null pointer, and a tuple is a struct of its members.
"""


@dataclass(frozen=True)
class Launch:
    """One kernel launch. A launch with no blocks is skipped."""

    kernel: Kernel
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    args: tuple[Argument, ...]
    shared_bytes: int = 0
    _: KW_ONLY
    overlap: bool = False
    """Let the kernel start while the one before it drains, on GPUs that can.

    The kernel must call `autotune::await_previous_kernel()` before it touches global memory.
    """
    cluster: int | tuple[int, ...] = 1
    """Blocks that run together and can read each other's shared memory, on sm_90 and later."""
    constants: Mapping[str, str] = field(default_factory=dict, hash=False)
    """`__constant__` variables, each with the operand that is copied into it before the launch."""

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"a launch's kernel must come from Source.kernel, not {self.kernel!r}")
        if not are_ints((*self.grid_xyz, *self.block_xyz, *self.cluster_xyz, self.shared_bytes)):
            raise TypeError("a launch's grid, block, cluster and shared_bytes must be ints")
        for extent in (self.grid, self.block, self.cluster):
            if isinstance(extent, tuple) and not 1 <= len(extent) <= 3:
                raise TypeError(f"a launch's grid, block or cluster has 1 to 3 axes, not {extent}")
        if not isinstance(self.args, tuple):
            raise TypeError("a launch's args must be a tuple")
        if not (isinstance(self.constants, Mapping) and _are_names(self.constants.values())):
            raise TypeError("a launch's constants must be a dict from variables to operands' names")

    @property
    def grid_xyz(self) -> tuple[int, ...]:
        return _xyz(self.grid)

    @property
    def block_xyz(self) -> tuple[int, ...]:
        return _xyz(self.block)

    @property
    def cluster_xyz(self) -> tuple[int, ...]:
        return _xyz(self.cluster)

    def renamed(self, names: Mapping[str, str]) -> "Launch":
        """The same launch on other buffers. Those that `names` leaves out stay."""

        def rename(arg: Argument) -> Argument:
            if isinstance(arg, tuple):
                return tuple(map(rename, arg))
            if isinstance(arg, TensorMap):
                return replace(arg, tensor=names.get(arg.tensor, arg.tensor))
            return names.get(arg, arg) if isinstance(arg, str) else arg

        constants = {variable: names.get(x, x) for variable, x in self.constants.items()}
        return replace(self, args=tuple(map(rename, self.args)), constants=constants)

    def require_fit(self, device: Device) -> None:
        grid, block, cluster = self.grid_xyz, self.block_xyz, self.cluster_xyz
        if device.capability < _HOPPER:
            maps = any(isinstance(arg, TensorMap) for arg in self.args)
            require(not maps, "the device has no tensor maps")
        if cluster != (1, 1, 1):
            require(device.capability >= _HOPPER, "the device has no clusters")
            is_small_slice = "MIG" in device.name and device.multiprocessors < _SMALL_SLICE
            limit = 2 if is_small_slice else _CLUSTER_LIMIT
            require(
                min(cluster) > 0
                and math.prod(cluster) <= limit
                and not any(map(operator.mod, grid, cluster)),
                f"a cluster of {cluster} must divide the grid, in {limit} blocks at most",
            )
        require(_within(grid, _GRID_LIMITS), f"a grid of {grid} exceeds {_GRID_LIMITS}")
        require(
            _within(block, _BLOCK_LIMITS) and 0 < math.prod(block) <= _THREAD_LIMIT,
            f"a block of {block} is not within 1 to {_THREAD_LIMIT} threads",
        )
        require(
            self.shared_bytes <= device.shared_bytes,
            f"{self.shared_bytes} bytes of shared memory exceed the device's {device.shared_bytes}",
        )


@dataclass(frozen=True)
class Plan:
    """Launches that run in order, and the scratch tensors that they share."""

    launches: Sequence[Launch]
    workspace: Mapping[str, Tensor] = field(default_factory=dict)
    zeroed: tuple[str, ...] = ()
    """The outputs and workspaces that start each call at zero."""

    def __post_init__(self) -> None:
        listed = isinstance(self.launches, list | tuple)
        if not (listed and all(isinstance(launch, Launch) for launch in self.launches)):
            raise TypeError("a plan's launches must be a list of autotune.Launch")
        require_well_formed(self.workspace)
        if not all(tensor.is_dense for tensor in self.workspace.values()):
            raise TypeError("a workspace must be dense")
        if not (isinstance(self.zeroed, list | tuple) and _are_names(self.zeroed)):
            raise TypeError(f"a plan's zeroed must be a tuple of names, not {self.zeroed!r}")
        object.__setattr__(self, "zeroed", tuple(self.zeroed))

    @property
    def kernels(self) -> list[Kernel]:
        return [launch.kernel for launch in self.launches]

    def __hash__(self) -> int:
        return hash((*self.launches, *self.workspace.items()))


def _are_names(names: Iterable[object]) -> bool:
    return all(isinstance(name, str) for name in names)


def _xyz(extent: int | tuple[int, ...]) -> tuple[int, ...]:
    return (*extent, 1, 1)[:3] if isinstance(extent, tuple) else (extent, 1, 1)


def _within(extent: tuple[int, ...], limits: tuple[int, ...]) -> bool:
    return all(0 <= size <= limit for size, limit in zip(extent, limits, strict=True))
