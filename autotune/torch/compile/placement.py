"""Decides whether a layer goes to our kernels or stays with PyTorch."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_leaves

import autotune
from autotune.backends import open_backend
from autotune.backends.protocol import Backend
from autotune.contract import AutotuneError, Device
from autotune.dispatch import Choice, dispatched_ops
from autotune.store import Store, shipped_store
from autotune.torch.compile import races
from autotune.torch.compile.layers import Replacement
from autotune.torch.compile.nodes import value
from autotune.torch.ops.tensors import nchw, nhwc

Maker = Callable[[Tensor, list[int]], Tensor]
"""Makes a real tensor like a fake one, at these sizes."""


@dataclass
class Placement:
    tunes: bool = False
    """Whether to tune each problem and race it against PyTorch, unless that has been done."""
    trials: int | None = None
    on_taken: Callable[[Choice, Backend], object] = field(default=lambda choice, backend: None)

    def choose(self, layer: Replacement) -> Choice | str:
        """The layer's config at the sizes of the first call, or why it stays with PyTorch."""
        values = [value(x) for x in layer.call.all_input_nodes]
        device = values[0].device
        if device.type not in ("cpu", "cuda"):
            return f"it is on {device.type}"
        if has_free_unbacked_symbols(values):
            return "its sizes depend on data"
        backend = open_backend(str(device))
        with unset_fake_temporarily():
            describe = partial(autotune.explain, _bound(layer.call.target, layer.call.args, _blank))
            try:
                choice = describe()
                if self.tunes and not races.is_settled(choice, backend.device):
                    self._tune(choice, backend)
                    choice = describe()
                    _race(layer, choice, backend)
            except (AutotuneError, TypeError, ValueError) as error:
                return str(error)
        if reason := reason_to_stay(choice, backend.device):
            return reason
        self.on_taken(choice, backend)
        return choice

    def _tune(self, choice: Choice, backend: Backend) -> None:
        from autotune.dispatch.workload import add_calls  # slow to import

        with tempfile.TemporaryDirectory() as folder:
            workload = Path(folder, "layer.toml")
            add_calls(workload, {(dispatched_ops[choice.op], choice.problem): 1}, {})
            autotune.tune(catalog=workload, device=backend.name, trials=self.trials)


def reason_to_stay(choice: Choice, device: Device) -> str | None:
    if not device.is_gpu:
        return None
    if race := races.remembered(choice, device):
        times = f"{race.pytorch_us:.1f} µs against {race.time_us:.1f}"
        return f"PyTorch won the race: {times}" if race.pytorch_us < race.time_us else None
    is_dense = not getattr(choice.problem, "is_depthwise", True)  # Only a convolution can be.
    if is_dense and device.architecture not in shipped_architectures():
        return f"no results ship for {device.architecture}; mode='max-autotune' would race it"
    return None


def shipped_architectures() -> list[str]:
    """Only on these are the untuned convolutions known to be faster than cuDNN's."""
    return _architectures(shipped_store())


@cache
def _architectures(store: Store) -> list[str]:
    return sorted({results.device.architecture for results in store.read_all()})


def _race(layer: Replacement, choice: Choice, backend: Backend) -> None:
    ours = _bound(layer.call.target, layer.call.args, _random)
    peer = _bound(*layer.peer, _random)
    residual = _real(layer.residual, _random) if layer.residual else None

    def theirs() -> None:
        # Inductor would follow PyTorch's kernel with one pass for the whole epilogue.
        y, *_ = tree_leaves(peer())
        if residual is not None:
            y.add_(residual if y.dim() == residual.dim() else nhwc(residual).view(y.shape))
        elif layer.fused and y is not None:
            y.relu_()

    races.run(choice, backend, ours, theirs)


def _bound(function: Any, args: Sequence[Any], make: Maker) -> Callable[[], Any]:
    return partial(function, *map_arg(tuple(args), partial(_real, make=make)))


def _real(node: Node, make: Maker) -> Any:
    x = value(node)
    return make(x, [_hint(size) for size in x.shape]) if isinstance(x, Tensor) else _hint(x)


def _hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _blank(like: Tensor, shape: list[int]) -> Tensor:
    """It describes a call without taking any memory."""
    return torch.empty((), dtype=like.dtype, device=like.device).expand(shape)


def _random(like: Tensor, shape: list[int]) -> Tensor:
    x = torch.rand(shape, device=like.device).to(like.dtype)
    if x.dim() == 2 and _hint(like.stride(0)) == 1:  # A linear layer's weight is transposed.
        return x.T.contiguous().T
    return nchw(nhwc(x).contiguous()) if x.dim() > 2 else x
