"""A pointwise convolution takes in the gate or the norm before it."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

CLOSE = {"rtol": 2e-2, "atol": 2e-2}
NORMED = ["input scale", "input shift", "input relu"]


def norm_of(channels):
    norm = nn.BatchNorm2d(channels)
    for x in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(x, 0.5, 1.5)
    return norm


class Between(nn.Module):
    def __init__(self, steps, **window):
        super().__init__()
        self.first, self.norm, self.steps = nn.Conv2d(8, 8, 1), norm_of(8), steps
        self.last = nn.Conv2d(8, 8, **{"kernel_size": 1, "bias": False, **window})

    def forward(self, x):
        y = self.first(x)
        return self.last(self.steps(self, x, y)), y


def gate_of(y):
    return y.mean((2, 3), keepdim=True).sigmoid()


def normed(m, x, y):
    return m.norm(y).relu()


def by_channel(vector):
    return vector.view(-1, 1, 1)


CASES = {
    "a gate": (lambda m, x, y: gate_of(x) * y, {}, ["input gate"]),
    "a norm": (lambda m, x, y: m.norm(y), {}, NORMED[:2]),
    "a norm and an activation": (normed, {}, NORMED),
    "arithmetic": (
        lambda m, x, y: (by_channel(m.norm.bias) + y * by_channel(m.norm.weight)).relu(),
        {},
        NORMED,
    ),
    "a gate for each pixel": (lambda m, x, y: y * x[:, :1], {}, []),
    "a scale for each column": (
        lambda m, x, y: y * m.norm.weight + by_channel(m.norm.bias),
        {},
        [],
    ),
    "a cast that rounds": (
        lambda m, x, y: y.int() * by_channel(m.norm.weight) + by_channel(m.norm.bias),
        {},
        [],
    ),
    "a slope": (lambda m, x, y: functional.leaky_relu(m.norm(y)), {}, []),
    "a value that Inductor computes": (lambda m, x, y: m.norm(y.sin()), {}, []),
    "a window": (normed, {"kernel_size": 3, "padding": 1}, []),
    "a stride": (normed, {"stride": 2}, []),
}


@pytest.mark.parametrize("case", CASES)
def test_the_steps_are_fused_where_they_may_be(case, device, rewritten):
    steps, window, fused = CASES[case]
    model = Between(steps, **window).to(device, torch.float64).eval()
    x = torch.randn(3, 8, 5, 8).to(device, torch.float64)
    with torch.no_grad():
        fast = rewritten(model)
        assert_close(fast(x), model(x), check_stride=True)
    assert [step for step in fast.rows[-1].fused if "input" in step] == fused


def test_a_value_that_the_gradient_needs_is_stored(device, rewritten):
    model, x = Between(CASES["a gate"][0]).to(device), torch.randn(2, 8, 5, 3).to(device)
    fast = rewritten(model)
    found, expected = (torch.autograd.grad(f(x)[0].sum(), model.last.weight) for f in (fast, model))
    assert_close(found, expected, **CLOSE)
    assert not any("input gate" in steps for steps in fast.fused)


class DenseBlock(nn.Module):
    def __init__(self, depth=4):
        super().__init__()
        self.first = nn.Conv2d(8, 16, 1)
        widths = range(16, 16 + 8 * depth, 8)
        self.layers = nn.ModuleList(
            nn.Sequential(norm_of(width), nn.ReLU(), nn.Conv2d(width, 8, 1)) for width in widths
        )

    def forward(self, x):
        parts = [self.first(x)]
        for layer in self.layers:
            parts.append(layer(torch.cat(parts, 1)))
        return parts[-1]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_dense_block_shares_one_tensor(dynamic, device):
    model = DenseBlock().to(device, torch.float16, memory_format=torch.channels_last).eval()
    fast = torch.compile(model, backend="autotune", dynamic=dynamic)
    x = torch.randn(3, 8, 5, 7).to(device, torch.float16, memory_format=torch.channels_last)
    with torch.no_grad():
        y, (code,) = torch._inductor.utils.run_and_get_code(fast, x)
        assert_close(y, model(x), **CLOSE)
    images = [line for line in code.splitlines() if "= empty_strided" in line and "float16" in line]
    assert len(images) == 2  # The other is the result.
