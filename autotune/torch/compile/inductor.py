"""Hands a graph to Inductor with our pass, and compiles the kernels while Inductor works."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule
from torch.utils._pytree import tree_leaves

from autotune.backends.binaries import build
from autotune.backends.protocol import Backend
from autotune.dispatch import Choice, dispatched_ops
from autotune.torch.compile import decompositions, races
from autotune.torch.compile.explanation import Row
from autotune.torch.compile.nodes import layer_name
from autotune.torch.compile.placement import Placement, shipped_architectures
from autotune.torch.compile.rewrite import rewrite


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], mode: str | None, options: dict[str, Any]
) -> Any:
    patches = list_mode_options(mode or "default") | {
        name.replace("-", "_"): option for name, option in options.items()
    }
    trials = patches.pop("autotune.trials", None)
    if trials is not None and (type(trials) is not int or trials < 1):
        raise ValueError(f"autotune.trials must be a whole number above zero, not {trials!r}")
    with config.patch(patches):
        tunes, theirs = config.max_autotune, config.joint_custom_pre_pass
        threads = config.compile_threads or config.decide_compile_threads()
        table = _decompositions_for(inputs)
    with ThreadPoolExecutor(threads) as pool:
        placement = Placement(tunes, trials, _KernelBuilder(pool).submit)
        names = [layer_name(node) for node in module.graph.nodes]
        patches["joint_custom_pre_pass"] = _Pass(placement, names, tree_leaves(theirs or []))
        return compile_fx(module, inputs, config_patches=patches, decompositions=table)


def rewrite_only(module: GraphModule, inputs: Sequence[Any], rows: list[Row]) -> Any:
    """The graph as our pass leaves it, uncompiled. Its layers are added to `rows`."""

    def infer(graph: GraphModule, examples: Sequence[Any]) -> Any:
        rows.extend(rewrite(graph.graph, Placement()))
        graph.recompile()
        return graph

    def part(joint: GraphModule, examples: Sequence[Any], **options: Any) -> Any:
        return min_cut_rematerialization_partition(infer(joint, examples), examples, **options)

    return aot_autograd(
        inference_compiler=lambda graph, examples: make_boxed_func(infer(graph, examples)),
        partition_fn=part,
        fw_compiler=lambda graph, examples: make_boxed_func(graph),
        decompositions=_decompositions_for(inputs),
    )(module, inputs)


def _decompositions_for(inputs: Sequence[Any]) -> decompositions.Table:
    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    return decompositions.for_training() if trains else decompositions.for_inference()


class _Pass(CustomGraphPass):
    """It runs before freezing folds any norm, and before the two passes of training are parted."""

    def __init__(self, placement: Placement, names: list[str], theirs: list[Any]) -> None:
        self._placement, self._names, self._theirs = placement, names, theirs

    def __call__(self, graph: Graph) -> None:
        rewrite(graph, self._placement)
        for users_pass in self._theirs:
            users_pass(graph)

    def uuid(self) -> Any:
        """What the result depends on besides the graph. None turns Inductor's cache off."""
        theirs = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._theirs]
        if self._placement.tunes or not all(theirs):  # A cached graph would not be tuned.
            return None
        return repr(
            (_source_digest(), races.digest(), shipped_architectures(), self._names, theirs)
        )


@cache
def _source_digest() -> bytes:
    return get_hash_for_files(tuple(map(str, sorted(Path(__file__).parents[1].rglob("*.py")))))


class _KernelBuilder:
    """Puts binaries on disk. If one does not compile, its first launch reports that."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        self._submitted: set[tuple[str, str]] = set()

    def submit(self, choice: Choice, backend: Backend) -> None:
        plan = dispatched_ops[choice.op].plan(choice.problem, backend.device, choice.config)
        for kernel in plan.kernels:
            if (key := (backend.name, kernel.identity)) not in self._submitted:
                self._submitted.add(key)
                self._pool.submit(build, backend.compiler, kernel)
