"""Kernels read the parts of a split, and write those of a concatenation, in place."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import autotune.torch

CLOSE = {"rtol": 1e-3, "atol": 1e-3}


class Joined(nn.Module):
    def __init__(self, parts, width):
        super().__init__()
        self.first, self.second = nn.Conv2d(4, 8, 1), nn.Conv2d(4, 4, 3, padding=1)
        self.last, self.parts = nn.Conv2d(width, 4, 1), parts

    def forward(self, x):
        parts, *more = self.parts(self, x, self.first(x).relu())
        return self.last(torch.cat(parts, 1)), *more


def split_block(m, x, y):
    a, b = y.chunk(2, 1)
    return ([a, b, m.second(b) + b],)


def after_a_step_in_place(m, x, y):
    a, b = m.first(x).relu_().chunk(2, 1)
    return ([a, b, m.second(b).relu_() + b],)


def changed_later(m, x, y):
    joined = torch.cat([y, x], 1)
    return [joined[:, :8], x], m.last(joined), y.index_put((torch.tensor([0]),), x.sum())


# The parts, their channels, and how many kernels write in place.
CASES = {
    "a split block": (split_block, 12, 2),
    "split after a step in place": (after_a_step_in_place, 12, 2),
    "parts in another order": (lambda m, x, y: ([*y.chunk(2, 1)[::-1], x],), 12, 0),
    "parts of two splits": (lambda m, x, y: ([y.chunk(2, 1)[0], y.split([6, 2], 1)[1]],), 6, 0),
    "beside others' values": (lambda m, x, y: ([x.sin(), y, x],), 16, 1),
    "also upsampled": (lambda m, x, y: ([y, x], functional.interpolate(y, scale_factor=2)), 12, 1),
    "twice": (lambda m, x, y: ([y, y],), 16, 0),
    "also returned": (lambda m, x, y: ([y, x], y[:, 1:]), 12, 0),
    "unaligned": (lambda m, x, y: ([x[:, :1], y],), 9, 0),
    "changed later": (changed_later, 12, 0),
}


@pytest.fixture(autouse=True)
def exact_float32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_writes_in_place_where_it_may(case, device, rewritten):
    parts, width, in_place = CASES[case]
    model, x = Joined(parts, width).to(device), torch.randn(2, 4, 5, 3).to(device)
    with torch.no_grad():
        fast = rewritten(model)
        assert_close(fast(x), model(x), **CLOSE, check_stride=True)
    assert sum("cat" in fused for fused in fast.fused) == in_place


def test_a_split_block_has_no_copy_at_any_size(device):
    model = Joined(split_block, 12).to(device, memory_format=torch.channels_last)
    fast = torch.compile(model, backend="autotune", dynamic=True)
    with torch.no_grad():
        for shape in (2, 4, 5, 3), (3, 4, 2, 7):
            x = torch.randn(shape).to(device, memory_format=torch.channels_last)
            y, (code,) = (
                torch._inductor.utils.run_and_get_code(fast, x)
                if shape[0] == 2
                else (fast(x), [""])
            )
            assert_close(y, model(x), **CLOSE)
            assert "async_compile.cpp" not in code
            assert "async_compile.triton" not in code
    assert not autotune.torch.explain(model.eval(), x).copies


@pytest.mark.parametrize("trains", [False, True])
def test_inductor_fills_in_the_other_parts(trains, device):
    model = Joined(lambda m, x, y: ([x.sin(), m.second(x), y, x],), 20).to(device)
    x = torch.randn(2, 4, 5, 3).to(device).requires_grad_(trains)
    with torch.set_grad_enabled(trains):
        (ours,), (theirs,) = torch.compile(model, backend="autotune")(x), model(x)
    assert_close(ours, theirs, **CLOSE)
    if trains:
        inputs = x, *model.parameters()
        assert_close(
            *(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)), **CLOSE
        )


class Skip(nn.Module):
    """A level of a U-Net, or a split block, in which other layers read a part too."""

    def __init__(self, parts):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(4, 24, 1), nn.BatchNorm2d(24), nn.ReLU())
        self.inner, self.up = nn.Conv2d(12, 12, 3, padding=1), nn.ConvTranspose2d(24, 12, 2, 2)
        self.norm, self.last, self.parts = nn.GroupNorm(2, 24), nn.Conv2d(36, 12, 1), parts

    def forward(self, x):
        y = self.first(x)
        return self.last(torch.cat([y, self.parts(self, y)], 1))


SKIPS = {
    "a pool": lambda m, y: m.up(functional.max_pool2d(y, 2)),
    "a norm": lambda m, y: m.up(functional.avg_pool2d(m.norm(y), 2)),
    "a layer, through a split": lambda m, y: m.inner(y.chunk(2, 1)[1]),
    "a layer, through a copy": lambda m, y: m.inner(y[:, 12:].contiguous().clone() / 1).relu(),
}


def step(model, x):
    y = model(x)
    parameters = x, *model.parameters()
    return y, torch.autograd.grad(y.square().sum(), parameters, materialize_grads=True)


@pytest.mark.parametrize("reader", SKIPS)
def test_training_saves_a_part_only_within_its_concatenation(reader, device):
    model = Skip(SKIPS[reader]).to(device, torch.float64, memory_format=torch.channels_last)
    x = torch.randn(2, 4, 6, 10).to(device, torch.float64, memory_format=torch.channels_last)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda y: saved.append(y) or y, lambda y: y):
        found = step(torch.compile(model, backend="autotune"), x.requires_grad_())
    assert_close(found, step(model, x))
    # These are the output, the batch norm's input and the concatenation.
    widths = [y.shape[1] for y in saved if y.shape[2:] == (6, 10) and y.shape[1] > 4]
    assert sorted(widths) == [12, 24, 36]


def test_a_part_has_memory_of_its_own_if_training_needs_no_whole(device, rewritten):
    model = Skip(SKIPS["a layer, through a split"]).to(device, torch.float64)
    model.last.requires_grad_(False)
    fast = rewritten(model)
    fast(torch.randn(2, 4, 6, 10).to(device, torch.float64))
    assert [fused for fused in fast.fused if "cat" in fused] == ["bias cat"]


def test_the_gradients_of_a_split_are_written_into_their_concatenation(device, rewritten):
    first, *others = (nn.Linear(8, n).to(device, torch.float64) for n in (16, 8, 8))

    def model(x):
        return sum(layer(y) for layer, y in zip(others, first(x).chunk(2, -1), strict=True))

    x, fast = torch.randn(4, 8).to(device, torch.float64).requires_grad_(), rewritten(model)
    assert_close(*(torch.autograd.grad(f(x).square().sum(), x) for f in (fast, model)))
    assert device == "cuda" or fast.fused.count("cat") == 2  # A GPU may leave them to cuBLAS.


def test_a_part_that_leaves_a_checkpoint_has_memory_of_its_own(device, rewritten):
    model = Skip(SKIPS["a pool"]).to(device, torch.float64, memory_format=torch.channels_last)
    x = torch.randn(2, 4, 6, 10).to(device, torch.float64, memory_format=torch.channels_last)

    def function(x):
        y = checkpoint(model.first[0], x, use_reentrant=False)
        up = model.parts(model, y)
        return checkpoint(lambda *y: model.last(torch.cat(y, 1)), y, up, use_reentrant=False)

    fast = rewritten(function)
    assert_close(*(torch.autograd.grad(f(x.requires_grad_()).sum(), x) for f in (fast, function)))
    assert not any("cat" in fused for fused in fast.fused)


@pytest.mark.parametrize("pixels", [1, 3])
def test_a_change_to_a_part_or_to_the_whole_leaves_the_other(pixels, device):
    model = Joined(None, 12).to(device)

    def function(x, first):
        part, other = model.first(x), model.second(x)
        whole = torch.cat([part, other], 1)
        total, copy = model.last(whole).sum(), whole.double().float()
        # Inductor drops the two casts, and then scatters in place.
        (other if pixels == 1 else copy)[first] = total
        return model.last(copy * other.sum()), part + 1

    inputs = torch.randn(1, 4, pixels, 1).to(device), torch.tensor([0], device=device)
    with torch.no_grad():
        assert_close(
            torch.compile(function, backend="autotune")(*inputs), function(*inputs), **CLOSE
        )


def test_a_slice_whose_pitch_varies_is_copied(device, rewritten):
    def function(x):
        return functional.max_pool2d(x[:, :4], 2)

    fast = rewritten(function, dynamic=True)
    for channels in 8, 10:
        x = torch.randn(2, channels, 6, 6).to(device, memory_format=torch.channels_last)
        assert_close(fast(x), function(x))


class Nested(nn.Module):
    """A concatenation that two longer ones start with. Each of the three feeds a kernel."""

    def __init__(self, more, reader):
        super().__init__()
        self.parts = nn.ModuleList(nn.Conv2d(4, width, 1) for width in (4, 4, *more))
        self.inner = reader(8, 4, 3)
        self.outer = nn.ModuleList(nn.Conv2d(8 + width, 4, 1) for width in more)

    def forward(self, x):
        shared = [part(x) for part in self.parts[:2]]
        results = [self.inner(torch.cat(shared, 1))]
        for part, outer in zip(self.parts[2:], self.outer, strict=True):
            results.append(outer(torch.cat([*shared, part(x)], 1)))
        return results


@pytest.mark.parametrize(
    ("more", "reader", "wide"),
    [
        ((4, 8), nn.Conv2d, [12, 16]),
        ((8,), nn.ConvTranspose2d, [8, 16]),  # This reads a dense copy.
        ((40,), nn.Conv2d, [8, 48]),
    ],
)
def test_a_concatenation_lies_in_one_other_that_is_not_much_wider(more, reader, wide, device):
    model = Nested(more, reader).to(device, memory_format=torch.channels_last)
    x = torch.randn(2, 4, 5, 3).to(device, memory_format=torch.channels_last)
    with torch.no_grad():
        y, (code,) = torch._inductor.utils.run_and_get_code(
            torch.compile(model, backend="autotune"), x
        )
        assert_close(y, model(x), **CLOSE)
    pitches = re.findall(r"= empty_strided\w*\(\(2, \d+, 5, 3\), \(\d+, 1, \d+, (\d+)\)", code)
    assert sorted(pitch for pitch in map(int, pitches) if pitch > 4) == wide
