"""Hands a graph to Inductor with our passes, and compiles the kernels while Inductor works."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.exc import OperatorIssue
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
from autotune.torch.compile.small_ops import batch_small_ops

# The first hook runs before freezing folds any norm, and before training's joint graph is
# parted. The second runs on each graph, just before it is lowered.
_JOINT, _POST_GRAD = "joint_custom_pre_pass", "post_grad_custom_post_pass"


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
        tunes = config.max_autotune
        theirs = {hook: tree_leaves(getattr(config, hook)) for hook in (_JOINT, _POST_GRAD)}
        threads = config.compile_threads or config.decide_compile_threads()
        table = _decompositions_for(inputs)
    with ThreadPoolExecutor(threads) as pool:
        placement = Placement(tunes, trials, _KernelBuilder(pool).submit)
        names = [layer_name(node) for node in module.graph.nodes]
        # A cached graph would not be tuned.
        key = None if tunes else (races.digest(), shipped_architectures(), names)
        patches[_JOINT] = _Pass(partial(rewrite, placement=placement), key, theirs[_JOINT])
        patches[_POST_GRAD] = _Pass(batch_small_ops, "the graph alone", theirs[_POST_GRAD])
        return compile_fx(module, inputs, _compile_with_short_messages, patches, table)


def _compile_with_short_messages(*args: Any, **kwargs: Any) -> Any:
    """Keeps operands out of Inductor's messages, which PyTorch 2.11 writes even if none is logged.

    An operand's text holds that of every external kernel before it, once for each path. After a
    ResNet's fused convolutions it would never end.
    """
    with patch.object(
        OperatorIssue, "operator_str", staticmethod(lambda op, *_: f"  target: {op}")
    ):
        return compile_fx_inner(*args, **kwargs)


def rewrite_only(module: GraphModule, inputs: Sequence[Any], rows: list[Row]) -> Any:
    """The graph as our passes leave it, uncompiled. Its layers are added to `rows`."""

    def rewritten(graph: GraphModule) -> GraphModule:
        rows.extend(rewrite(graph.graph, Placement()))
        graph.recompile()
        return graph

    def part(joint: GraphModule, examples: Sequence[Any], **options: Any) -> Any:
        return min_cut_rematerialization_partition(rewritten(joint), examples, **options)

    def finish(graph: GraphModule, examples: Sequence[Any]) -> Any:
        batch_small_ops(graph.graph)
        graph.recompile()
        return make_boxed_func(graph)

    return aot_autograd(
        inference_compiler=lambda graph, examples: finish(rewritten(graph), examples),
        partition_fn=part,
        fw_compiler=finish,
        decompositions=_decompositions_for(inputs),
        keep_inference_input_mutations=True,
    )(module, inputs)


def _decompositions_for(inputs: Sequence[Any]) -> decompositions.Table:
    trains = torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
    return decompositions.for_training() if trains else decompositions.for_inference()


class _Pass(CustomGraphPass):
    """One of our passes, and then those that the user has put on the same hook."""

    def __init__(self, ours: Callable[[Graph], object], key: object, theirs: list[Any]) -> None:
        """`key` is what else the result depends on. None turns Inductor's cache off."""
        self._ours, self._key, self._theirs = ours, key, [x for x in theirs if x]

    def __call__(self, graph: Graph) -> None:
        for run in (self._ours, *self._theirs):
            run(graph)

    def uuid(self) -> Any:
        theirs = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._theirs]
        if self._key is None or not all(theirs):
            return None
        return repr((_source_digest(), self._key, theirs))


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
