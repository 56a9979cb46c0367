"""What the pass fuses, and that the graph still computes the same."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from autotune.torch import accelerate
from examples.pytorch.models import conv_norm, randomised

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.norm = randomised(conv_norm(4, 4, 3))
        self.gain, self.offset = (nn.Parameter(torch.randn(4, 1, 1)) for _ in range(2))
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def image():
    return torch.randn(2, 4, 4, 4)


def in_place(m, x):
    y = m.norm(m.conv(x))
    y += x
    return y.relu_()


def used_twice(m, x):
    y = m.conv(x)
    return m.norm(y) + y


def input_changes(m, x):
    y = m.norm(m.conv(x))
    return (y + x.mul_(2)).relu()


CHAINS = {
    "in place": (in_place, ["batch_norm residual relu"]),
    "residual first": (lambda m, x: (x + m.norm(m.conv(x))).relu(), ["batch_norm residual relu"]),
    "input changes": (input_changes, ["batch_norm residual relu"]),
    "dropout": (
        lambda m, x: functional.dropout(m.norm(m.conv(x)), training=False).relu(),
        ["batch_norm relu"],
    ),
    "two branches": (
        lambda m, x: (m.norm(m.conv(x)) + m.conv(-x)).relu(),
        ["batch_norm residual relu", ""],
    ),
    "residual last": (lambda m, x: x + m.norm(m.conv(x)).relu(), ["batch_norm relu residual"]),
    "an embedding": (lambda m, x: (m.conv(x) + x[..., :1, :1].sin()).relu(), ["residual relu"]),
    "a row": (lambda m, x: m.conv(x) + x[..., :1, :], [""]),
    "a second residual": (lambda m, x: (m.conv(x) + x).relu() + x, ["residual relu"]),
    "divided by one": (lambda m, x: ((m.conv(x) / 1.0 + x) * 1).relu(), ["residual relu"]),
    "one divided": (lambda m, x: (1 / m.conv(x).sigmoid()).relu(), ["sigmoid"]),
    "halved": (lambda m, x: (m.conv(x) / 2).relu(), [""]),
    "as tokens": (lambda m, x: functional.gelu(m.conv(x).flatten(2).mT), ["gelu"]),
    "flattened": (lambda m, x: m.norm(m.conv(x)).flatten(1).relu(), ["batch_norm relu"]),
    "turned, then added": (lambda m, x: m.conv(x).mT.relu() + x, ["relu"]),
    "view used twice": (lambda m, x: (y := m.conv(x).mT).relu() * y, [""]),
    "frozen norm": (lambda m, x: (m.conv(x) * m.gain + m.offset).relu(), ["scale shift relu"]),
    "functional": (lambda m, x: functional.conv2d(x, m.conv.weight, padding="same"), [""]),
    "used twice": (used_twice, [""]),
    "added to itself": (lambda m, x: (y := m.conv(x)) + y, [""]),
    "scaled sum": (lambda m, x: torch.add(m.conv(x), x, alpha=2), [""]),
    "broadcast": (lambda m, x: m.conv(x) + x[:1], [""]),
    "wider residual": (lambda m, x: m.conv(x) + x.double(), [""]),
    "gain along the width": (lambda m, x: m.conv(x) * m.gain.flatten(), [""]),
    "tanh gelu": (lambda m, x: functional.gelu(m.conv(x), approximate="tanh"), ["gelu_tanh"]),
    "other hardtanh": (lambda m, x: functional.hardtanh(m.conv(x)), [""]),
    "norm before": (lambda m, x: m.conv(functional.silu(m.norm(x))), [""]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_fused_as_far_as_it_may_be(name, rewritten):
    function, fused = CHAINS[name]
    model, x = Block(function), image()
    fast, same = rewritten(model), x.clone()
    assert_close((fast(x), x), (model(same), same), **CLOSE, check_stride=True)
    assert fast.fused == fused


@pytest.mark.parametrize(
    ("sizes", "options", "is_folded"),
    [
        ((0, 1, 0, 1), {}, True),
        ((3, 0), {}, True),
        ((1, 2, 4, 0), {"value": 0.0}, True),
        ((1, 2, 4, 0), {"value": 1.0}, False),
        ((1, -1, 0, 2), {}, False),
        ((0, 1, 0, 1, 0, 0), {}, False),
        ((0, 1, 0, 1), {"mode": "reflect"}, False),
    ],
)
def test_a_convolution_takes_in_a_padding_of_zeros(sizes, options, is_folded, device, rewritten):
    conv = nn.Conv2d(4, 4, 3, stride=(2, 1), padding=(0, 1)).to(device, torch.float64)

    def model(x):
        return conv(functional.pad(x, sizes, **options))

    fast, x = rewritten(model), image().to(device, torch.float64)
    assert_close(fast(x), model(x), check_stride=True)
    assert fast.fused == ["padding bias" if is_folded else "bias"]


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        (nn.ReLU6(inplace=True), "relu6"),
        (nn.SiLU(inplace=True), "silu"),
        (nn.GELU(), "gelu"),
        (nn.Hardswish(), "hardswish"),
        (nn.LeakyReLU(0.2), "leaky_relu"),
        (nn.Mish(), "mish"),
        (nn.Sigmoid(), "sigmoid"),
    ],
)
def test_each_activation_is_fused(activation, name, rewritten):
    model, x = Block(lambda m, x: activation(m.norm(m.conv(x)))), 3 * image()
    fast = rewritten(model)
    assert_close(fast(x), model(x), **CLOSE)
    assert fast.fused == [f"batch_norm {name}"]


class NormAct(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize("convert", [lambda model: model, torch.fx.symbolic_trace, accelerate])
def test_subclasses_and_converted_models_are_fused(convert, device, rewritten):
    norm = nn.BatchNorm2d(4) if convert is torch.fx.symbolic_trace else NormAct(4)
    model = randomised(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), norm, nn.ReLU()))
    model, x = (part.to(device, memory_format=torch.channels_last) for part in (model, image()))
    fast = rewritten(convert(model.eval()))
    with torch.inference_mode():
        assert_close(fast(x), model(x), **CLOSE)
    assert fast.fused == ["batch_norm relu"]


def test_a_norm_in_training_mode_updates_its_statistics(device, rewritten):
    ours, theirs = (conv_norm(4, 4, 3).to(device) for _ in range(2))
    ours.load_state_dict(theirs.state_dict())
    fast, x = rewritten(ours), image().to(device)
    assert_close((fast(x), ours.state_dict()), (theirs(x), theirs.state_dict()), **CLOSE)
    assert fast.fused == [""]


@pytest.mark.parametrize(
    ("layers", "shape", "ops"),
    [
        ([nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2)], (9,), ["conv", "max_pool"]),
        ([nn.Conv3d(4, 4, 2), nn.AvgPool3d(2)], (3, 3, 5), ["conv", "avg_pool"]),
        ([nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.ReLU()], (3, 4), ["conv_transpose"]),
        ([nn.AdaptiveMaxPool2d((2, 3))], (5, 7), ["adaptive_max_pool"]),
    ],
)
def test_other_ranks_and_pools_go_to_the_kernels(layers, shape, ops, device, rewritten):
    model, x = nn.Sequential(*layers).eval().to(device), torch.randn(2, 4, *shape, device=device)
    fast = rewritten(model)
    assert_close(fast(x), model(x), **CLOSE, check_stride=True)
    assert [row.op for row in fast.rows if row.config] == ops


def test_only_a_mean_over_the_whole_image_is_a_pool(rewritten):
    model = Block(lambda m, x: ((y := m.conv(x)).mean((-1, -2)), y.mean((1, 2)), x.mean((2, 3))))
    fast = rewritten(model)
    assert_close(fast(x := image()), model(x), **CLOSE)
    assert [row.op for row in fast.rows] == ["conv", "adaptive_avg_pool"]


@pytest.mark.parametrize(
    ("function", "inputs", "reason"),
    [
        (nn.MaxPool2d(2, return_indices=True), image(), "indices are used"),
        (lambda x: functional.conv2d(x[:0], x), image(), "empty"),
        (lambda x: functional.conv2d(x, x), image().long(), "int64"),
    ],
)
def test_what_the_kernels_cannot_take_stays_with_pytorch(function, inputs, reason, rewritten):
    fast = rewritten(function)
    assert_close(fast(inputs), function(inputs))
    (row,) = fast.rows
    assert row.origin == "pytorch"
    assert reason in row.reason


def test_autocast_keeps_the_norm_in_float32(device, rewritten):
    model, x = Block(lambda m, x: m.norm(m.conv(x)).relu()).to(device), image().to(device)
    fast = rewritten(model)
    with torch.autocast(device, torch.float16):
        assert_close(fast(x), model(x), rtol=4e-3, atol=4e-3)
    assert fast.fused == ["batch_norm relu"]


def test_one_graph_serves_every_size(rewritten):
    model = Block(lambda m, x: m.norm(in_place(m, x)).flatten(1))
    fast = rewritten(model, dynamic=True)
    for x in (torch.randn(2, 4, 5, 6), torch.randn(3, 4, 7, 5)):
        assert_close(fast(x), model(x), **CLOSE)
    assert fast.fused == ["batch_norm residual relu"]


def test_the_number_of_groups_may_vary(rewritten):
    fast = rewritten(lambda x, w: functional.conv2d(x, w, groups=x.shape[1]), dynamic=True)
    for channels in (4, 6):
        x, w = torch.randn(2, channels, 5, 5), torch.randn(channels, 1, 1, 1)
        assert_close(fast(x, w), x * w.view(-1, 1, 1), **CLOSE)
    assert fast.fused == [""]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 4, 3, stride=2, groups=2),
        nn.ConvTranspose1d(4, 2, 3, stride=2, output_padding=1),
        nn.ConvTranspose1d(4, 2, 3, dilation=2, output_padding=1),
    ],
)
@torch.enable_grad()
def test_gradients_are_pytorchs(layer, device, rewritten):
    model = nn.Sequential(layer, nn.Tanh()).to(device)
    fast = rewritten(model, dynamic=True)
    x = torch.randn(3, 4, *[6] * len(layer.stride), device=device, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(net(x).square().sum(), [x, *model.parameters()])
        for net in (fast, model)
    )
    assert_close(ours, theirs, **CLOSE)
    assert [bool(row.config) for row in fast.rows] == [True, *[layer.dilation != (2,)] * 2]
