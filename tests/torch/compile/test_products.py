"""Matrix products in the back end."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import autotune.torch
from autotune.conformance.architecture import device_model
from autotune.dispatch import choose
from autotune.plugins.common.torch.precision import matmul_allows_tf32
from autotune.plugins.matmul.ops import MATMUL
from autotune.plugins.matmul.problems import Matmul
from autotune.plugins.matmul.torch.gain import doubt
from autotune.torch.compile.plugins import load_patterns
from autotune.torch.compile.substitutes import substitute

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def noise(device, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device) for shape in shapes]


# Each takes rows of (2, 3, 8), a weight of (12, 8), a vector of 12, and an array of (2, 3, 12).
CHAINS = {
    "bias": lambda x, w, v, r: functional.linear(x, w, v),
    "bias gelu": lambda x, w, v, r: functional.gelu(functional.linear(x, w, v)),
    "gelu_tanh": lambda x, w, v, r: functional.gelu(x @ w.T, approximate="tanh"),
    "shift residual relu": lambda x, w, v, r: (x @ w.T + v + r).relu(),
    "bias scale residual": lambda x, w, v, r: r + functional.linear(x, w, v) * v,
    "bias silu residual": lambda x, w, v, r: r + functional.silu(functional.linear(x, w, v)),
    "bias shift": lambda x, w, v, r: functional.linear(x, w, v) + v,
    "residual silu": lambda x, w, v, r: functional.silu(torch.addmm(r[0], x[0], w.T)),
    "residual": lambda x, w, v, r: torch.addmm(r[0], x[0], w.T) * v + r[1],
    "bias residual": lambda x, w, v, r: (
        functional.linear(x, w, v).permute(2, 0, 1) + r.permute(2, 0, 1).contiguous()
    ),
    "bias batch_norm": lambda x, w, v, r: functional.batch_norm(
        functional.linear(x[0], w, v), v, r[0, 0].exp()
    ),
    "relu": lambda x, w, v, r: (x @ w.T).view(2, 3, 3, 4).relu() * v[:4],
    "": lambda x, w, v, r: (x.mT @ r) * v,
    "shift leaky_relu": lambda x, w, v, r: functional.leaky_relu(x.mT @ r + v, 0.3),
}


@pytest.mark.parametrize("fused", CHAINS)
def test_a_product_takes_in_its_epilogue(fused, device, rewritten):
    inputs = noise(device, (2, 3, 8), (12, 8), (12,), (2, 3, 12))
    fast, expected = rewritten(CHAINS[fused]), CHAINS[fused](*inputs)
    assert_close(fast(*inputs), expected, **CLOSE, check_stride=True)
    assert fast.fused == [fused]


def test_a_block_of_convnext_has_two_kernels(device, rewritten):
    first, second = (nn.Linear(8, 8).to(device, torch.float16) for _ in range(2))
    gain = torch.randn(8, 1, 1).to(device, torch.float16)

    def block(x):
        y = second(functional.gelu(first(x.permute(0, 2, 3, 1))))
        return gain * y.permute(0, 3, 1, 2) + x

    x = torch.randn(2, 8, 3, 5).to(device, torch.float16, memory_format=torch.channels_last)
    fast = rewritten(block)
    with torch.no_grad():
        assert_close(fast(x), block(x), rtol=4e-3, atol=4e-3)
    assert fast.fused == ["bias gelu", "bias scale residual"]
    assert not fast.rows.copies


def test_transposes_slices_and_broadcasts_are_not_copied(device, rewritten):
    def model(x, w):
        return x[0, :, 4:12] @ w[:, 8:].T, x.mT[:, :12] @ x[1].expand(2, 5, 16)

    inputs = noise(device, (2, 5, 16), (12, 16))
    fast = rewritten(model)
    assert_close(fast(*inputs), model(*inputs), **CLOSE)
    assert (len(fast.fused), fast.rows.copies) == (2, [])


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: torch.addmm(x[0], x[0], x[1], beta=0.5), "scales"),
        (lambda x: torch.addmm(x[0, :, :1], x[0], x[1]), "neither a bias"),
        (lambda x: (x @ x.mT / 2).softmax(-1) @ x, "attention"),
    ],
)
def test_other_products_stay_in_both_passes(model, reason, rewritten):
    x = torch.randn(2, 4, 4, requires_grad=True)
    fast = rewritten(model)
    assert_close(fast(x), model(x), **CLOSE)
    assert reason in fast.rows[0].reason
    assert reason != "attention" or [row.config for row in fast.rows] == [None] * 6


@pytest.mark.parametrize("keys", [1, 6])
def test_a_mask_of_whole_rows_is_applied_after_the_attention(keys, device):
    def model(q, k, mask):
        return functional.scaled_dot_product_attention(q, k, k, mask.expand(2, 1, 5, 6), scale=0.3)

    q, k, chance = noise(device, (2, 3, 5, 8), (2, 3, 6, 8), (2, 1, 5, keys))
    graphs, inputs = [], (q.requires_grad_(), k.requires_grad_())

    def backend(graph, examples):
        substitute(graph, load_patterns())
        return graphs.append(graph.code) or graph

    ours, theirs = (f(q, k, chance > 0) for f in (torch.compile(model, backend=backend), model))
    assert_close(ours, theirs, **CLOSE)
    gradients = (torch.autograd.grad(y.sin().sum(), inputs) for y in (ours, theirs))
    assert_close(*gradients, **CLOSE)
    assert ("where" in graphs[0]) == (keys == 1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out, self.up, self.down = (nn.Linear(16, 16) for _ in range(6))

    def forward(self, x):
        q, k, v = (f(x).unflatten(2, (2, 8)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = functional.scaled_dot_product_attention(q, k, v)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(x))), k


def test_a_transformer_trains_at_any_length(device):
    model = Block().to(device)
    fast = torch.compile(model, backend="autotune", dynamic=True)
    for x in noise(device, (2, 5, 16), (3, 7, 16)):
        inputs = [x.requires_grad_(), *model.parameters()]
        ours, theirs = (torch.autograd.grad(f(x)[0].square().sum(), inputs) for f in (fast, model))
        assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("tokens", [1, 5])
def test_frozen_layers_on_the_same_rows_are_one_product(tokens, device):
    model, (x,) = Block().to(device).eval(), noise(device, (1, tokens, 16))
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        expected, rows = model(x), autotune.torch.explain(model, x)
        assert_close(torch.compile(model, backend="autotune")(x), expected, **CLOSE)
    assert [row.fused[1:] for row in rows] == [
        ("3 layers",),
        ("residual",),
        ("gelu",),
        ("residual",),
    ]
    assert len(rows.copies) == 1  # The model returns k, whose strides must be PyTorch's.


def test_the_precision_setting_is_followed():
    assert not matmul_allows_tf32()
    try:
        torch.set_float32_matmul_precision("high")
        assert matmul_allows_tf32()
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_product_with_nothing_to_gain_stays_with_cublas():
    def verdict(m, n, k, dtype="float16", **epilogue):
        problem, h100 = (
            Matmul(m=m, n=n, k=k, dtype=dtype, layout="nt", **epilogue),
            device_model("sm_90"),
        )
        return doubt(problem, h100, choose(MATMUL, problem, h100).config, saves_pass=bool(epilogue))

    for sizes in [(8192, 8192, 8192), (4096, 4096, 4096), (4096, 11008, 4096), (2560, 2560, 2560)]:
        assert "nothing to fuse" in verdict(*sizes)
        assert verdict(*sizes, "float32") is None
    assert (
        verdict(4096, 4096, 4096, "float64", activation="relu") == "no gain over cuBLAS is expected"
    )
    assert verdict(1, 1024, 1024) is None
