"""A compiled graph is bound once, and still follows what may change from call to call."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import autotune
from autotune import torch_internals
from autotune.backends import binaries
from autotune.backends.program import Program
from autotune.plugins.common.torch import precision
from autotune.store import user_store
from examples.pytorch import models

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def bound(monkeypatch):
    """The plan of each program that is bound from now on."""
    plans, bind = [], Program.inlined
    monkeypatch.setattr(Program, "inlined", lambda x, names: plans.append(x.plan) or bind(x, names))
    return plans


def block(device, channels=8):
    return models.randomised(models.Bottleneck(channels, channels // 4, 1)).eval().to(device)


def test_later_calls_only_launch_until_a_layer_is_tuned(backend, device, bound, tmp_path):
    model, x = (
        nn.MaxPool2d(2),
        torch.randn(2, 8, 6, 6).to(device, memory_format=torch.channels_last),
    )
    fast = torch.compile(model, backend="autotune")
    for _ in range(3):
        assert_close(fast(x), model(x))
    assert len(bound) == 1

    with autotune.record(tmp_path / "model.toml"):
        fast(x)
    (choice,) = autotune.tune(catalog=tmp_path / "model.toml", trials=1, device=backend.name)
    with user_store().update(backend.device) as results:
        results.entries[0].config["threads"] = threads = 384 - choice.config.params["threads"]
    autotune.dispatch.forget_choices()
    assert_close(fast(x), model(x))
    assert bound[-1].launches[0].block == threads


def test_an_unaligned_input_gets_a_kernel_that_takes_it(device):
    model, fast = nn.AvgPool2d(2), torch.compile(nn.AvgPool2d(2), backend="autotune")
    memory = torch.randn(513, device=device)
    for x in (memory[1:], memory[:-1]):
        x = x.view(2, 4, 8, 8).permute(0, 3, 1, 2)
        assert_close(fast(x), model(x))


@pytest.mark.parametrize(
    ("change", "error"), [(torch.Tensor.double, "is now torch.float64"), (torch.Tensor.t, "stride")]
)
def test_a_weight_that_the_guards_miss_is_refused(change, error):
    """Which changes they miss depends on the version, so here there are none."""
    weight = nn.Parameter(torch.randn(4, 4))
    fast = torch.compile(
        lambda x: nn.functional.conv1d(x, weight[..., None]),
        backend="autotune",
        options={"guard_filter_fn": lambda guards: [False] * len(guards)},
    )
    x = torch.randn(2, 4, 5)
    expected = fast(x)
    weight.requires_grad_(False)
    assert_close(fast(x), expected)
    weight.data = change(weight.data)
    with pytest.raises((TypeError, AssertionError), match=error):
        fast(x)


def test_new_sizes_compile_nothing(device, monkeypatch):
    layers = (
        nn.Conv1d(16, 16, 3, 2),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.AvgPool1d(3, 1, 1),
    )
    model = nn.Sequential(*layers).eval().to(device)
    fast = torch.compile(model, backend="autotune", dynamic=True)
    fast(torch.randn(3, 16, 300, device=device))
    asked, stored = set(), binaries.stored_binary
    ready = {identity for _, identity in autotune.torch.compile.layer._compiler()[1]}
    monkeypatch.setattr(
        binaries,
        "stored_binary",
        lambda by, kernel: asked.add(kernel.identity) or stored(by, kernel),
    )
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch, length in (2, 21), (5, 303), (40, 1000), (2, 30001):
            x = torch.randn(batch, 16, length, device=device)
            assert_close(fast(x), model(x), **CLOSE, check_stride=True)
    assert asked
    assert asked <= ready


def test_threads_and_streams_share_a_graph(device):
    model = block(device)
    fast, inputs = torch.compile(model, backend="autotune"), torch.randn(9, 2, 8, 5, 5).to(device)
    expected = [model(x) for x in inputs]
    fast(inputs[0])

    def call(x):
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream() if x.is_cuda else None):
            return [fast(x) for _ in range(20)][-1].cpu()

    inputs[0].sum().item()  # The other streams do not wait for this one.
    with ThreadPoolExecutor(3) as pool:
        assert_close([*pool.map(call, inputs)], expected, **CLOSE, check_device=False)


def test_a_users_cuda_graph_replays_with_the_weights_of_the_moment(gpu_with_results):
    model, x = block("cuda", 64), torch.randn(2, 64, 9, 9, device="cuda")
    fast, graph = torch.compile(model, backend="autotune"), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    models.randomised(model)
    graph.replay()
    assert_close(y, model(x), **CLOSE)


def test_each_call_follows_the_tf32_setting(gpu_with_results):
    model, x = nn.Conv2d(64, 64, 3).cuda(), torch.randn(8, 64, 30, 30, device="cuda")
    exact = nn.functional.conv2d(x.double(), model.weight.double(), model.bias.double())
    fast, is_rounded = torch.compile(model, backend="autotune"), []
    for enabled, allow_tf32 in (True, True), (True, False), (False, True), (True, True):
        with torch.backends.cudnn.flags(enabled, allow_tf32=allow_tf32):
            is_rounded.append(bool((fast(x) - exact).norm() > 1e-5 * exact.norm()))
    assert is_rounded == [True, False, False, True]


@pytest.mark.parametrize(("override", "allowed"), [("0", False), ("1", True)])
def test_nvidias_override_forbids_tf32(override, allowed, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    monkeypatch.setattr(precision, "_is_overridden", precision._is_overridden.__wrapped__)
    torch.backends.cudnn.allow_tf32 = True
    assert precision.conv_allows_tf32() == allowed


SECOND_START = """
import sys, torch, autotune.torch
from torch._dynamo.utils import counters
from autotune.torch.compile import menu

if sys.argv[1] == "second":
    menu.choose = None
model, x = torch.nn.Conv2d(4, 4, 3), torch.randn(2, 4, 6, 6)
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, backend="autotune")(x), model(x))
assert "ml_dtypes" not in sys.modules  # It takes half a second.
print(counters["aot_autograd"]["autograd_cache_hit"], counters["inductor"]["fxgraph_cache_hit"])
"""


def test_a_second_start_hits_inductors_caches_and_chooses_nothing(tmp_path):
    env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    printed = [
        subprocess.check_output([sys.executable, "-c", SECOND_START, start], env=env, text=True)
        for start in ("first", "second")
    ]
    assert printed == ["0 0\n", "1 1\n"]


@torch._dynamo.config.patch(enable_aot_compile=True)
@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch saves only its own back ends")
def test_a_function_compiled_ahead_of_time_is_saved_and_loaded(tmp_path):
    def function(x, weight):
        return nn.functional.conv2d(x, weight).relu()

    inputs = torch.randn(2, 4, 6, 6), torch.randn(4, 4, 3, 3)
    compiled = torch.compile(function, backend="autotune", fullgraph=True).aot_compile((inputs, {}))
    compiled.save_compiled_function(str(tmp_path / "function"))
    with (tmp_path / "function").open("rb") as file:
        assert_close(torch.compiler.load_compiled_function(file)(*inputs), function(*inputs))


def test_one_module_has_all_private_apis_and_this_pytorch_has_each():
    missing = [name for name in torch_internals.PATHS if not hasattr(torch_internals, name)]
    assert missing == ([] if torch.backends.cuda.is_built() else ["cuda_getCurrentRawStream"])
    private = re.compile(r"""(?<!")\btorch(?!\.ops)(\.\w+)*\._[A-Za-z]""")
    sources = Path(autotune.__file__).parent.rglob("*.py")
    assert not [x.name for x in sources if private.search(x.read_text())]
