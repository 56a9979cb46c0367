"""`accelerate` leaves the caller's model whole, and says what it left with PyTorch."""

import copy
import functools
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from autotune.torch import accelerate, skipped_layers
from tests.torch.model.harness import assert_close, network


def test_the_callers_model_is_whole_and_shares_its_parameters(x, ops_run):
    model = network()
    saved = copy.deepcopy(model)
    fast = accelerate(model)
    fast(x)
    fast.train()[0].register_forward_hook(lambda m, x, y: 0 * y)
    assert list(map(id, fast.parameters())) == list(map(id, model.parameters()))
    assert list(fast.state_dict()) == list(model.state_dict())
    assert [(type(m), m.training) for m in model.modules()] == [
        (type(m), False) for m in saved.modules()
    ]
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), saved(x))
    assert torch.equal(model.share_memory()(x), saved(x))
    assert ops_run(model, x)["convolution"] == 1


def test_a_write_through_numpy_takes_effect(x):
    model = network()
    array = model[0].weight.numpy().copy()
    model[0].weight.data = torch.from_numpy(array)
    fast = accelerate(model)
    fast(x)
    array *= 2
    assert_close(fast(x), model(x))


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded, accelerate])
def test_an_accelerated_model_can_be_duplicated(duplicate, x, ops_run):
    fast = accelerate(network())
    expected = fast(x)
    again = duplicate(fast)
    assert torch.equal(again(x), expected)
    assert ops_run(again, x)["conv2d"] == 1


class SelfReferring(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.drop = network(), nn.Dropout(1.0)
        self.steps = [self.drop, lambda x: self.drop(x), functools.partial(self.drop.forward)]
        self.body.register_forward_hook(self.keep)

    def keep(self, module, inputs, output):
        self.kept = output

    def forward(self, x):
        self.body(x)
        return [step(self.kept) for step in self.steps]


def test_references_to_the_model_lead_to_the_accelerated_one(x):
    model = SelfReferring()
    results = accelerate(model).eval()(x)
    assert model.drop.training and not hasattr(model, "kept")
    assert_close(results, model.eval()(x))


def test_layers_in_sets_and_keys_lead_to_the_accelerated_ones():
    model = network()
    model.taps, model.scales = {model[0]}, {model[0]: 2, "norm": model[1]}
    fast = accelerate(model)
    assert (fast.taps, fast.scales) == ({fast[0]}, {fast[0]: 2, "norm": fast[1]})


def test_a_hook_that_has_run_still_reports_to_its_owner(x):
    def keep(module, inputs, output, outputs, parent):
        outputs[module] = parent

    model, seen, outputs = network(), [], {}
    model[0].register_forward_hook(lambda module, x, y: seen.append(module))
    model[0].register_forward_hook(functools.partial(keep, outputs=outputs, parent=model))
    model(x)
    fast = accelerate(model)
    fast(x)
    assert seen == [model[0], fast[0]]
    assert outputs == {model[0]: model, fast[0]: fast}


class Negated(nn.Conv2d):
    def forward(self, x):
        return -super().forward(x)


class Shifted(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x) + 1


def test_what_stays_with_pytorch_is_listed(x):
    model = nn.Sequential(
        Negated(4, 4, 1),
        parametrizations.weight_norm(nn.Conv2d(4, 4, 1)),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
        nn.ConvTranspose2d(4, 4, 1),
        nn.Conv2d(4, 4, 3, padding="same", bias=False),
        Shifted(4),
        nn.Conv2d(4, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4, track_running_stats=False),
    ).eval()
    fast = accelerate(model)
    assert_close(fast(x), model(x))
    assert skipped_layers(fast) == skipped_layers(model)
    assert skipped_layers(fast) == {
        "0": "Negated is a subclass, and may compute something else",
        "1": "it is parametrised",
        "2": "padding_mode is 'circular'",
        "3": "ConvTranspose2d is not supported",
    }


class Sorting(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.ModuleList([network(), nn.MaxPool2d(1)])

    @torch.no_grad()
    def forward(self, x):
        for step in self.steps:
            x = step(x) + (type(step) is nn.Sequential) + self.bonus(step)
        return x

    def bonus(self, step):
        return is_pool(step)


def is_pool(step):
    return step.__class__ == nn.MaxPool2d


def test_a_layer_keeps_a_type_that_the_model_tests_for(x, ops_run):
    model = Sorting().eval()
    fast = accelerate(model)
    assert_close(fast(x), model(x))
    assert ops_run(fast, x)["conv2d"] == 1
    assert skipped_layers(fast) == {
        "steps.1": "a forward pass may test for the exact type MaxPool2d"
    }


def test_a_registry_of_classes_is_left_alone(x):
    registry = {}

    class Registered(nn.Sequential):
        def __init_subclass__(cls):
            registry[cls.__name__] = cls

    class Net(Registered):
        pass

    model = Net(network()).eval()
    assert_close(accelerate(model)(x), model(x))
    assert registry == {"Net": Net}


def test_what_cannot_be_accelerated_is_refused():
    with pytest.raises(TypeError, match="not OrderedDict"):
        accelerate(network().state_dict())
    with pytest.raises(TypeError, match="compiled"):
        accelerate(torch.compile(network(), backend="eager"))
    with pytest.raises(ValueError, match="0 is lazy"):
        accelerate(nn.Sequential(nn.LazyConv2d(4, 1)))
