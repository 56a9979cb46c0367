"""`explain`: what the back end does with each layer of a model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from autotune.torch.compile.rows import Explanation
from autotune.torch_internals import tree_leaves, uncompiled


def explain(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Explanation:
    """A row for each layer of `torch.compile(model, backend="autotune")` on these inputs.

    The model runs once, on PyTorch's kernels. If it is in eval mode, gradients are off. Its
    buffers, its inputs and the random state are then as they were.
    """
    from autotune.torch.compile.inductor import rewrite_only

    if not callable(model):
        raise TypeError(f"model must be a module or a function, not {type(model).__name__}")
    model, explanation = uncompiled(model), Explanation()
    # Dynamo compiles one piece of code only a few times, so each call brings new code.
    call = FunctionType(_call.__code__.replace(), globals())

    with (
        _restoring() as keep,
        nullcontext() if getattr(model, "training", True) else torch.no_grad(),
    ):

        def collect(module: GraphModule, examples: Sequence[Any]) -> Any:
            rewrite_only(module, examples, explanation)

            def run(*values: Any) -> Any:
                keep(values)  # A function has no `buffers`, but its graphs take them.
                return module.forward(*values)

            return run

        keep([*tree_leaves((inputs, kwargs)), *getattr(model, "buffers", tuple)()])
        torch.compile(call, backend=collect, dynamic=False)(model, inputs, kwargs)
    return explanation


def _call(model: Callable[..., Any], inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return model(*inputs, **kwargs)


@contextmanager
def _restoring() -> Iterator[Callable[[Iterable[object]], None]]:
    """Yields a function that takes tensors, whose memory is put back at the end."""
    kept: dict[int, tuple[Any, Any]] = {}

    def keep(values: Iterable[object]) -> None:
        for x in values:
            if type(x) is Tensor and x.layout == torch.strided:
                storage = x.untyped_storage()
                if id(storage) not in kept:
                    kept[id(storage)] = storage, storage.clone()

    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus):
        try:
            yield keep
        finally:
            for storage, before in kept.values():
                storage.copy_(before)
