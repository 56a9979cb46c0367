"""Inlines the regions that `torch.compiler.nested_compile_region` keeps apart in Dynamo's graph.

In training, a region returns the inputs that its backward pass needs. Inductor does not see that
alias, and would give their memory to a later kernel's result.
"""

from typing import Any

import torch
from torch.fx import GraphModule


def inline_regions(module: GraphModule) -> None:
    for child in module.children():
        if isinstance(child, GraphModule):
            inline_regions(child)
    region = torch.ops.higher_order.invoke_subgraph
    if calls := module.graph.find_nodes(op="call_function", target=region):
        for call in calls:
            _inline(module, call)
        module.recompile()


def _inline(module: Any, call: Any) -> None:
    graph, (attribute, _, *operands) = module.graph, call.args
    body = module.get_submodule(attribute.target).graph
    copies = dict(zip(body.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        results = graph.graph_copy(body, copies)
    for inner in body.find_nodes(op="get_attr"):
        copies[inner].target = f"{attribute.target}.{inner.target}"
    for item in list(call.users):
        item.replace_all_uses_with(results[item.args[1]])
        graph.erase_node(item)
    graph.erase_node(call)
    if not attribute.users:
        graph.erase_node(attribute)
