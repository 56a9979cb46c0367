"""An accelerated model follows later changes, and works with PyTorch's own tools."""

import copy
import functools
import gc
import tomllib
import weakref

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune
from torch.utils.flop_counter import FlopCounterMode

import autotune
from autotune.torch import accelerate
from examples.pytorch.models import randomised
from tests.torch.model.harness import assert_close, network


def optimiser_step(model, x):
    with torch.enable_grad():
        model(x).sum().backward()
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


def new_statistics(model, x):
    model.train()(x + 1)
    model.eval()


def state_like(model):
    return network().to(model[0].weight.device).state_dict()


TENSOR_CHANGES = {
    "in place": lambda model, x: model[0].weight.mul_(2),
    "through data": lambda model, x: model[0].weight.data.mul_(2),
    "new data": lambda model, x: setattr(model[1].bias, "data", model[1].bias + 1),
    "new parameter": lambda model, x: setattr(model[0], "bias", nn.Parameter(x[0, :, 0, 0] + 1)),
    "loaded": lambda model, x: model.load_state_dict(state_like(model)),
    "assigned": lambda model, x: model.load_state_dict(state_like(model), assign=True),
    "foreach": lambda model, x: torch._foreach_mul_([p.data for p in model.parameters()], 2),
    "optimiser": optimiser_step,
    "statistics": new_statistics,
}


@pytest.mark.parametrize("change", TENSOR_CHANGES)
@pytest.mark.parametrize("through", ["original", "accelerated"])
def test_changed_tensors_take_effect(change, through, x, device):
    model, x = network().to(device), x.to(device)
    fast, second = accelerate(model), accelerate(model)
    before, _ = fast(x), second(x)
    TENSOR_CHANGES[change](model if through == "original" else fast, x)
    after = fast(x), second(x)
    assert not torch.allclose(after[0], before)
    assert_close(after, (model(x), model(x)))


def test_tensors_are_neither_copied_nor_marked(x, device, ops_run):
    model, x = (part.to(device, memory_format=torch.channels_last) for part in (network(), x))
    addresses = [tensor.data_ptr() for tensor in model.state_dict().values()]
    fast = accelerate(model)
    fast(x)
    assert ops_run(fast.eval(), x).keys().isdisjoint({"convolution", "clone", "copy_"})
    assert [tensor.data_ptr() for tensor in model.state_dict().values()] == addresses
    assert not any(map(torch._C._is_cow_tensor, model.state_dict().values()))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = network()
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, x):
        return self.body(x) * self.scale


def test_moving_a_model_frees_all_of_its_tensors(x, ops_run):
    fast = accelerate(Scaled().eval())
    assert ops_run(fast, x)["conv2d"] == 1
    storages = [weakref.ref(tensor.untyped_storage()) for tensor in fast.state_dict().values()]
    fast.to("meta")
    gc.collect()
    assert not any(storage() for storage in storages)


def test_a_sharded_model_runs_the_kernels_and_trains(x, ops_run):
    from torch.distributed import fsdp, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    model = nn.Sequential(Scaled(), network()).eval()
    fast = accelerate(copy.deepcopy(model))
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        for part in (fast[0], fast):
            fsdp.fully_shard(part, mesh=init_device_mesh("cpu", (1,)))
        assert ops_run(fast, x)["conv2d"] == 2
        for net in (model, fast):
            with torch.enable_grad():
                net(x).mean().backward()
            torch.optim.SGD(net.parameters(), lr=0.1).step()
        assert_close(fast(x), model(x))
    finally:
        torch.distributed.destroy_process_group()


LAYER_CHANGES = {
    "train": lambda model: model.train(),
    "train the norm": lambda model: model[1].train(),
    "eps": lambda model: setattr(model[1], "eps", 0.5),
    "stride": lambda model: setattr(model[0], "stride", (2, 2)),
    "one stride": lambda model: setattr(model[0], "stride", 2),
    "padding": lambda model: setattr(model[0], "padding", "valid"),
    "padding mode": lambda model: setattr(model[0], "padding_mode", "reflect"),
    "replaced": lambda model: model.__setitem__(2, nn.Tanh()),
    "appended": lambda model: model.append(nn.Tanh()),
    "patched": lambda model: setattr(model[1], "forward", torch.sin),
    "patched conv": lambda model: setattr(model[0], "_conv_forward", lambda x, w, b: x.sin()),
    "conv hook": lambda model: model[0].register_forward_hook(lambda m, x, y: y + 1),
    "norm hook": lambda model: model[1].register_forward_pre_hook(lambda m, x: -x[0]),
    "relu hook": lambda model: model[2].register_forward_hook(lambda m, x, y: y + 1),
    "pruned": lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
    "parametrised": lambda model: nn.utils.parametrize.register_parametrization(
        model[0], "weight", nn.Tanh()
    ),
}


@pytest.mark.parametrize("change", LAYER_CHANGES)
@pytest.mark.parametrize("when", ["before", "after"])
def test_changed_layers_take_effect(change, when, x):
    model = network()
    other, unchanged = copy.deepcopy(model), model(x)
    if when == "before":
        LAYER_CHANGES[change](other)
    fast = accelerate(other)
    if when == "after":
        fast(x)
        LAYER_CHANGES[change](fast)
    LAYER_CHANGES[change](model)
    assert_close(fast(x), expected := model(x))
    assert expected.shape != unchanged.shape or not torch.allclose(expected, unchanged)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (nn.Conv2d, "forward"),
        (nn.Conv2d, "_conv_forward"),
        (nn.BatchNorm2d, "forward"),
        (nn.ReLU, "forward"),
        (nn.MaxPool2d, "forward"),
        (nn.functional, "relu"),
        (Scaled, "forward"),
    ],
)
def test_a_patched_class_takes_effect_in_old_and_new_models(owner, name, x, monkeypatch):
    model = nn.Sequential(Scaled(), nn.MaxPool2d(1)).eval()
    fast = accelerate(model)
    before, original = fast(x), getattr(owner, name)
    patch = functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs) + 1)
    monkeypatch.setattr(owner, name, patch)
    assert not torch.allclose(model(x), before)
    assert_close((fast(x), accelerate(model)(x)), (model(x), model(x)))


def test_a_forward_whose_code_is_reloaded_takes_effect(x, monkeypatch):
    """IPython's autoreload puts new code into the old function."""
    fast = accelerate(Scaled().eval())
    before = fast(x)
    monkeypatch.setattr(Scaled.forward, "__code__", (lambda self, x: self.body(x)).__code__)
    assert_close(2 * fast(x), before)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_has_pytorchs_layout(layout, x):
    model, x = nn.Sequential(network(), nn.MaxPool2d(2), network()), x.to(memory_format=layout)
    assert accelerate(model)(x).stride() == model(x).stride()


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_keeps_the_kernels(strict, x):
    model = nn.Sequential(network(), nn.MaxPool2d(2)).eval()
    program = torch.export.export(accelerate(model), (x,), strict=strict)
    assert_close(program.module()(x), model(x))
    assert program.graph_module.code.count("torch.ops.autotune.") == 2


def test_operations_are_counted_as_pytorchs_are(x):
    def flops(net):
        with torch.enable_grad(), FlopCounterMode(display=False) as counter:
            net(x.requires_grad_()).sum().backward()
        return counter.get_total_flops()

    model = network()
    assert flops(accelerate(model)) == flops(model) > 0


@pytest.mark.filterwarnings("ignore")
def test_quantisation_aware_training_reaches_every_convolution():
    from torch.ao import quantization

    fast = accelerate(network()).train()
    fast.qconfig = quantization.get_default_qat_qconfig()
    assert hasattr(quantization.prepare_qat(fast)[0], "weight_fake_quant")


@pytest.mark.parametrize("gradients", [False, True])
def test_a_recording_names_the_layers(gradients, x, tmp_path):
    fast = accelerate(nn.Sequential(network(), network(), nn.MaxPool2d(2)).eval())
    with torch.set_grad_enabled(gradients), autotune.record(tmp_path / "model.toml"):
        fast(x)
    rows = tomllib.loads((tmp_path / "model.toml").read_text())["problem"]
    assert [row["layers"] for row in rows] == [["0.0", "1.0"], ["2"]]


def test_global_hooks_see_every_layer(x):
    fast, seen = accelerate(network()), []
    fast(x)
    with nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(m)):
        fast(x)
    assert seen == [*fast, fast]


def test_a_default_device_changes_nothing(x, ops_run):
    model, x = network(), x.to(memory_format=torch.channels_last)
    fast, expected = accelerate(model), model(x)
    with torch.device("meta"):
        assert_close(fast(x), expected)
        assert ops_run(fast, x)["conv2d"] == 1


def test_a_traced_model_follows_its_weights(x):
    model = network()
    traced = make_fx(accelerate(model))(x)
    randomised(model)
    assert_close(traced(x), model(x))


def test_eval_mode_keeps_its_gradients(x):
    model = network()
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(m(x).sum(), list(m.parameters()))
            for m in (accelerate(model), model)
        )
    assert_close(ours, theirs)


def test_inference_mode_may_come_and_go(x):
    with torch.inference_mode():
        model = network()
        fast = accelerate(model)
        fast(x)
        model[0].weight.mul_(2)
    assert_close(fast(x), model(x))
