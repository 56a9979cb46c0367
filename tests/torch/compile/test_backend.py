"""The back end with Inductor, its races, and `explain`."""

import copy
import dataclasses
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import autotune
from autotune.backends import open_backend
from autotune.plugins import conv, pool
from autotune.store import shipped_store
from autotune.torch import explain
from autotune.torch.compile import placement, races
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
    assert ["autotune.fused_conv2d" in graph for graph in graphs] == [True, True]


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
    assert len(message) < 100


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


@torch.no_grad()
def test_max_autotune_tunes_and_races_once(device, cache_dir):
    model, x = block(device)
    options = {"max_autotune": True, "autotune.trials": 1}
    written = []
    for _ in range(2):
        torch.compiler.reset()
        fast = torch.compile(model, backend="autotune", options=options)
        assert_close(fast(x), model(x), **CLOSE)
        written.append([file.stat().st_mtime_ns for file in cache_dir.glob("races/*/*")])
    assert len(written[0]) == 1
    assert written[1] == written[0]
    (row,) = explain(model, x)
    assert row.origin == "user" or (device == "cuda" and "won the race" in row.reason)


def test_which_layers_stay_with_pytorch_on_a_gpu(cache_dir):
    cpu = open_backend("cpu")
    known, unknown = (dataclasses.replace(cpu.device, architecture=x) for x in ("sm_90", "sm_80"))
    with shipped_store().update(known):
        x = torch.ones(1, 4, 4, 4)
    dense = autotune.explain(conv.conv2d, x, torch.ones(4, 3, 3, 4))
    depthwise = autotune.explain(conv.conv2d, x, torch.ones(4, 3, 3, 1), groups=4)
    pooled = autotune.explain(pool.max_pool2d, x, 2)
    assert "no results ship for sm_80" in placement.reason_to_stay(dense, unknown)
    for choice, device in ((dense, known), (depthwise, unknown), (pooled, unknown)):
        assert placement.reason_to_stay(choice, device) is None

    before = races.digest()
    races.remember(dense, unknown, races.Race("", time_us=1, pytorch_us=2))
    for device in (known, cpu.device):
        races.remember(dense, device, races.Race("", time_us=3, pytorch_us=2))
    assert races.digest() != before
    assert placement.reason_to_stay(dense, unknown) is None
    assert placement.reason_to_stay(dense, cpu.device) is None
    assert placement.reason_to_stay(dense, known) == "PyTorch won the race: 2.0 µs against 3.0"

    for file in cache_dir.glob("races/*/*"):
        file.write_bytes(b"\xff{")
    assert placement.reason_to_stay(dense, known) is None


@torch.no_grad()
def test_a_layer_that_stays_keeps_its_epilogue(monkeypatch, rewritten):
    monkeypatch.setattr(placement, "reason_to_stay", lambda choice, device: "it lost")
    model, x = block("cpu")
    fast = rewritten(model)
    assert_close(fast(x), model(x), **CLOSE)
    assert [(row.name, row.reason, row.fused) for row in fast.rows] == [("0.0", "it lost", ())]


def test_explain_gives_a_row_for_each_layer():
    model, x = block("cpu")
    model.add_module("odd name", nn.MaxPool2d(2, return_indices=True))
    rows = explain(model.eval(), x)
    assert [(row.name, row.op, row.fused, row.origin) for row in rows] == [
        ("0.0", "conv", ("batch_norm", "relu"), "default"),
        ("odd name", "max_pool2d_with_indices", (), "pytorch"),
    ]
    _, first, second = str(rows).splitlines()
    assert first.endswith(str(rows[0].config))
    assert second.endswith("its indices are used")
    assert explain(torch.compile(model, backend="autotune"), x) == rows


def test_explain_shows_the_gradients_of_a_model_that_trains():
    model, x = block("cpu")
    ops = [row.op for row in explain(model.train(), x)]
    assert ops == ["conv", "batch_norm", "batch_norm_backward", "conv_backward_weight"]


@pytest.fixture
def network(gpu):
    with shipped_store().update(gpu.device):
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
