"""Small random graphs give eager PyTorch's values, gradients and strides."""

import copy
import os
import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

CHANNELS = 4
# More seeds find more, as in `GRAPHS=500 pytest tests/torch/compile/test_random_graphs.py`.
GRAPHS = int(os.environ.get("GRAPHS", 24))


class Surrogate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.relu()

    @staticmethod
    def backward(ctx, grad):
        return torch.ops.aten.silu_backward(grad, *ctx.saved_tensors)


def conv(kernel, **options):
    return lambda: nn.Conv2d(CHANNELS, CHANNELS, kernel, padding=kernel // 2, **options)


def into_a_slice(x, other):
    x = x.clone()
    x[:, 1:3].mul_(other[:, :2])
    return x


class Mixed(nn.Module):
    """A layer that takes the latest value and an earlier one, in the way of `function`."""

    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x, other):
        return self.function(self.layer, x, other)


def joining(function):
    return lambda: Mixed(nn.Conv2d(2 * CHANNELS, CHANNELS, 1), function)


def linear(function):
    return lambda: Mixed(nn.Linear(CHANNELS, CHANNELS), function)


LAYERS = [
    joining(lambda f, x, other: f(torch.cat([x, other], 1))),
    joining(lambda f, x, other: f(torch.cat([other.sin(), *x.chunk(2, 1)], 1))),
    lambda: Mixed(nn.Conv2d(2, CHANNELS, 1), lambda f, x, other: f(x[:, 2:]) + other),
    linear(lambda f, x, other: f(x.movedim(1, 3)).movedim(3, 1) + other),
    linear(lambda f, x, other: f(x.flatten(2).mT).relu().mT.reshape(x.shape)),
    linear(lambda f, x, other: (f.weight @ x.flatten(2)).view(x.shape) * f.bias.view(-1, 1, 1)),
    linear(lambda f, x, other: x @ (other.mT @ x).tanh() / 4 + f.bias[0]),
]
CONVOLUTIONS = [conv(1), conv(3, bias=False), conv(3, groups=CHANNELS)]
CONVOLUTIONS += [lambda: nn.ConvTranspose2d(CHANNELS, CHANNELS, 3, padding=1)]
CONVOLUTIONS += [
    lambda: nn.Sequential(nn.ZeroPad2d((2, 0, 0, 2)), nn.Conv2d(CHANNELS, CHANNELS, 3))
]
NORMS = [lambda: nn.BatchNorm2d(CHANNELS), lambda: nn.BatchNorm2d(CHANNELS).eval()]
NORMS += [lambda: nn.GroupNorm(2, CHANNELS), lambda: nn.InstanceNorm2d(CHANNELS, affine=True)]
POOLS = [lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False), lambda: nn.MaxPool2d(3, 1, 1)]
# Each step takes the latest value and an earlier one, and keeps their shape.
SUMS = [torch.add, lambda x, other: x.clone().add_(other)]
SUMS += [lambda x, other: (x + other[..., :1, :1]) / 1, lambda x, other: other + functional.silu(x)]
ACTIVATIONS = [
    lambda x, _: x.clone().relu_(),
    lambda x, _: functional.silu(x),
    lambda x, _: functional.leaky_relu(x, 0.2),
    lambda x, _: functional.gelu(x.flatten(2).mT).mT.reshape(x.shape),
    lambda x, _: Surrogate.apply(x),
]
OTHERS = [
    into_a_slice,
    lambda x, other: torch.cat([x[:, 2:], other[:, :2]], 1),
    lambda x, other: torch.cat([x, other], 1)[:, 1:-3],
    lambda x, _: x.unflatten(1, (2, 2)).transpose(1, 2).flatten(1, 2),
    lambda x, _: x.transpose(2, 3).contiguous().transpose(2, 3),
    lambda x, _: x.contiguous().view(x.shape[0], -1).softmax(1).view(x.shape),
    lambda x, _: x.contiguous(memory_format=torch.channels_last),
    lambda x, other: x * other.mean((2, 3), keepdim=True),
    lambda x, other: x + other[:1].detach(),
]
ENDS = [
    lambda x: x,
    lambda x: x[:, 1:, ::2],
    lambda x: x.permute(0, 2, 3, 1),
    lambda x: x.flatten(1),
    lambda x: functional.avg_pool2d(x, 3, 2, ceil_mode=True),
]


class RandomGraph(nn.Module):
    """Runs of steps that a kernel could fuse, with random gaps, and other steps between them."""

    def __init__(self, rng):
        super().__init__()
        self.layers, self.steps = nn.ModuleList(), []
        for kinds in (CONVOLUTIONS, NORMS, SUMS, ACTIVATIONS, LAYERS, POOLS, OTHERS, OTHERS) * 2:
            if rng.random() < 0.55 or not self.steps:
                step = rng.choice(kinds)
                if kinds in (CONVOLUTIONS, NORMS, LAYERS, POOLS):
                    self.layers.append(step())
                    step = len(self.layers) - 1
                self.steps.append((step, rng.randrange(len(self.steps) + 1)))
        self.ends = [(rng.choice(ENDS), at) for at in (-1, rng.randrange(1, len(self.steps) + 1))]
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.5, 1)

    def forward(self, x):
        values = [x]
        for step, other in self.steps:
            call = self.layers[step] if isinstance(step, int) else step
            is_plain_layer = isinstance(call, nn.Module) and not isinstance(call, Mixed)
            values.append(call(x) if is_plain_layer else call(x, values[other]))
            x = values[-1]
        return [end(values[at]) for end, at in self.ends]


def strides(tensors):
    return [x.stride() for x in tensors]


def outcome(call, model, x):
    outputs = call(x := x.detach().clone().requires_grad_(x.requires_grad))
    if not x.requires_grad:
        return outputs, [*model.buffers()]
    loss = sum((y * y.detach().cos()).sum() for y in outputs)
    gradients = torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)
    return outputs, [*gradients, *model.buffers()]


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_graph_is_as_in_eager_pytorch(seed, device, rewritten):
    rng = random.Random(seed)
    trains, is_dynamic = rng.random() < 0.6, rng.random() < 0.3
    layouts = rng.choices([torch.contiguous_format, torch.channels_last], k=2)
    theirs = RandomGraph(rng).to(device, torch.float64, memory_format=layouts[0])
    # On a GPU, PyTorch's own gradient of a padded, channels-last average pool is wrong.
    ours, on_host = copy.deepcopy(theirs), copy.deepcopy(theirs).cpu()
    # Inductor takes most of the time, so only some graphs go through it.
    if seed % 6 == 0:
        fast = torch.compile(ours, backend="autotune", dynamic=is_dynamic, fullgraph=True)
    else:
        fast = rewritten(ours, dynamic=is_dynamic, fullgraph=True)
    for shape in [(2, CHANNELS, 5, 6), (3, CHANNELS, 8, 7)][: 1 + is_dynamic]:
        x = torch.randn(shape, dtype=torch.float64).to(device, memory_format=layouts[1])
        with torch.set_grad_enabled(trains):
            found = outcome(fast, ours, x.requires_grad_(trains))
            expected, eager = outcome(on_host, on_host, x.cpu()), theirs(x)
        assert_close(found, expected, rtol=1e-8, atol=1e-8, check_device=False)
        if strides(found[0]) != strides(eager):
            # Inductor itself lays out a few results otherwise, such as a slice of a concatenation.
            with torch.set_grad_enabled(trains):
                plain = torch.compile(copy.deepcopy(theirs), dynamic=is_dynamic)(x)
            assert strides(found[0]) == strides(plain)
