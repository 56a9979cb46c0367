"""Hands a graph to Inductor, with our passes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from autotune.dispatch.stored import pinned_results
from autotune.torch.compile import lowering, placement  # noqa: F401 (it registers itself)
from autotune.torch.compile.builder import rewriting
from autotune.torch.compile.concatenations import confirm_places
from autotune.torch.compile.conversions import batch_conversions, remaining_copies
from autotune.torch.compile.decompositions import Table
from autotune.torch.compile.layer import await_compiles
from autotune.torch.compile.nodes import layer_name
from autotune.torch.compile.plugins import cache_key, load_patterns
from autotune.torch.compile.regions import inline_regions
from autotune.torch.compile.rewrite import Rewriter
from autotune.torch.compile.rows import Explanation
from autotune.torch.compile.small_ops import batch_small_ops
from autotune.torch.compile.substitutes import substitute
from autotune.torch_internals import (
    CustomGraphPass,
    aot_autograd,
    compile_fx,
    compile_fx_inner,
    config,
    get_donated_idxs,
    list_mode_options,
    make_boxed_func,
    min_cut_rematerialization_partition,
    tree_leaves,
    unset_fake_temporarily,
)

# The first hook runs before freezing folds any norm, and before training's joint graph is
# parted. The second runs on each graph, just before it is lowered.
_JOINT, _POST_GRAD = "joint_custom_pre_pass", "post_grad_custom_post_pass"


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], mode: str | None, options: dict[str, Any]
) -> Any:
    patches = list_mode_options(mode or "default") | {
        name.replace("-", "_"): option for name, option in options.items()
    }
    # Only Inductor's Python code can hold bound layers. The others would go through an operator.
    patches |= {"cpp_wrapper": False, "fx_wrapper": False}
    trials = patches.pop("autotune.trials", None)
    if trials is not None and (type(trials) is not int or trials < 1):
        raise ValueError(f"autotune.trials must be a whole number above zero, not {trials!r}")
    plugins, is_pinned = load_patterns(), pinned_results() is not None
    with config.patch(patches):
        if config.fallback_by_default or not config.use_joint_graph_passes:
            raise ValueError("autotune's kernels need the graph passes that mode='lite' turns off")
        # Tuning chooses by timing, which neither a pin nor determinism allows.
        is_fixed = is_pinned or config.deterministic or torch.are_deterministic_algorithms_enabled()
        tunes = config.max_autotune and not is_fixed
        theirs = {hook: tree_leaves(getattr(config, hook)) for hook in (_JOINT, _POST_GRAD)}
        rewriter = Rewriter(plugins, Table(plugins))
    inline_regions(module)
    substitute(module, plugins)
    if tunes:  # A cached graph would not be tuned.
        patches[_JOINT] = _Pass(partial(_tune_first, rewriter, trials), None, theirs[_JOINT])
    else:
        key = cache_key(plugins), placement.placement_key(_devices(module)), _names(module)
        patches[_JOINT] = _Pass(rewriter, key, theirs[_JOINT])
    patches[_POST_GRAD] = _Pass(finish, "the graph alone", theirs[_POST_GRAD])
    compiled = compile_fx(module, inputs, _keeping_saved_tensors, patches, rewriter.table)
    await_compiles()
    return compiled


def _keeping_saved_tensors(*args: Any, **options: Any) -> Any:
    """Inductor's compiler for one graph, whose backward pass may overwrite no saved tensor.

    PyTorch donates those that it takes to be unshared. It misses two views of one tensor, and a
    result that is a view of a clone which it has removed. A graph pass cannot do this, since
    none runs when Inductor has the graph in its cache.
    """
    if donated := get_donated_idxs():
        donated.clear()
    return compile_fx_inner(*args, **options)


def passes_for_export(rewriter: Rewriter, last: Callable[[Graph], object]) -> dict[str, Any]:
    """The settings that give AOTInductor our passes, and then `last`. It caches no graph."""
    theirs = {hook: tree_leaves(getattr(config, hook)) for hook in (_JOINT, _POST_GRAD)}
    return {
        _JOINT: _Pass(rewriter, None, theirs[_JOINT]),
        _POST_GRAD: _Pass(finish, None, [*theirs[_POST_GRAD], last]),
    }


def _tune_first(rewriter: Rewriter, trials: int | None, graph: Graph) -> None:
    candidates = rewriter.candidates(graph)
    with unset_fake_temporarily():
        placement.tune(candidates, trials)
    rewriter(graph)


def _devices(module: GraphModule) -> list[torch.device]:
    values = tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    devices = (x.device for x in values if isinstance(x, torch.Tensor))
    return [device for device in devices if device.type in ("cpu", "cuda")]


def _names(module: GraphModule) -> list[str]:
    return [layer_name(node) for node in module.graph.nodes]


def finish(graph: Graph) -> None:
    """The graph is for one pass, since a joint graph does not yet say what each pass computes."""
    with rewriting():
        placement.note_layers_that_stay(graph)
        confirm_places(graph)
        batch_conversions(graph)
        batch_small_ops(graph)


def rewrite_only(module: GraphModule, inputs: Sequence[Any], explanation: Explanation) -> Any:
    """The graph as our passes leave it, uncompiled. What they do is added to `explanation`."""
    plugins = load_patterns()
    rewriter = Rewriter(plugins, Table(plugins), compiles=False, rows=explanation)
    inline_regions(module)
    substitute(module, plugins)

    def finished(graph: GraphModule) -> GraphModule:
        finish(graph.graph)
        explanation.copies += remaining_copies(graph.graph)
        graph.recompile()
        return graph

    def infer(graph: GraphModule, examples: Sequence[Any]) -> Any:
        rewriter(graph.graph)
        return make_boxed_func(finished(graph))

    def part(joint: GraphModule, examples: Sequence[Any], **options: Any) -> Any:
        rewriter(joint.graph)
        joint.recompile()
        return tuple(map(finished, min_cut_rematerialization_partition(joint, examples, **options)))

    return aot_autograd(
        inference_compiler=infer,
        partition_fn=part,
        fw_compiler=lambda graph, examples: make_boxed_func(graph),
        decompositions=rewriter.table,
        keep_inference_input_mutations=True,
    )(module, inputs)


class _Pass(CustomGraphPass):  # type: ignore[misc]
    """One of our passes, and then those that the user has put on the same hook."""

    def __init__(self, ours: Callable[[Graph], object], key: object, theirs: list[Any]) -> None:
        """`key` is what else the result depends on. None turns Inductor's cache off."""
        self._ours, self._key, self._theirs = ours, key, [x for x in theirs if x]

    def __call__(self, graph: Graph) -> None:
        for run in (self._ours, *self._theirs):
            run(graph)

    def uuid(self) -> Any:
        theirs = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._theirs]
        return None if self._key is None or not all(theirs) else repr((self._key, theirs))
