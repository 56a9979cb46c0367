"""Group norm and instance norm in a graph, against PyTorch in float64."""

import copy
from collections import Counter
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import autotune.torch
from tests.torch.compile.test_training import assert_trains_alike

aten = torch.ops.aten

NORMS = {"group": partial(nn.GroupNorm, 2), "instance": partial(nn.InstanceNorm2d, affine=True)}
each_norm = pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)


class Block(nn.Module):
    def __init__(self, steps, norm):
        super().__init__()
        self.steps, self.norm = steps, norm

    def forward(self, x):
        return self.steps(self.norm, x)


def norms_of(rows):
    return [
        " ".join(row.fused).removesuffix(" cat")
        for row in rows
        if row.config and row.op.startswith("group_norm")
    ]


def residual_relu(norm, x):
    return (norm(x) + x).relu()


@each_norm
@pytest.mark.parametrize(
    ("steps", "fused"),
    [
        (residual_relu, ["residual relu"] * 2),
        (lambda norm, x: (y := norm(x)).relu() * y, ["", ""]),
        (
            lambda norm, x: checkpoint(residual_relu, norm, x, use_reentrant=False),
            ["residual relu"] * 2,
        ),
    ],
    ids=["residual", "used twice", "checkpoint"],
)
def test_both_passes_take_in_what_is_safe(norm, steps, fused, device, rewritten):
    assert norms_of(assert_trains_alike(rewritten, Block(steps, norm(6)), device).rows) == fused


@each_norm
def test_steps_in_place_at_sizes_that_vary(norm, device, rewritten):
    model = Block(lambda norm, x: norm(x).add_(x).relu_(), norm(6))
    shapes = [(3, 6, 4, 5), (2, 6, 7, 3)]
    fast = assert_trains_alike(partial(rewritten, dynamic=True), model, device, shapes)
    assert norms_of(fast.rows) == ["residual relu"] * 2


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (nn.GroupNorm(3, 6, affine=False), (1, 6, 2, 3, 2)),
        (nn.InstanceNorm1d(6, affine=True), (1, 6, 5)),
        (nn.InstanceNorm3d(6), (2, 6, 2, 3, 2)),
    ],
    ids=str,
)
def test_any_number_of_axes(norm, shape, device, rewritten):
    fast = assert_trains_alike(rewritten, nn.Sequential(norm, nn.SiLU()), device, [shape])
    assert norms_of(fast.rows) == ["silu", "silu"]


@each_norm
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(norm, mode, device, rewritten):
    model = Block(residual_relu, norm(6)).to(device, torch.float64).eval()
    x = torch.randn(3, 6, 4, 5, device=device).double().to(memory_format=torch.channels_last)
    with mode():
        assert_close((fast := rewritten(model))(x), model(x))
    assert norms_of(fast.rows) == ["residual relu"]


def like_an_instance_norm(weight, result):
    def steps(norm, x):
        y = functional.batch_norm(x.view(1, 18, 4, 5), None, None, weight(norm.weight), None, True)
        return y.view(result)

    return steps


class OtherGroups(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        y, *statistics = aten.native_group_norm(x, weight, None, 3, 6, 20, 2, 1e-5)
        ctx.save_for_backward(x, *statistics, weight)
        return y

    @staticmethod
    def backward(ctx, grad):
        *saved, weight = ctx.saved_tensors
        sizes, wanted = (3, 6, 20, 2), [True, True, False]
        return aten.native_group_norm_backward(
            grad.contiguous(), *saved, weight.flip(0), *sizes, wanted
        )[:2]


@pytest.mark.parametrize(
    "steps",
    [
        like_an_instance_norm(lambda weight: weight[:3].repeat(6), (3, 6, 4, 5)),
        like_an_instance_norm(lambda weight: weight.repeat(3), (6, 3, 4, 5)),
        lambda norm, x: OtherGroups.apply(x, norm.weight),
        lambda norm, x: norm(x.flatten(2).mean(2)),
    ],
    ids=["other weights", "other view", "custom gradient", "no spatial axis"],
)
def test_what_only_looks_alike_is_left(steps, rewritten):
    assert (
        norms_of(assert_trains_alike(rewritten, Block(steps, NORMS["group"](6)), "cpu").rows) == []
    )


def test_running_statistics_of_an_instance_norm_are_kept(rewritten):
    assert_trains_alike(rewritten, nn.InstanceNorm2d(6, track_running_stats=True), "cpu")


# Autocast widens a group norm only on a GPU, so these spell out what it does there.
@pytest.mark.parametrize(
    ("steps", "fused"),
    [
        (lambda norm, x: norm(x.float().contiguous()).relu().half(), ["relu"] * 2),
        (lambda norm, x: functional.silu(norm(x.float()).half()), ["silu"] * 2),
        (lambda norm, x: norm(x.float()).relu(), []),
        (lambda norm, x: norm(x.float()).bfloat16(), []),
    ],
    ids=["autocast", "cast before the activation", "float32 result", "other dtype"],
)
def test_casts_around_a_norm_are_taken_in(steps, fused, rewritten):
    ours, found = Block(steps, nn.GroupNorm(2, 8)), []
    x, grad = torch.randn(2, 3, 8, 4, 5).half()
    x, fast, theirs = x.to(memory_format=torch.channels_last), rewritten(ours), copy.deepcopy(ours)
    for call, net in ((fast, ours), (theirs, theirs)):
        y = call(leaf := x.clone().requires_grad_())
        found.append([y, *torch.autograd.grad(y, [leaf, *net.parameters()], grad.to(y.dtype))])
    assert_close(*found, rtol=1e-2, atol=1e-2)
    assert norms_of(fast.rows) == fused


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(8, 40, 1)
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(4, 40), nn.SiLU(), nn.Conv2d(40, 40, 1)) for _ in range(2)
        )
        self.time = nn.Parameter(torch.randn(40, 1, 1))

    def forward(self, x):
        x = self.stem(x)
        return x + self.second(self.first(x) + self.time.to(x.dtype))


class UNet3d(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down, self.last = (
            nn.Sequential(conv, nn.InstanceNorm3d(12, affine=True), nn.LeakyReLU(inplace=True))
            for conv in (nn.Conv3d(8, 12, 1), nn.Conv3d(12, 12, 2, 2), nn.Conv3d(24, 12, 1))
        )
        self.up, self.head = nn.ConvTranspose3d(12, 12, 2, 2), nn.Conv3d(12, 8, 1)

    def forward(self, x):
        skip = self.first(x)
        return self.head(self.last(torch.cat([self.up(self.down(skip)), skip], 1)))


# `fused` has each norm's forward pass and then its backward pass. The U-Net's skip has two readers.
NETWORKS = pytest.mark.parametrize(
    ("network", "shape", "layout", "fused"),
    [
        (Diffusion, (2, 8, 6, 5), torch.channels_last, ["silu"] * 4),
        (
            UNet3d,
            (2, 8, 4, 6, 4),
            torch.channels_last_3d,
            ["leaky_relu", "leaky_relu second gradient", *["leaky_relu"] * 4],
        ),
    ],
    ids=["diffusion", "unet3d"],
)


@NETWORKS
@pytest.mark.parametrize("trains", [False, True])
def test_a_network_stays_channels_last(network, shape, layout, fused, trains, device):
    model = network().to(device, memory_format=layout).train(trains)
    rows = autotune.torch.explain(model, torch.randn(shape).to(device, memory_format=layout))
    assert norms_of(rows) == (fused if trains else fused[::2])
    # PyTorch may give the U-Net's result the default layout.
    allowed = Counter(head=1 + trains)
    assert Counter(name for each in rows.copies for name in each.layers) <= allowed


@NETWORKS
def test_a_network_trains_under_autocast(network, shape, layout, fused, device, rewritten):
    torch.manual_seed(0)
    ours, x = network().to(device), torch.randn(shape).to(device)
    theirs, found = copy.deepcopy(ours), []
    for call, net in ((fast := rewritten(ours), ours), (theirs, theirs)):
        with torch.autocast(device, torch.float16):
            y = call(x)
        grads = torch.autograd.grad(y, [*net.parameters()], y.detach().cos())
        found.append((y.float(), torch.cat([grad.flatten() for grad in grads])))
    assert all((x - other).norm() < 0.05 * other.norm() for x, other in zip(*found, strict=True))
    assert norms_of(fast.rows) == fused
