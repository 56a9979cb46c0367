import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from autotune import paths
from autotune.backends import open_backend
from autotune.contract import DeviceError
from autotune.dispatch import forget_choices

ROOT = Path(__file__).parent.parent

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# A shell's `&` ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """An empty cache for each test. Binaries are keyed by content, so all tests share those."""
    binaries = ROOT / ".pytest_cache" / "binaries"
    binaries.mkdir(parents=True, exist_ok=True)
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "binaries").symlink_to(binaries)
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(folder))
    monkeypatch.delenv("AUTOTUNE_PLUGINS", raising=False)
    monkeypatch.delenv("AUTOTUNE_PIN", raising=False)
    monkeypatch.setattr(paths, "SHIPPED_RESULTS", tmp_path / "shipped")
    forget_choices()
    return folder


@pytest.fixture(autouse=True, scope="session")
def importable():
    """Lets child processes import this checkout, and whatever the tests can."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        yield


@pytest.fixture
def gpu():
    try:
        return open_backend("cuda:0")
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture
def nvrtc():
    """The compiler for an H100, which needs no GPU."""
    pytest.importorskip("cuda.bindings")
    from autotune.backends.cuda.nvrtc import Nvrtc

    return Nvrtc(90)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """The CPU back end, and the GPU where there is one."""
    return open_backend("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")


@dataclass
class Arrays:
    """Moves NumPy arrays to a back end's device and back."""

    module: object

    def put(self, array):
        return self.module.asarray(array)

    def get(self, array):
        return array if self.module is np else array.get()


@pytest.fixture
def arrays(backend):
    return Arrays(pytest.importorskip("cupy") if backend.device.is_gpu else np)


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in a process of its own."""

    def run(*args, **options):
        return subprocess.run(
            [sys.executable, "-m", "autotune", *map(str, args)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env={**os.environ, **options.pop("env", {})},
            **options,
        )

    return run


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
