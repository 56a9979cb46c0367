"""`export`: a model as an AOTInductor package. Inductor is imported only when it is called."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from autotune.paths import user_path
from autotune.store.files import writing
from autotune.torch_internals import tree_leaves, uncompiled


def export(
    model: Callable[..., Any],
    example_inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any],
    path: str | os.PathLike[str],
) -> Path:
    """Write the model's forward pass, with the back end's kernels, for inputs like these.

    `example_inputs` is a tensor, a tuple of arguments, or a dict of keyword arguments.
    """
    from autotune.torch.package.compiling import compile_package

    if not callable(model):
        raise TypeError(f"model must be a module or a function, not {type(model).__name__}")
    args, kwargs = _arguments(example_inputs)
    if (target := user_path(path)).suffix != ".pt2":
        raise ValueError(f"PyTorch loads only a package whose name ends in .pt2, unlike {target}")
    model = uncompiled(model)
    module = model if isinstance(model, torch.nn.Module) else _Function(model)
    # An export that fails leaves the file as it was, and a bad folder is found before the compile.
    with writing(target):
        folder = target.resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(prefix=".export-", dir=folder)
    with drafts, torch.no_grad():
        compile_package(module, args, kwargs, draft := Path(drafts.name, "model.pt2"))
        with writing(target):
            draft.replace(target.resolve())
    return target


def _arguments(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    kwargs = dict(given) if isinstance(given, Mapping) else {}
    args = () if kwargs else tuple(given) if isinstance(given, tuple | list) else (given,)
    for x in tree_leaves((args, kwargs)):
        if not isinstance(x, torch.Tensor):  # The loader would ignore another value in its place.
            raise TypeError(
                f"a package takes only tensors, so example_inputs cannot hold {type(x).__name__}: "
                "export a function or a module that passes that value to the model"
            )
    return args, kwargs


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
