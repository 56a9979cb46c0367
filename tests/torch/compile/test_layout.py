"""Values are channels-last between kernels, and as traced wherever a program could tell."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from tests.torch.compile.harness import conv


@torch.library.custom_op("layout_tests::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided([x.numel()], [1]).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.numel()))


USES = {
    "output": lambda y: y.sin(),
    "view": lambda y: y.view(2, -1).sin(),
    "sliced output": lambda y: y[:, 1:, ::2],
    "split output": lambda y: y.sin().chunk(2, 1),
    "as_strided": lambda y: y[1].as_strided((3, 5), (7, 2), 1).sin(),
    "bits": lambda y: y.view(torch.float64).view(torch.float32).sin(),
    "complex": lambda y: torch.view_as_complex(y.view(2, 4, 4, 2, 2)).abs(),
    "custom op": lambda y: in_memory_order(y.sin()),
    "needs contiguity": lambda y: functional.pdist(y[0].flatten(1).contiguous()),
    "output and operand": lambda y: (y, conv(y)),
    "branch": lambda y: torch.cond(
        y.sum() > 0, lambda y: conv(y).view(-1), lambda y: -y.view(-1), [y]
    ),
}


@pytest.mark.parametrize("name", USES)
def test_code_that_depends_on_strides_gets_the_traced_ones(name, rewritten):
    def model(x):
        return USES[name](conv(x))

    fast, x = rewritten(model), torch.randn(2, 4, 4, 4)
    assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    assert fast.fused


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that the pass has rewritten."""
    from autotune.torch.compile import rewrite

    seen, last = [], rewrite.propagate_layouts
    monkeypatch.setattr(
        rewrite, "propagate_layouts", lambda graph: seen.append(graph) or last(graph)
    )
    return seen


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_fake_values_of_views_share_their_operands_storages(layout, rewritten, graphs):
    def model(x, rows):
        y, count = conv(x), rows.item()
        torch._check(count >= 0)
        return y[:, 1:].mT, y.chunk(2, 1)[1], y[:, :, count:], y.view(torch.int32)[0]

    x, rows = torch.randn(2, 4, 4, 4).to(memory_format=layout), torch.tensor(1)
    assert_close(rewritten(model, fullgraph=True)(x, rows)[:3], model(x, rows)[:3])
    views = [node for node in graphs[0].nodes if getattr(node.target, "is_view", False)]
    assert len(views) >= 6
    for view in views:
        shared = tree_leaves([view.meta["val"], view.args[0].meta["val"]])
        assert len({id(x.untyped_storage()) for x in shared}) == 1, view


def calls(graph, op):
    return graph.find_nodes(op="call_function", target=op.default)


def test_only_the_input_the_weight_and_the_output_are_copied(rewritten):
    fast = rewritten(lambda x: conv(conv(conv(x).tanh() * conv(x))))
    fast(torch.randn(2, 4, 4, 4))
    assert [(len(copy.layers), copy.nbytes) for copy in fast.rows.copies] == [(2, 1088), (1, 512)]


@pytest.mark.parametrize("copied", [torch.Tensor.contiguous, lambda y: y.contiguous() / 1])
def test_a_kernel_reads_past_a_copy_into_another_layout(copied, rewritten, graphs):
    def model(x):
        return conv(copied(conv(x).sin()))

    x = torch.randn(2, 4, 4, 4).to(memory_format=torch.channels_last)
    assert_close(rewritten(model)(x), model(x), check_stride=True)
    (sine,) = calls(graphs[0], torch.ops.aten.sin)
    assert [user.target for user in sine.users] == [torch.ops.autotune.launch.default]


def test_a_pointwise_weights_gradient_has_its_very_strides(rewritten):
    for layout in (torch.contiguous_format, torch.channels_last):
        layer = torch.nn.Conv2d(4, 4, 1).to(memory_format=layout)
        x = torch.randn(2, 4, 3, 3).to(memory_format=layout)
        ours, theirs = (
            torch.autograd.grad(net(x).sum(), layer.weight) for net in (rewritten(layer), layer)
        )
        assert_close(ours, theirs, check_stride=True)


def test_a_growing_concatenation_starts_from_an_earlier_one(rewritten, graphs):
    def dense_block(x):
        features = [x]
        for _ in range(14):
            features.append(torch.cat(features, 1).sin().mean(1, keepdim=True))
        return torch.cat(features, 1), torch.cat(features[1:], 0)

    assert_close(rewritten(dense_block)(x := torch.randn(2, 1, 3, 3)), dense_block(x))
    *along_channels, along_batch = calls(graphs[0], torch.ops.aten.cat)
    assert max(len(cat.args[0]) for cat in along_channels) == 5
    assert len(along_batch.args[0]) == 14
