"""A package gives the back end's bits, in a process that has neither autotune nor a compiler."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional

import autotune
import autotune.torch
from autotune.backends import open_backend
from autotune.backends.binaries import build
from autotune.cpp.text import long_literal
from autotune.dispatch import dispatched_ops, forget_choices
from autotune.dispatch.choice import first_accepted
from autotune.plugins import pool
from autotune.store import Entry, Store, problem_fields, shipped_store

SERVER = """
import sys, threading
sys.modules["autotune"] = None
import torch

model = torch._C._aoti.AOTIModelPackageLoader("model.pt2", "model", True, 1, -1)
answers = {}

def answer(name, inputs):
    try:
        answers[name] = model.run(inputs)
    except RuntimeError:
        answers[name] = None

calls = torch.load("calls.pt")
for call in calls.items():  # A new thread has no CUDA context.
    thread = threading.Thread(target=answer, args=call)
    thread.start()
    thread.join()
if (inputs := calls["example"])[0].is_cuda:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        answers["graph"] = model.run(inputs)
    graph.replay()
    torch.cuda.synchronize()
torch.save(answers, "answers.pt")
"""


class Small(nn.Module):
    """A fused layer, a view, a concatenation, one of our functions, and a substituted one."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Sequential(nn.Conv2d(4, 5, 3), nn.BatchNorm2d(5), nn.ReLU())
        self.first, self.last = nn.Conv2d(4, 4, 1), nn.Conv2d(8, 1, 1)
        self.layer[1].running_mean.normal_()
        self.layer[0].bias = nn.Parameter(torch.randn(6)[1:])  # It is not aligned.

    def forward(self, x, shift):
        y = self.layer(x)
        pooled = autotune.torch.max_pool2d(y[1:], 2)
        shift = shift + self.last(torch.cat([x, self.first(x)], 1)).mean()
        return functional.interpolate(pooled, (5, 7), mode="bilinear") + shift, y


class Hopper(nn.Module):
    """Wide enough for kernels that take tensor maps, with a long sum that is worth splitting."""

    def __init__(self):
        super().__init__()
        shapes = [(64, 128, 3, 1, 1), (128, 512, 1), (512, 512, 3, 2, 1), (512, 64, 3, 2)]
        parts = ((nn.Conv2d(*x), nn.BatchNorm2d(x[1]), nn.ReLU()) for x in shapes)
        self.layers = nn.Sequential(*(part for each in parts for part in each), nn.MaxPool2d(2))

    def forward(self, x, shift):
        return (self.layers(x) + shift,)


def served(folder, calls):
    """The answer to each call, which is None if it was refused, and what the server printed."""
    torch.save(calls, folder / "calls.pt")
    nothing = {"PATH": str(folder), "CXX": "none", "PYTHONPATH": "", "AUTOTUNE_CACHE_DIR": "none"}
    done = subprocess.run(
        [sys.executable, "-c", SERVER],
        cwd=folder,
        env=os.environ | nothing,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return torch.load(folder / "answers.pt"), done.stderr


def wrapper_of(package):
    with zipfile.ZipFile(package) as files:
        (name,) = (name for name in files.namelist() if name.endswith(".wrapper.cpp"))
        return files.read(name).decode()


def check_package(folder, model, x, shift, more=()):
    package = autotune.torch.export(model, (x, shift), folder / "model.pt2")
    assert not list(folder.glob(".*"))
    torch.compiler.reset()
    with torch.no_grad():
        expected = torch.compile(model, backend="autotune")(x, shift)
    calls = {
        "example": [x, shift],
        "other strides": [x.mT.contiguous().mT, shift],
        "misaligned": [torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape), shift],
        "other shape": [x[:1], shift],
        "other dtype": [x, shift.double()],
    }
    answers, printed = served(folder, calls)
    for name in ("example", "other strides", "misaligned", *more):
        assert answers[name], f"{name}: {printed}"
        torch.testing.assert_close(answers[name], list(expected), rtol=0, atol=0)
    assert answers["other shape"] is answers["other dtype"] is None
    shapes = f"{list(x.shape)}, as when it was exported, but it has the shape {[1, *x.shape[1:]]}"
    assert shapes in printed
    assert re.search("input 2 must be .* but it has another dtype", printed)
    return wrapper_of(package)


def test_a_package_for_the_cpu(tmp_path):
    wrapper = check_package(tmp_path, Small().eval(), torch.randn(3, 4, 9, 9), torch.randn(7))
    assert len(re.findall(r"::layer\d+\(", wrapper)) >= 3
    assert not re.search("convolution|max_pool|upsample", wrapper.partition("::run_impl(")[2])


@pytest.fixture
def toolkit(tmp_path, monkeypatch, gpu):
    """A toolkit from wheels lacks libcuda.so, and PyTorch may look for it in the wrong folder."""
    from torch.utils import cpp_extension

    if not Path(cpp_extension.CUDA_HOME or "", "include/cuda.h").exists():
        monkeypatch.setenv("CUDA_HOME", "/usr/local/cuda")
        monkeypatch.setattr(cpp_extension, "CUDA_HOME", "/usr/local/cuda")
    (folder := tmp_path / "linker").mkdir()
    loaded = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())
    (folder / "libcuda.so").symlink_to(loaded[0])
    monkeypatch.setenv("LIBRARY_PATH", str(folder), prepend=os.pathsep)


@pytest.mark.parametrize("freezes", [False, True])
def test_a_package_for_a_gpu(tmp_path, gpu, toolkit, freezes):
    model, x = Hopper().eval().cuda().half(), torch.randn(4, 64, 28, 28).cuda().half()
    with shipped_store().update(gpu.device):  # Dense layers then go to the kernels.
        pass
    with torch._inductor.config.patch(freezing=freezes):
        wrapper = check_package(tmp_path, model, x, x[0, 0, 0, :3].clone(), ["graph"])
    assert "queue.encode(" in wrapper or gpu.device.capability != 90


@pytest.mark.parametrize(
    ("model", "inputs", "name", "complaint"),
    [
        (None, (), "model.pt2", "must be a module or a function"),
        (torch.add, (torch.ones(1), 2), "model.pt2", "cannot hold int"),
        (torch.neg, torch.ones(1), "model.pt", r"ends in \.pt2"),
        (torch.neg, torch.ones(1), "file/model.pt2", "cannot write"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, model, inputs, name, complaint):
    (tmp_path / "file").touch()
    with pytest.raises((TypeError, ValueError, autotune.AutotuneError), match=complaint):
        autotune.torch.export(model, inputs, tmp_path / name)


def test_a_model_that_needs_python_is_refused_and_the_old_file_stays(tmp_path):
    source = "__global__ void one(float* y) { y[threadIdx.x] = N; }"
    one = autotune.TunableKernel(
        source, "one", args="y", outputs="y", space={"N": [1]}, grid=1, block=4
    )

    def model(x):
        one(y := torch.empty_like(x))
        return x + y

    (path := tmp_path / "model.pt2").write_text("old")
    with pytest.raises(autotune.AutotuneError, match="only autotune can run"):
        autotune.torch.export(model, {"x": torch.ones(4)}, path)
    assert path.read_text() == "old"


def test_a_package_has_the_pinned_config(tmp_path, monkeypatch):
    cpu, x = open_backend("cpu"), torch.ones(1, 8, 8, 4)
    usual = autotune.explain(pool.max_pool2d, x, 2)
    op, problem = dispatched_ops[usual.op], usual.problem

    def kernels(config):
        return op.plan(problem, cpu.device, config).kernels

    def is_another(config):
        return kernels(config) != kernels(usual.config)

    pinned = first_accepted(op, problem, cpu.device, is_another, None)
    entry = Entry(
        id="pinned",
        op=op.name,
        problem=problem_fields(problem),
        config=pinned.as_dict(),
        time_us=1,
        spread_us=0,
        default_time_us=None,
        error=0,
        source="",
        versions={},
    )
    with (store := Store(tmp_path / "pin")).update(cpu.device) as results:
        results.put(entry)
    monkeypatch.setenv("AUTOTUNE_PIN", str(store.path(cpu.device)))
    forget_choices()
    package = autotune.torch.export(nn.MaxPool2d(2), x.permute(0, 3, 1, 2), tmp_path / "a.pt2")
    assert long_literal(build(cpu.compiler, kernels(pinned)[0]).image) in wrapper_of(package)


def test_a_missing_pin_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_PIN", str(tmp_path / "none.json"))
    with pytest.raises(autotune.AutotuneError, match="AUTOTUNE_PIN"):
        autotune.torch.export(torch.neg, torch.ones(1), tmp_path / "model.pt2")
