"""Which small operations share a launch, and that they still give the same values."""

import copy
from dataclasses import astuple

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from autotune.torch.compile import small_ops
from autotune.torch.compile.convert import MOST_TENSORS, Kind, convert, packed_starts
from examples.pytorch import models


@pytest.fixture
def batches(monkeypatch):
    """The number of tensors in each foreach operator that the pass makes."""
    sizes, copy_together = [], small_ops._copy_together

    def counting(targets, *rest):
        sizes.append(len(targets))
        return copy_together(targets, *rest)

    monkeypatch.setattr(small_ops, "_copy_together", counting)
    return sizes


def autocast_step(net, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = net(x)
    y.float().square().mean().backward()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_casts_updates_and_gradients(layout, batches, device, rewritten, monkeypatch):
    ours = nn.Sequential(*(models.conv_norm(8, 8, k, activation=nn.ReLU) for k in (1, 3, 3)))
    ours.to(device, memory_format=layout)
    theirs = copy.deepcopy(ours)
    x = torch.randn(4, 8, 6, 6).to(device, torch.bfloat16, memory_format=torch.channels_last)
    autocast_step(fast := rewritten(ours), x)
    assert batches == [9]
    assert [copy.layers for copy in fast.rows.copies] == [
        ("0.0", "1.0", "2.0"),
        ("2.0", "1.0", "0.0"),
    ]

    monkeypatch.setattr("autotune.torch.compile.inductor.finish", lambda graph: None)
    torch.compiler.reset()
    autocast_step(rewritten(theirs), x)
    found = ([*net.buffers(), *(p.grad for p in net.parameters())] for net in (ours, theirs))
    assert_close(*found, rtol=0, atol=0, check_stride=True)


@torch.no_grad()
def test_the_scales_and_shifts_of_frozen_norms_share_a_launch(batches, rewritten):
    def model(x, weights, means, variances):
        for weight, mean, variance in zip(weights, means, variances, strict=True):
            scale = variance.view(1, -1, 1, 1).rsqrt()
            x = nn.functional.conv2d(x, weight) * scale + -mean.view(1, -1, 1, 1) * scale
        return x

    inputs = [[torch.rand(shape) + 1 for _ in range(2)] for shape in ((4, 4, 1, 1), 4, 4)]
    fast, x = rewritten(model), torch.randn(2, 4, 3, 3)
    assert_close(fast(x, *inputs), model(x, *inputs))
    assert (fast.fused, batches) == (["scale shift"] * 2, [8])


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("float32", Kind("bfloat16", to_planar=False, is_packed=True)),
        ("bfloat16", Kind("float32", to_planar=True)),
        ("float16", Kind("float16", to_planar=False, is_narrow=True)),
        ("float64", Kind("float64", to_planar=True, is_narrow=True)),
    ],
)
def test_one_launch_converts_tensors_of_any_shapes(dtype, kind, device):
    shapes = [(70, 33, 3, 3), (5,), (1, 4100, 2), (3, 2, 128), (9000,), (2, 5, 2, 3, 4)] * 10
    if kind.is_narrow:
        shapes = [(2, 3, 50, 70), (1, 128, 129)]
    planar = [torch.randn(shape, device=device).to(getattr(torch, dtype)) for shape in shapes]
    last = [x.movedim(1, -1).contiguous() if x.dim() > 1 else x for x in planar]
    sources, expected = (last, planar) if kind.to_planar else (planar, last)
    turned = [x.dim() > 1 for x in planar]
    found = convert(*sources, *[None] * (MOST_TENSORS - len(shapes)), turned, astuple(kind))
    if kind.is_packed:
        parts = zip(expected, packed_starts(shapes), strict=False)
        found = [found.as_strided(x.shape, x.stride(), start) for x, start in parts]
    assert_close(found, [x.to(getattr(torch, kind.target_dtype)) for x in expected], rtol=0, atol=0)


def count(a, b):
    a += 1
    b.mul_(2).add_(1)


def swap(a, b):
    old = a + 1
    a.copy_(b + 1)
    b.copy_(old)


def reverse(a, b):
    a.copy_(a.flip(0) + 1)
    b += 1


def follow(a, b):
    a += 1
    b += a


@pytest.mark.parametrize(
    ("update", "expected"), [(count, [2]), (swap, []), (reverse, []), (follow, [])]
)
def test_updates_that_could_race_stay_apart(update, expected, batches, rewritten):
    def step(x, weight, a, b):
        update(a, b)
        return nn.functional.conv2d(x, weight)

    ours = [torch.randn(shape) for shape in ((1, 4, 1, 1), (4, 4, 1, 1), 5, 5)]
    theirs = copy.deepcopy(ours)
    assert_close([rewritten(step)(*ours), *ours], [step(*theirs), *theirs])
    assert batches == expected


def test_complex_buffers_are_left_to_pytorch(batches, rewritten):
    def step(x, weight, a, b):
        count(a, b)
        return nn.functional.conv2d(x, weight)

    a, b = (torch.ones(2, dtype=torch.complex64) for _ in range(2))
    rewritten(step)(torch.randn(1, 4, 1, 1), torch.randn(4, 4, 1, 1), a, b)
    assert (batches, a.tolist(), b.tolist()) == ([], [2, 2], [3, 3])


def test_a_returned_weight_keeps_its_views(rewritten):
    def step(x, *weights):
        for weight in (weights := [weight.bfloat16() for weight in weights]):
            x = nn.functional.conv2d(x, weight)
        return x, weight, weight[0]

    x, weights = torch.randn(1, 4, 1, 1).bfloat16(), [torch.randn(4, 4, 1, 1) for _ in range(3)]
    _, weight, row = rewritten(step)(x, *weights)
    weight.zero_()
    assert not row.any()
