"""Adds nodes to an ATen graph."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from autotune import torch_internals
from autotune.contract import Config, Device
from autotune.torch.compile.call import Call, Operand, Varies, write
from autotune.torch.compile.nodes import evaluate, layer_name, value
from autotune.torch.compile.operators import LAUNCH

# These tell the partitioner which pass a node is in and whether to recompute it, and name it.
_INHERITED = (
    *("partitioner_tag", "recompute", "ac_graph_id", "custom"),
    *("nn_module_stack", "fwd_nn_module_stack", "stack_trace"),
)
PROPOSAL = "autotune_proposal"

Doubt = Callable[[Any, Device, Config], str | None]
"""Takes a problem and its config, and may say why PyTorch is expected to be as fast."""


@dataclass(frozen=True)
class Proposal:
    """What a pattern said of a launch. It is in the node's `meta` until the pass ends."""

    call: Call
    fused: tuple[str, ...]
    needs_race: bool
    doubt: Doubt | None


@contextmanager
def rewriting() -> Iterator[None]:
    """The modes in which a pass can work out fake values."""
    with (
        torch_internals.detect_fake_mode() or torch_internals.V.fake_mode,  # as in AOTInductor
        torch_internals.enable_python_dispatcher(),
        torch_internals.DisableAutocast(),
        torch.no_grad(),
    ):
        yield


class Builder:
    """Inserts nodes that stand for `source`, ahead of the node `before`, or of `source` itself."""

    def __init__(self, source: Node, before: Node | None = None) -> None:
        self._source, self._before = source, before or source

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A call of an ATen operator."""
        graph, meta = self._before.graph, self._source.meta
        with graph.inserting_before(self._before):
            node = graph.call_function(target, args, kwargs)
        node.meta = {key: meta[key] for key in _INHERITED if key in meta}
        node.meta["val"] = evaluate(node)
        return node

    def launch(
        self,
        function: Any,
        *args: Any,
        results: Sequence[Tensor],
        scalars: Mapping[str, Any] | None = None,
        channels_last: bool = False,
        fused: Sequence[str] = (),
        needs_race: bool = False,
        doubt: Doubt | None = None,
    ) -> list[Node]:
        """The nodes for the results of `function(*args, **scalars)`, which `dispatcher` made.

        Arrays are nodes, and `results` has a fake tensor like each output. With `channels_last`,
        the kernels get axis 1 of each image as the last. An option may be a symbolic size, or a
        function that gives its value at each call.
        """
        if not hasattr(function, "describe"):
            raise TypeError(f"launch takes a function that dispatcher made, not {function!r}")
        arrays, options = args[: len(function.arrays)], args[len(function.arrays) :]
        call = Call(
            function,
            tuple(x and Operand.like(value(x), channels_last) for x in arrays),
            map_arg(options, value),
            map_arg(dict(scalars or {}), value),
            tuple(Operand.in_place_of(x, channels_last) for x in results),
        )
        # A recording tells a model's problems by their having a layer.
        made = self.call(call, [x for x in arrays if x], layer_name(self._source) or "model")
        (launch,) = made[0].all_input_nodes
        launch.meta[PROPOSAL] = Proposal(call, tuple(fused), needs_race, doubt)
        return made

    def call(self, call: Call, inputs: Sequence[Node], name: str | None) -> list[Node]:
        """The launch has no menu until it is placed."""
        if has_free_unbacked_symbols([value(x) for x in inputs]):
            raise Varies("its sizes depend on data")
        text, symbols = write(call)
        launch = self(
            LAUNCH, list(inputs), symbol_nodes(self._before.graph, symbols), text, name, ""
        )
        return [self(operator.getitem, launch, n) for n in range(len(call.results))]

    def inline(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The nodes for what a function of tensors returns. Its arguments may hold nodes."""
        inputs: list[Node] = []
        map_arg((args, kwargs), inputs.append)

        def call(*values: Any) -> Any:
            given = dict(zip(inputs, values, strict=True)).__getitem__
            return function(*map_arg(args, given), **map_arg(kwargs, given))

        traced = make_fx(call, torch_internals.select_decomp_table())(*map(value, inputs))
        *steps, output = traced.graph.nodes
        made = dict(zip(steps, inputs, strict=False))
        for step in steps[len(inputs) :]:
            step_args, step_kwargs = map_arg((step.args, step.kwargs), made.__getitem__)
            made[step] = self(step.target, *step_args, **step_kwargs)
        return map_arg(output.args[0], made.__getitem__)


def symbol_nodes(graph: Graph, names: Sequence[str]) -> list[Node]:
    """The graph's inputs that hold these symbols. Dynamo gives it one for each dynamic size."""
    if not names:
        return []
    sizes = (x for x in graph.find_nodes(op="placeholder") if isinstance(value(x), torch.SymInt))
    found = {str(torch_internals.expression_of(value(x))): x for x in reversed([*sizes])}
    if not found.keys() >= set(names):
        raise Varies("its sizes depend on data")
    return [found[name] for name in names]
