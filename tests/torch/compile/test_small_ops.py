"""Which small operations share a launch, and that they still give the same values."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from autotune.torch.compile import small_ops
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


@pytest.mark.parametrize(("most_elements", "expected"), [(64, [3, 9, 3]), (63, [9])])
def test_casts_updates_and_gradients(most_elements, expected, batches, rewritten, monkeypatch):
    monkeypatch.setattr(small_ops, "_MOST_ELEMENTS", most_elements)
    ours = nn.Sequential(*(models.conv_norm(8, 8, 1, activation=nn.ReLU) for _ in range(3)))
    theirs, x = copy.deepcopy(ours), torch.randn(4, 8, 6, 6)
    autocast_step(rewritten(ours), x)
    assert batches == expected

    monkeypatch.setattr("autotune.torch.compile.inductor.batch_small_ops", lambda graph: None)
    torch.compiler.reset()
    autocast_step(rewritten(theirs), x)
    found = ([*net.buffers(), *(p.grad for p in net.parameters())] for net in (ours, theirs))
    assert_close(*found, rtol=0, atol=0)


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
