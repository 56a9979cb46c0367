"""The back end with Inductor, its races, and `explain`."""

import copy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import autotune
from autotune.torch import explain
from examples.pytorch import models

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def channels_last(device, *parts):
    return [part.to(device, memory_format=torch.channels_last) for part in parts]


def block(device):
    """Inductor has nothing to generate for it, and so is quick."""
    model = models.randomised(nn.Sequential(models.conv_norm(4, 4, 3, activation=nn.ReLU)))
    return channels_last(device, model.eval(), torch.randn(2, 4, 4, 4))


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (models.conv_norm(4, 4, 3, activation=nn.ReLU) for _ in range(2))

    def forward(self, x):
        y = self.first(x)
        torch._dynamo.graph_break()
        return self.second(y)


@pytest.mark.parametrize("freezing", [False, True])
@torch.no_grad()
def test_a_compiled_model_runs_the_kernels_under_its_layers_names(freezing, device, tmp_path):
    model, x = channels_last(device, models.randomised(Broken()).eval(), torch.randn(2, 4, 4, 4))
    with torch._inductor.config.patch(freezing=freezing), autotune.record(tmp_path / "model.toml"):
        assert_close(torch.compile(model, backend="autotune")(x), model(x), **CLOSE)
    (row,) = tomllib.loads((tmp_path / "model.toml").read_text())["problem"]
    assert (row["layers"], row["count"]) == (["first.0", "second.0"], 2)
    assert (row["batch_norm"], row["activation"]) == (True, "relu")


@torch.no_grad()
def test_changed_weights_take_effect_and_a_users_pass_still_runs():
    (model, x), graphs = block("cpu"), []
    hooks = "joint_custom_pre_pass", "post_grad_custom_post_pass"
    options = dict.fromkeys(hooks, lambda graph: graphs.append(str(graph)))
    fast = torch.compile(model, backend="autotune", options=options)
    fast(x)
    models.randomised(model)
    assert_close(fast(x), model(x), **CLOSE)
    assert ["autotune.launch" in graph for graph in graphs] == [True, True]


@pytest.mark.parametrize("wrapper", ["cpp_wrapper", "fx_wrapper"])
@torch.no_grad()
def test_inductors_other_wrappers_are_done_without(wrapper):
    model, x = block("cpu")
    fast = torch.compile(model, backend="autotune", options={wrapper: True})
    assert_close(fast(x), model(x), **CLOSE)


@torch.no_grad()
def test_a_long_chain_of_residuals_is_never_spelled_out(monkeypatch):
    """Inductor describes the operands of an operator that it has not met."""

    @torch.library.custom_op("autotune_tests::unmet", mutates_args=())
    def unmet(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    def residuals(x, weight):
        for _ in range(6):
            x = nn.functional.conv2d(x, weight) + x
        return unmet(x)

    unmet.register_fake(torch.empty_like)
    logged = []
    monkeypatch.setattr("torch._inductor.graph.log.info", lambda *args: logged.append(args[-1]))
    fast = torch.compile(residuals, backend="autotune", options={"fx_graph_cache": False})
    inputs = channels_last("cpu", torch.randn(2, 4, 4, 4), torch.randn(4, 4, 1, 1) / 4)
    assert_close(fast(*inputs), residuals(*inputs), **CLOSE)
    (message,) = (str(text) for text in logged if "unmet" in str(text))
    assert len(message) < 1000


def test_the_entry_point_finds_the_back_end_without_an_import(tmp_path):
    project = tomllib.loads((Path(models.__file__).parents[2] / "pyproject.toml").read_text())
    target = project["project"]["entry-points"]["torch_dynamo_backends"]["autotune"]
    (info := tmp_path / "stand_in-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: stand-in\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nautotune = {target}\n")
    program = "import torch._dynamo as d; print(type(d.lookup_backend('autotune')).__module__)"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.strip() == "autotune.torch.compile.backend"


@pytest.mark.parametrize("trials", [0, 2.5, "3"])
def test_a_bad_number_of_trials_is_refused(trials):
    fast = torch.compile(nn.ReLU(), backend="autotune", options={"autotune.trials": trials})
    with pytest.raises(RuntimeError, match="trials must be a whole number"):
        fast(torch.ones(1))


def test_explain_gives_a_row_for_each_layer():
    model, x = block("cpu")
    model.add_module("odd name", nn.MaxPool2d(2, return_indices=True))
    rows = explain(model.eval(), x)
    assert [(row.name, row.op, row.fused, row.origin) for row in rows] == [
        ("0.0", "conv", ("batch_norm", "relu"), "default"),
        ("odd name", "max_pool2d_with_indices", (), "pytorch"),
    ]
    _, first, second, *_ = str(rows).splitlines()
    assert first.endswith(str(rows[0].config))
    assert second.endswith("its indices are used")
    assert explain(torch.compile(model, backend="autotune"), x) == rows


def test_explain_shows_the_gradients_of_a_model_that_trains():
    model, x = block("cpu")
    ops = [row.op for row in explain(model.train(), x)]
    assert ops == ["conv", "batch_norm", "batch_norm_backward", "conv_backward_weight"]


def test_explain_changes_nothing():
    model, x = block("cpu")
    model.extend([nn.Dropout(), nn.BatchNorm2d(4, momentum=None)]).train()
    state = copy.deepcopy([model.state_dict(), x, torch.get_rng_state()])
    explain(lambda x: model[0](x.mul_(2)), x)
    explain(model, x)
    assert_close([model.state_dict(), x, torch.get_rng_state()], state, rtol=0, atol=0)


def test_a_model_with_its_own_getattr_keeps_its_layers_names():
    class Configured(nn.Module):
        def __init__(self):
            super().__init__()
            self.stages = nn.ModuleDict({"first": nn.ModuleList([nn.Conv2d(4, 4, 1)])})

        def __getattr__(self, name):
            return self.__dict__.get("config", {}).get(name) or super().__getattr__(name)

        def forward(self, x):
            return self.stages["first"][0](x)

    assert [row.name for row in explain(Configured().eval(), block("cpu")[1])] == ["stages.first.0"]


def test_a_mode_that_would_skip_the_kernels_is_refused():
    with pytest.raises(RuntimeError, match="mode='lite' turns off"):
        torch.compile(nn.ReLU(), backend="autotune", mode="lite")(torch.ones(1))


@pytest.fixture
def network(gpu_with_results):
    return models.resnet50(shrink=8, depths=(1,)).cuda()


@pytest.mark.parametrize(
    "options", [{"mode": "reduce-overhead"}, {"dynamic": True}, {"freezing": True}]
)
def test_inference_on_a_gpu(options, network, monkeypatch):
    options = dict(options)
    monkeypatch.setattr(torch._inductor.config, "freezing", options.pop("freezing", False))
    fast = torch.compile(network.eval(), backend="autotune", **options)
    for batch in (2, 2, 2, 5):
        x = torch.randn(batch, 3, 32, 32, device="cuda")
        with torch.inference_mode(), torch.autocast("cuda", torch.float16):
            assert_close(fast(x), network(x), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_training_on_a_gpu(mode, network):
    ours, theirs = network, copy.deepcopy(network)
    fast = torch.compile(ours, backend="autotune", mode=mode)
    for x in torch.randn(3, 4, 3, 32, 32, device="cuda"):
        for net in (fast, theirs):
            net.zero_grad()
            net(x).square().mean().backward()
        gradients = ([p.grad for p in net.parameters()] for net in (ours, theirs))
        assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)
