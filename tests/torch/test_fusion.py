"""However a forward pass is written, it does what it did, fused as far as that allows."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from autotune.torch import accelerate
from examples.pytorch.models import conv_norm, randomised

SCALE = [1.0]


def block(forward, **members):
    module = type("Block", (nn.Module,), {"forward": forward})()
    module.conv, module.norm = conv_norm(4, 4, 3)
    module.inner = conv_norm(4, 4, 3, activation=nn.ReLU)
    module.relu = nn.ReLU(inplace=True)
    for name, member in members.items():
        setattr(module, name, member)
    return randomised(module).eval()


def image():
    return 3 * torch.randn(2, 4, 5, 6)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def two_users(self, x):
    y = self.conv(x)
    return self.norm(y), y


def activated_by_a_statement(self, x):
    y = self.norm(self.conv(x))
    self.relu(y)
    return y


def sum_seen_through_an_alias(self, x):
    y = alias = self.norm(self.conv(x))
    y += x
    return alias


def sum_into_the_input(self, x):
    x += self.norm(self.conv(x))
    return x


def input_changed_before_the_sum(self, x):
    y = self.norm(self.conv(x))
    return y + self.relu(x)


def residual_changed_before_the_activation(self, x):
    y = self.norm(self.conv(x)) + x
    x *= 2
    return torch.relu(y)


def shortcut_first(self, x):
    shortcut = self.norm(self.conv(x))
    return (self.conv(self.inner(x)) + shortcut).relu()


def doubled(self, x):
    y = self.norm(self.conv(x))
    return y + y


def counts_in_place(self, x):
    count = first = x.size(0)
    count += 1
    return self.inner(x) * first + count


def branches_on_data(self, x):
    return self.inner(x) if x.sum() < 1e9 else x


def changes_precision(self, x):
    with torch.autocast("cpu", torch.bfloat16):
        return self.norm(self.conv(x)).dtype == torch.bfloat16


def matches_a_pair(self, x):
    match self.inner(x).chunk(2):
        case (first, second):
            return first + second


def reshaped_after_its_shape_is_read(self, x):
    y = self.inner(x)
    shape = y.shape
    return y.unsqueeze_(0).reshape(shape)


def unpacks(self, x):
    batch, _, height, _ = x.shape
    return self.norm(self.conv(x)).max(1).values.reshape(batch * height, -1)


FORWARDS = [
    (matches_a_pair, 1),
    (reshaped_after_its_shape_is_read, 1),
    (unpacks, 1),
    (lambda self, x: self.inner(x) * (2 if x.ndim in {3, 4} else 3), 1),
    (lambda self, x: self.inner(x) * {4: 2}.get(x.size(1), 3), 1),
    (lambda self, x: {f"level {x.shape[-1]}": self.inner(x)}, 1),
    (lambda self, x: {self.relu.__class__.__name__: self.inner(x)}, 1),
    (lambda self, x: {f"{self.relu}": self.inner(x)}, 1),
    (lambda self, x: self.norm(self.conv(x)) * (-1) ** x.size(0), 1),
    (two_users, 1),
    (activated_by_a_statement, 1),
    (sum_seen_through_an_alias, 1),
    (sum_into_the_input, 1),
    (input_changed_before_the_sum, 1),
    (residual_changed_before_the_activation, 1),
    (shortcut_first, 3),
    (doubled, 1),
    (counts_in_place, 1),
    (branches_on_data, 1),
    (changes_precision, 0),
    (lambda self, x: torch.add(self.norm(self.conv(x)), x, alpha=2), 1),
    (lambda self, x: self.relu(x.mean((2, 3), keepdim=True) + self.norm(self.conv(x))), 0),
    (lambda self, x: x.double() + self.norm(self.conv(x)), 0),
    (lambda self, x: x.size(0) + self.norm(self.conv(x)), 0),
    (lambda self, x: self.norm(self.conv(x)) + self.conv(x), 2),
    (lambda self, x: self.inner(self.inner(x)).view(x.shape[0], -1), 2),
    (lambda self, x: functional.hardtanh(self.norm(self.conv(x)), 0, 1), 1),
    (lambda self, x: functional.gelu(self.norm(self.conv(x)), approximate="tanh"), 1),
    (lambda self, x: {"y": [self.inner(x)], "weight": self.conv.weight * 2}, 1),
]


@pytest.mark.parametrize(("forward", "fused"), FORWARDS)
def test_results_and_effects_on_the_input_are_kept(forward, fused, ops_run):
    model, x = block(forward), image()
    fast, same_x = accelerate(model), x.clone()
    assert_close((fast(x), x), (model(same_x), same_x), rtol=1e-5, atol=2e-5)
    assert ops_run(fast, x)["fused_conv2d"] == fused


@pytest.mark.parametrize(
    "activation",
    [nn.ReLU6(), nn.SiLU(), nn.GELU(), nn.Hardswish(), nn.LeakyReLU(0.2), nn.Mish(), nn.Sigmoid()],
)
def test_each_activation_is_fused(activation, ops_run):
    model = block(lambda self, x: self.act(self.norm(self.conv(x))), act=activation)
    fast, x = accelerate(model), image().to(memory_format=torch.channels_last)
    assert_close(fast(x), model(x), rtol=1e-5, atol=2e-5)
    assert ops_run(fast, x) == {"fused_conv2d": 1}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_has_pytorchs_layout(layout):
    model = nn.Sequential(conv_norm(4, 4, 3), nn.MaxPool2d(2), conv_norm(4, 4, 3), nn.MaxPool2d(1))
    x = image().to(memory_format=layout)
    assert accelerate(model.eval())(x).stride() == model(x).stride()


def test_a_forward_may_be_spread_over_methods(ops_run):
    model = block(lambda self, x: self._forward_impl(x))
    type(model)._forward_impl = lambda self, x: self.relu(self.norm(self.conv(x)))
    fast, x = accelerate(model), image().to(memory_format=torch.channels_last)
    assert_close(fast(x), model(x), rtol=1e-5, atol=2e-5)
    assert ops_run(fast, x) == {"fused_conv2d": 1}


def test_side_effects_happen_on_every_call():
    def counts(self, x):
        self.calls += 1
        return self.inner(x)

    def logs(self, x):
        self.log.append(self.inner(x))

    counter, logger = accelerate(block(counts, calls=0)), accelerate(block(logs, log=[]))
    for _ in range(3):
        counter(image()), logger(image())
    assert counter.calls == 3
    assert [type(y) for y in logger.log] == [torch.Tensor] * 3


def test_python_state_is_read_on_every_call():
    x = image()
    by_attribute = accelerate(block(lambda self, x: self.inner(x) * self.scale, scale=1.0))
    by_global = accelerate(block(lambda self, x: self.inner(x) * SCALE[0]))
    by_chance = accelerate(block(lambda self, x: self.inner(x) * torch.rand(1)))
    before = by_attribute(x), by_global(x)
    by_attribute.scale = SCALE[0] = 2 * SCALE[0]
    assert_close((by_attribute(x), by_global(x)), [2 * y for y in before])
    assert not torch.equal(by_chance(x), by_chance(x))


def test_a_submodule_may_return_none():
    def forward(self, x):
        extra = self.optional(x)
        return self.inner(x), extra is None, 1 if extra is None else 2

    def branches(self, x):
        return self.inner(x) if self.optional(x) is None else x

    def filters(self, x):
        return [y for y in (self.inner(x), self.optional(x)) if y is not None]

    def attends(self, x):
        y = self.inner(x)[0]
        y, weights = self.attention(y, y, y, need_weights=False)
        return y if weights is None else weights

    for function in (forward, branches, filters, attends):
        model, x = block(function, optional=block(lambda self, x: print(end=""))), image()
        model.attention = nn.MultiheadAttention(6, 1)
        assert_close(accelerate(model)(x), model(x), rtol=1e-5, atol=2e-5)


def test_a_submodule_s_result_may_be_unpacked_without_indices(ops_run):
    def forward(self, x):
        first, second = self.levels(x).values()
        return self.norm(self.conv(first)) + second

    model, x = block(forward, levels=block(lambda self, x: {"a": x, "b": -x})), image()
    assert_close(accelerate(model)(x), model(x), rtol=1e-5, atol=2e-5)
    assert ops_run(accelerate(model), x)["fused_conv2d"] == 1


@pytest.mark.parametrize("make", [np.float64, lambda k: [torch.full((6,), k)], np.ones(2).dot])
def test_an_attribute_may_be_of_any_type_and_be_replaced(make):
    def forward(self, x):
        return self.inner(x) * (self.scale if self.is_number else self.scale[0])

    model, x = block(forward, scale=make(2.0), is_number=make is np.float64), image()
    fast = accelerate(model)
    before = fast(x)
    fast.scale = make(4.0)
    assert_close((before, fast(x)), (model(x), 2 * model(x)), rtol=1e-5, atol=1e-4)


def test_a_parametrised_weight_is_computed_once_a_call(ops_run):
    linear = nn.Linear(6, 2)
    nn.utils.parametrize.register_parametrization(linear, "weight", nn.Tanh())
    fast = accelerate(block(lambda self, x: self.linear(self.inner(x)), linear=linear))
    assert [ops_run(fast, image())["tanh"] for _ in range(2)] == [1, 1]


def test_arguments_may_come_by_position_by_name_or_not_at_all():
    def forward(self, x, skip=None):
        y = self.norm(self.conv(x))
        return y if skip is None else y + skip

    model, x, skip = block(forward), image(), image()
    fast = accelerate(model)
    for run in (lambda m: m(x), lambda m: m(x, skip), lambda m: m(x, None), lambda m: m(x=x)):
        assert_close(run(fast), run(model), rtol=1e-5, atol=2e-5)


def test_autocast_is_fused_in_its_own_dtype(device, ops_run):
    model, x = block(lambda self, x: self.inner(x)).to(device), image().to(device)
    fast = accelerate(model)
    with torch.autocast(device, torch.bfloat16):
        assert_close(fast(x), model(x), rtol=0.03, atol=0.1)
        assert ops_run(fast, x)["fused_conv2d"] == 1
    assert_close(fast(x), model(x), rtol=1e-5, atol=2e-5)


def test_a_norm_with_a_tiny_scale_loses_no_precision():
    model, x = conv_norm(4, 4, 3), image() * 3000
    model[1].momentum = 1.0
    model[1].weight.fill_(0.02)
    model(x)
    exact = model.eval()(x)
    with torch.autocast("cpu", torch.float16):
        ours, theirs = ((net(x) - exact).norm() for net in (accelerate(model), model))
    assert ours < 2 * theirs


def test_a_norm_with_a_huge_scale_does_not_overflow():
    model = randomised(conv_norm(4, 4, 3)).eval()
    model[0].weight.mul_(100)
    model[1].running_var.zero_()
    model[1].running_mean.zero_()
    model[1].weight.fill_(100)
    x = (image() * 1e-4).half()
    expected = copy.deepcopy(model.half()).double()(x.double())
    assert_close(accelerate(model)(x).double(), expected, rtol=0.01, atol=1)


def test_a_field_may_be_passed_to_a_submodule_that_runs_as_written():
    absolute = block(lambda self, x: 2 * x + len(x))
    model = block(lambda self, x: self.absolute(self.inner(x).max(1).values), absolute=absolute)
    x = image()
    assert_close(accelerate(model)(x), model(x), rtol=1e-5, atol=2e-5)
