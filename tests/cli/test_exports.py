"""What an export does on another machine: as a pin, and with its studies and its binaries."""

import base64
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import autotune
from autotune import Source
from autotune.backends import open_backend
from autotune.backends.binaries import build, import_binary, portable_binary
from autotune.contract import ResourceError, UsageError
from autotune.plugins import pool
from autotune.store import attachments, problem_fields, user_store
from autotune.studies.journal import load_studies
from tests.cli.test_cache import FORMAT_1, cache, put
from tests.faulty.harness import case, tune
from tests.store.writers import entry

# The order of the sum, and so its last bits, depend on the config. An argument names one to tune.
PROGRAM = '''
import sys, numpy as np, autotune
total = autotune.TunableKernel(
    """__global__ void total(const float* x, float* y, int n) {
      float parts[PARTS] = {};
      for (int i = 0; i < n; ++i) parts[i % PARTS] += x[blockIdx.x * n + i];
      y[blockIdx.x] = 0;
      for (float part : parts) y[blockIdx.x] += part;
    }""",
    "total", args=("x", "y", "n"), outputs=("y",), space={"PARTS": [1, 4, 16]}, block=1, grid=16,
    where=[lambda PARTS: sys.argv[1:] in ([], [str(PARTS)])],
)
x, y = np.random.default_rng(0).random((16, 99), np.float32), np.empty(16, np.float32)
if sys.argv[1:]:
    total.tune(x, y, 99, expected={"y": x.sum(axis=1)})
total(x, y, 99)
print(y.tobytes().hex())
'''
POOL = """
import numpy as np
from autotune.plugins import pool
print(pool.max_pool1d(np.arange(4, dtype="f4").reshape(1, 4, 1), 2).ravel())
"""
NO_COMPILER = {"CXX": "no-such-compiler"}


def python(program, *args, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", program, *args]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Goes to a machine whose cache is empty."""
    return lambda name: monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / name))


def test_processes_with_different_caches_and_one_pin_give_equal_bits(tmp_path, cache_dir, move):
    ours = python(PROGRAM, "4")
    cache("export", pin := tmp_path / "pin.json", "--binaries")
    move("other")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "binaries").symlink_to(cache_dir / "binaries")
    assert python(PROGRAM, "16") == python(PROGRAM) != ours
    assert python(PROGRAM, AUTOTUNE_PIN=pin) == ours
    assert python(PROGRAM, AUTOTUNE_PIN=pin, AUTOTUNE_CACHE_DIR=cache_dir) == ours

    move("bare")
    assert "cannot be run" in python(PROGRAM, AUTOTUNE_PIN=pin, **NO_COMPILER)
    cache("import", pin, "--binaries")
    assert python(PROGRAM, AUTOTUNE_PIN=pin, **NO_COMPILER) == ours


def test_a_process_with_imported_binaries_needs_no_compiler(tmp_path, move):
    choice = autotune.explain(pool.max_pool1d, np.ones((1, 4, 1), "f4"), 2)
    stored = {"problem": problem_fields(choice.problem), "config": choice.config.as_dict()}
    put(open_backend("cpu").device, entry("row", choice.op, **stored), entry("foreign"))
    with pytest.warns(UserWarning, match="foreign is exported without binaries"):
        assert "2 binaries" in cache("export", file := tmp_path / "out.json", "--binaries").stdout

    move("bare")
    assert "add --binaries if you trust the file" in cache("import", file).stderr
    assert "binaries" not in user_store().files()[0].read_text()
    assert "cannot be run" in python(POOL, **NO_COMPILER)
    assert "2 binaries" in cache("import", file, "--binaries").stdout
    assert python(POOL, **NO_COMPILER) == "[1. 3.]"


def test_an_imported_cubin_needs_no_nvrtc_until_its_header_changes(
    nvrtc, tmp_path, move, monkeypatch
):
    def missing():
        raise ResourceError("NVRTC is not installed")

    header = tmp_path / "factor.cuh"
    header.write_text("#define FACTOR 2\n")
    text = '#include "factor.cuh"\n__global__ void k(int* y) { *y = FACTOR; }'
    kernel = Source.inline(text, [tmp_path]).kernel("k")
    monkeypatch.setattr("autotune.backends.binaries.changed_since", lambda *_: False)
    binary, portable = build(nvrtc, kernel), portable_binary(nvrtc, kernel)
    move("bare")
    import_binary(*portable)
    monkeypatch.setattr("autotune.backends.cuda.nvrtc.nvrtc_version", missing)
    assert build(nvrtc, kernel) == binary
    header.write_text("#define FACTOR 3\n")
    with pytest.raises(ResourceError, match="not installed"):
        build(nvrtc, kernel)


def test_studies_travel_when_asked_and_never_replace_one(tmp_path, move):
    tune(open_backend("cpu"), case())
    [study], file = load_studies(user_store()), tmp_path / "out.json"
    cache("export", file)
    assert "studies" not in json.loads(file.read_text())
    assert "1 study" in cache("export", file, "--studies").stdout
    cache("export", file)  # A merge keeps what the file had.

    move("other")
    assert "1 of 1 study" in cache("import", file).stdout
    [imported] = load_studies(user_store())
    assert imported.trials == study.trials
    imported.path.rename(imported.path.with_name(f"renamed_{imported.path.name}"))
    assert "0 of 1 study" in cache("import", file).stdout


@pytest.mark.parametrize(
    ("part", "name", "content"),
    [
        ("studies", "../a.0123456789ab.log", attachments.pack(b"")),
        ("binaries", "../" + "0" * 40, attachments.pack(b"")),
        ("binaries", "0" * 40, attachments.pack(b"code")[:-1]),
        ("binaries", "0" * 40, attachments.pack(bytes(101))),
    ],
    ids=["study's path", "binary's path", "cut short", "too large"],
)
def test_a_bad_attachment_stops_the_import(tmp_path, monkeypatch, part, name, content):
    monkeypatch.setattr(attachments, "MOST_BYTES", 100)
    attached = {part: {name: base64.b64encode(content).decode()}}
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(FORMAT_1.read_text()) | attached))
    with pytest.raises(UsageError, match=r"bad\.json is damaged"):
        cache("import", tmp_path / "bad.json", "--binaries")
    assert not user_store().files()
