"""Takes a model through `torch.export`, the back end's passes and AOTInductor."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from autotune.contract import AutotuneError
from autotune.dispatch.stored import pinned_results
from autotune.torch.compile.decompositions import Table
from autotune.torch.compile.inductor import passes_for_export
from autotune.torch.compile.operators import OPERATORS
from autotune.torch.compile.plugins import Patterns, load_patterns
from autotune.torch.compile.rewrite import Rewriter
from autotune.torch.compile.substitutes import substitute
from autotune.torch.ops import functional
from autotune.torch.package.wrapper import writing_launches
from autotune.torch_internals import aoti_compile_and_package, config, decomposing_with

# With either one otherwise, AOTInductor would write a second wrapper around some of our launches.
_ONE_WRAPPER = {
    "aot_inductor.use_runtime_constant_folding": False,
    "triton.autotune_at_compile_time": True,
}


def compile_package(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], path: Path
) -> None:
    pinned_results()  # A bad pin fails here, and not inside Inductor.
    plugins = load_patterns()
    try:
        # Our functions and accelerated layers become PyTorch's, which the back end then takes.
        with (
            _Substituting(plugins),
            mock.patch.object(functional, "is_supported", lambda *_: False),
        ):
            program = torch.export.export(model, args, kwargs, strict=False)
    except TypeError as error:
        if "Cannot access data pointer" not in str(error):
            raise
        raise _needs_python("the model calls a TunableKernel or a plugin's function") from error
    rewriter = Rewriter(plugins, Table(plugins))
    settings = passes_for_export(rewriter, _require_no_python) | _ONE_WRAPPER
    with config.patch(settings), decomposing_with(rewriter.table), writing_launches():
        aoti_compile_and_package(program, package_path=str(path))


def _require_no_python(graph: Graph) -> None:
    for node in graph.nodes:
        is_ours = getattr(node.target, "namespace", None) == "autotune"
        if is_ours and node.target not in OPERATORS:
            raise _needs_python(f"the model calls {node.target}")


def _needs_python(fault: str) -> AutotuneError:
    cure = "export a model that calls PyTorch's own functions, which the back end replaces"
    return AutotuneError(f"{fault}, which only autotune can run: {cure}")


class _Substituting(TorchFunctionMode):
    """Plugins' substitutes are for Dynamo's graph, so each such call is made into one."""

    def __init__(self, plugins: Sequence[Patterns]) -> None:
        super().__init__()
        self._plugins = plugins
        self._targets = {target for patterns in plugins for target in patterns.substitutes}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **kwargs or {})
        if function not in self._targets:
            return result
        graph, tensors = Graph(), list[torch.Tensor]()

        def traced(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            node: Node = graph.placeholder(f"x{len(tensors)}")
            tensors.append(node.meta.setdefault("val", x))
            return node

        given: Any = map_aggregate((tuple(args), dict(kwargs or {})), traced)
        call = graph.call_function(function, *given)
        call.meta["val"] = result
        graph.output(call)
        substitute(module := GraphModule({}, graph), self._plugins)
        return module.forward(*tensors) if call not in list(graph.nodes) else result
