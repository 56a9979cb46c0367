"""Replaces calls in Dynamo's graph, for the functions that PyTorch breaks up above autograd."""

from collections.abc import Sequence
from operator import attrgetter

from torch import Tensor
from torch.fx import GraphModule, Node

from autotune.torch.compile.nodes import value
from autotune.torch.compile.plugins import Patterns
from autotune.torch_internals import FakeTensor

# A custom operator lacks the rules of `torch.func` and of forward-mode differentiation.
_TRANSFORMS = ("functorch", "forward_ad")


def substitute(module: GraphModule, plugins: Sequence[Patterns]) -> None:
    rules = {
        target: rule for each in reversed(plugins) for target, rule in each.substitutes.items()
    }
    graph = module.graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    if any(word in str(getattr(x.target, "__module__", "")) for x in calls for word in _TRANSFORMS):
        return
    changed = False
    for node in calls:
        if node.target in rules and all(map(_is_plain, node.all_input_nodes)):
            with graph.inserting_before(node):
                new = rules[node.target](node)
            if new:
                new.meta, changed = node.meta, True
                node.replace_all_uses_with(new)
                graph.erase_node(node)
    if changed:
        module.recompile()
    for node in graph.find_nodes(op="get_attr"):
        if node.target.rpartition(".")[2].startswith("wrap_body"):  # a checkpoint
            substitute(attrgetter(node.target)(module), plugins)


def _is_plain(node: Node) -> bool:
    """A subclass of `Tensor` would not know the plugin's operator."""
    return not isinstance(x := value(node), Tensor) or type(x) is FakeTensor
