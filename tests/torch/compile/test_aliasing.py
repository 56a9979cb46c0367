"""What eager PyTorch keeps in separate memory stays apart: inputs, results and saved tensors."""

import pytest
import torch
from torch._functorch import config as autograd_config
from torch.testing import assert_close

from tests.torch.compile.harness import conv


def assert_gradient_outlasts_a_change(model, weight):
    """The model returns a tensor, which the caller zeroes before the backward pass, and a loss."""

    def gradient(call):
        changed, loss = call(x)
        changed.detach().zero_()
        return torch.autograd.grad(loss, weight)

    x = torch.randn(2, 4, 4, 4).to(memory_format=torch.channels_last)
    assert_close(gradient(torch.compile(model, backend="autotune")), gradient(model))


@torch.no_grad()
def test_a_returned_clone_shares_no_memory_with_a_returned_view():
    fast = torch.compile(lambda x: ((y := conv(x))[:, 1:], y.clone()), backend="autotune")
    view, clone = fast(x := torch.randn(2, 4, 4, 4))
    clone.zero_()
    assert_close(view, conv(x)[:, 1:])


@autograd_config.patch(enable_autograd_cache=False)
def test_the_backward_pass_overwrites_no_saved_tensor(device):
    layer = torch.nn.Conv2d(4, 4, 1).to(device, memory_format=torch.channels_last)

    def model(x):
        y, z = layer(x), layer(x.sin())
        return (y * y * y).mean() + (z * z * z).mean(), y[:, 1:], z.clone()[1:]

    x = torch.randn(2, 4, 5, 6).to(device, memory_format=torch.channels_last)
    _, *expected = model(x)
    for _ in ("compiled", "from Inductor's cache"):
        torch.compiler.reset()
        fast = torch.compile(model, backend="autotune")
        # PyTorch refuses to retain a graph whose backward pass was compiled to overwrite one.
        for retain_graph in (False, True):
            loss, *views = fast(x)
            loss.backward(retain_graph=retain_graph)
            assert_close(views, expected)


@pytest.mark.parametrize("returned", [lambda y: y, torch.clone, lambda y: y**1, lambda y: y[:, :6]])
def test_a_result_that_changes_afterwards_leaves_the_gradient_right(returned):
    first, second = torch.nn.Conv2d(4, 24, 1), torch.nn.Conv2d(12, 12, 1)

    def model(x):
        y = first(x)
        return returned(y).detach(), second(y[:, :12].contiguous()).sum()

    assert_gradient_outlasts_a_change(model, second.weight)


@pytest.mark.parametrize("returned", [torch.clone, lambda y: y.clone()[:, :2]])
def test_a_returned_clone_shares_no_memory_with_a_saved_tensor(returned):
    layer = torch.nn.Conv2d(4, 4, 1)

    def model(x):
        y = conv(x)
        return returned(y), layer(y).sum()

    assert_gradient_outlasts_a_change(model, layer.weight)


def test_an_input_that_the_caller_changes_leaves_the_gradient_right():
    layer = torch.nn.Conv2d(12, 12, 1)

    def model(x):
        return layer(x.to(x.dtype, copy=True)[:, 12:].contiguous()).sum()

    def gradient(call):
        loss = call(changed := x.clone())
        changed.zero_()
        return torch.autograd.grad(loss, layer.weight)

    x = torch.randn(2, 24, 4, 4).to(memory_format=torch.channels_last)
    assert_close(gradient(torch.compile(model, backend="autotune")), gradient(model))


def test_a_clone_resolves_a_lazy_conjugate():
    def model(x):
        z = torch.complex(x, x.sin())
        return z.conj().clone(), conv(z.conj().imag.clone()), z * 2

    x = torch.randn(2, 4, 4, 4)
    assert_close(torch.compile(model, backend="autotune")(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "copied",
    [torch.clone, lambda x: x[1:].clone(), lambda x: 2 * x, lambda x: x / 1],
    ids=["clone", "part", "product", "quotient"],
)
def test_an_input_that_changes_afterwards_leaves_the_gradient_right(copied):
    def step(x):
        y = layer(copied(x))
        x.mul_(x)
        return y

    layer = torch.nn.Conv2d(4, 4, 1).to(memory_format=torch.channels_last)
    x = torch.randn(3, 4, 3, 5).to(memory_format=torch.channels_last)
    ours, theirs = (
        torch.autograd.grad(call(x.clone()).sin().sum(), layer.weight)
        for call in (torch.compile(step, backend="autotune"), step)
    )
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
