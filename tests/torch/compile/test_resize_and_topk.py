"""Interpolation and top-k in a model."""

import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from autotune.torch import explain

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def taken(rows):
    return [row.op for row in rows if row.config]


def assert_same_passes(compiled, function, x):
    results = []
    for call in (compiled, function):
        y = call(x.requires_grad_())
        weights = torch.arange(y.numel(), device=y.device).view(y.shape).sin()
        results.append((y, *torch.autograd.grad(y, x, weights.to(y.dtype))))
    assert_close(*results, **CLOSE)


@pytest.mark.parametrize(
    ("options", "layout", "ops"),
    [
        ({"size": (9, 4), "mode": "bilinear", "align_corners": True}, torch.contiguous_format, 2),
        ({"scale_factor": 0.7, "mode": "bicubic", "antialias": True}, torch.channels_last, 2),
        ({"scale_factor": 1.7, "recompute_scale_factor": True}, torch.contiguous_format, 2),
        ({"scale_factor": 2}, torch.channels_last, 1),
        ({"size": (5, 7), "mode": "bilinear"}, torch.channels_last, 0),
        ({"size": 3, "mode": "area"}, torch.channels_last, None),
    ],
    ids=["planes", "antialias", "recomputed", "fused_nearest", "same_size", "area"],
)
def test_interpolation_is_taken_in_both_passes(rewritten, device, options, layout, ops):
    def function(x):
        return interpolate(x, **options)

    compiled = rewritten(function)
    x = torch.randn(2, 4, 5, 7, device=device).contiguous(memory_format=layout)
    assert_same_passes(compiled, function, x)
    ours = [op for op in taken(compiled.rows) if op.startswith("interpolate")]
    assert ours == ["interpolate", "interpolate_backward"][2 - (ops or 0) :]


def test_a_factor_that_keeps_the_size_may_still_move_the_pixels(rewritten, device):
    def function(x):
        return interpolate(x, scale_factor=1.1, mode="nearest-exact")

    assert_same_passes(rewritten(function), function, torch.randn(2, 3, 9, device=device))


def test_a_checkpoint_and_a_new_size_go_through_inductor(device):
    def function(x, like):
        def step(x):
            return interpolate(x.sin(), like.shape[2:], mode="bilinear")

        return (
            interpolate(checkpoint(step, x, use_reentrant=False), scale_factor=1.5).topk(3).values
        )

    compiled = torch.compile(function, backend="autotune", dynamic=True, fullgraph=True)
    for size, stance in ((6, "default"), (11, "fail_on_recompile")):
        x, like = torch.randn(2, 3, size, 5, device=device), torch.empty(2, 3, 2 * size + 1, 9)
        with torch.compiler.set_stance(stance):
            assert_same_passes(lambda x: compiled(x, like), lambda x: function(x, like), x)  # noqa: B023


def test_a_size_may_be_a_slice_of_a_dynamic_shape(rewritten):
    compiled = rewritten(lambda x, y: interpolate(x, y.size()[2:], mode="bicubic"), dynamic=True)
    x, y = torch.randn(2, 3, 6, 5), torch.randn(2, 3, 13, 9)
    assert_close(compiled(x, y), interpolate(x, (13, 9), mode="bicubic"), **CLOSE)
    assert taken(compiled.rows) == ["interpolate"]


def test_between_convolutions_nothing_is_transposed(device):
    layers = nn.Conv2d(8, 8, 1), nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 8, 1)
    rows = explain(nn.Sequential(*layers).to(device).eval(), torch.randn(2, 8, 5, 7, device=device))
    assert taken(rows) == ["conv", "interpolate", "conv"]
    assert len(rows.copies) == 2  # the model's input and its output


@pytest.mark.parametrize(
    ("conv", "shape", "op"),
    [
        (nn.Conv2d(2, 3, 3, padding=1), (2, 2, 17, 16), "conv_transpose"),
        (nn.Conv2d(2, 3, (2, 5), padding=(0, 4)), (2, 2, 17, 16), "conv_transpose"),
        (nn.Conv1d(2, 3, 7, padding=3), (1, 2, 600), "conv_transpose"),
        (nn.Conv3d(2, 3, 3, bias=False), (1, 2, 8, 9, 8), "conv_transpose"),
        (nn.Conv2d(2, 3, 3, padding=1), (1, 2, 5, 4), "conv"),
        (nn.Conv2d(2, 3, 3, padding=3), (2, 2, 17, 16), "conv"),
        (nn.Conv2d(2, 3, 3, stride=2), (2, 2, 17, 16), "conv"),
        (nn.Conv2d(2, 2, 3, groups=2), (2, 2, 17, 16), "conv"),
    ],
)
def test_a_convolution_takes_in_a_doubling_if_that_saves_work(rewritten, device, conv, shape, op):
    model = nn.Sequential(nn.Upsample(scale_factor=2), conv, nn.ReLU()).to(device, torch.float64)
    compiled, x = rewritten(model), torch.randn(shape, device=device, dtype=torch.float64)
    with torch.no_grad():
        assert_close(compiled(x), model(x), check_stride=True)
    assert taken(compiled.rows) == [op]


def test_a_transform_keeps_pytorchs_interpolation(rewritten):
    function = torch.func.grad(lambda x: interpolate(x, 5, mode="linear").square().sum())
    compiled, x = rewritten(function), torch.randn(2, 3, 4)
    assert_close(compiled(x), function(x))
    assert not compiled.rows


@pytest.mark.parametrize("antialias", [False, True])
def test_autocast_gives_the_dtype_that_any_compiled_graph_has(gpu, rewritten, antialias):
    """Eager PyTorch widens both, but its tracing widens only with antialiasing."""

    def function(x):
        return interpolate(x, 9, mode="bilinear", antialias=antialias)

    x = torch.randn(2, 4, 5, 7, device="cuda", dtype=torch.float16)
    compiled = rewritten(function)
    with torch.autocast("cuda"):
        y, wide = compiled(x), function(x)
        assert y.dtype == torch.compile(function, backend="aot_eager")(x).dtype
    assert_close(y, wide.to(y.dtype), rtol=1e-3, atol=1e-4)
    assert taken(compiled.rows) == ["interpolate"]


def test_top_k_gives_pytorchs_indices_and_leaves_integers(rewritten, device):
    def function(x):
        return *x.topk(3, dim=0, largest=False), x.argsort().topk(2).indices, x.amax(1)

    compiled, x = rewritten(function), torch.randn(9, 5, device=device)
    assert_close(compiled(x), function(x))
    assert [(row.op, bool(row.config)) for row in compiled.rows] == [
        ("topk", True),
        ("topk", False),
    ]
