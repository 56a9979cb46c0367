import json
import re
from pathlib import Path

import numpy as np
import pytest

import autotune.testing
from autotune.backends import open_backend

ROOT = Path(__file__).parent.parent
SAXPY = ROOT / "examples" / "saxpy.py"
SOFTMAX = ROOT / "examples" / "softmax" / "src" / "autotune_softmax" / "__init__.py"


@pytest.fixture
def softmax(monkeypatch):
    monkeypatch.syspath_prepend(SOFTMAX.parents[1])
    return pytest.importorskip("autotune_softmax")


def test_the_tutorial_shows_the_examples_as_they_are():
    page = (ROOT / "docs" / "plugins.md").read_text()
    shown = re.findall(r"^\[`.+`\]\(\.\./(examples/.+)\)\n\n```\w+\n((?s:.*?))^```", page, re.M)
    assert len(shown) == 7
    for path, code in shown:
        assert code == (ROOT / path).read_text(), path


def test_saxpy_tunes_from_its_file(backend, cli):
    done = cli("run", "saxpy", "--plugin", SAXPY, "--trials", 2, "--device", backend.name, "--json")
    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)["results"]
    assert result["id"] == "saxpy_4m"
    assert result["time_us"] > 0


@pytest.mark.parametrize(("family", "file"), [("saxpy", SAXPY), ("softmax", SOFTMAX)])
def test_an_example_conforms(backend, softmax, family, file):
    autotune.testing.check(family, device=backend.name, plugins=[file])


def test_softmax_takes_large_and_masked_scores(arrays, softmax):
    x = np.array([[1000, 1000, -np.inf], [-np.inf, -np.inf, -5]], np.float32)
    y = arrays.get(softmax.softmax(arrays.put(x)))
    np.testing.assert_allclose(y, [[0.5, 0.5, 0], [0, 0, 1]])


def test_softmax_joins_a_compiled_model(backend, softmax, monkeypatch):
    torch = pytest.importorskip("torch")
    from autotune.torch import explain

    def model(x):
        return x.softmax(1), x.softmax(0)

    x = torch.randn(3, 40, device=backend.name)
    assert not explain(model, x)
    monkeypatch.setenv("AUTOTUNE_PLUGINS", str(SOFTMAX))
    assert [(row.op, row.origin) for row in explain(model, x)] == [
        ("softmax", "default"),
        ("_softmax", "pytorch"),
    ]
    torch.testing.assert_close(torch.compile(model, backend="autotune")(x), model(x))


def test_softmax_compiles_for_a_gpu(softmax):
    nvrtc = pytest.importorskip("autotune.backends.cuda.nvrtc").Nvrtc(90)
    op, device = softmax.SOFTMAX, open_backend("cpu").device
    for kernel in op.plan(op.samples[-1], device, autotune.Config("split", vector=8)).kernels:
        assert nvrtc.compile(kernel).registers
