"""What `torch.compile(model, backend="autotune")` calls. Inductor is imported only then."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from autotune import torch_internals

NAME = "autotune"


class Backend:
    __name__ = NAME

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        from autotune.torch.compile.inductor import compile_graph

        return compile_graph(module, inputs, mode, options or {})

    def reset(self) -> None:
        """`torch.compiler.reset` calls this, which frees the graphs of `reduce-overhead`."""
        torch_internals.reset_cudagraph_trees()


backend = Backend()


def register() -> None:
    """An installed package has an entry point, and Dynamo refuses a second registration."""
    if NAME not in torch.compiler.list_backends():
        torch_internals.register_backend(backend, NAME)
