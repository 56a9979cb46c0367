"""A stored binary is used only while all that went into it is unchanged."""

import os
import signal
import subprocess
import sys
import time

import pytest

from autotune import Source
from autotune.backends import open_backend
from autotune.backends.binaries import build, stored_binary
from autotune.backends.cpu.compiler import compiler_version
from autotune.contract import CompileError, ResourceError

KERNEL = "__global__ void k(int* y) { *y = FACTOR; }"


@pytest.fixture(params=["host", "nvrtc"])
def compiler(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path / "private"))
    host = request.param == "host"
    return open_backend("cpu").compiler if host else request.getfixturevalue("nvrtc")


@pytest.mark.parametrize(
    "include",
    [
        '#include "factor.cuh"',
        '#define HEADER "factor.cuh"\n#include HEADER',
        '/* note */ #include \\\n"factor.cuh"',
        '#include "outer.cuh"',
    ],
)
def test_an_edited_header_is_never_kept_under_the_old_hash(compiler, tmp_path, include):
    (tmp_path / "outer.cuh").write_text("#include <factor.cuh>\n")
    (tmp_path / "factor.cuh").write_text("#define FACTOR 2\n")
    (tmp_path / "k.cu").write_text(f"{include}\n{KERNEL}")
    kernel = Source(tmp_path / "k.cu").kernel("k")
    time.sleep(0.02)  # A file's clock is coarse, and a header as new as the compile is not kept.
    old = build(compiler, kernel)
    assert stored_binary(compiler, kernel) == old
    (tmp_path / "factor.cuh").write_text("#define FACTOR 3\n")
    assert stored_binary(compiler, kernel) is None
    assert build(compiler, kernel).image != old.image


def test_a_new_header_that_shadows_the_old_one_is_seen(compiler, tmp_path):
    (tmp_path / "far").mkdir()
    (tmp_path / "far" / "factor.cuh").write_text("#define FACTOR 2\n")
    (tmp_path / "k.cu").write_text(f'#include "factor.cuh"\n{KERNEL}')
    kernel = Source(tmp_path / "k.cu", [tmp_path / "far"]).kernel("k")
    time.sleep(0.02)
    assert build(compiler, kernel) == stored_binary(compiler, kernel)
    (tmp_path / "factor.cuh").write_text("#define FACTOR 3\n")
    assert stored_binary(compiler, kernel) is None


def test_macros_may_have_the_names_that_our_own_headers_use(compiler):
    source = Source.inline("#include <autotune/vector.cuh>\n" + KERNEL)
    assert build(compiler, source.kernel("k", FACTOR=1, T=2, size=3, index=4, block=5)).image


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo 'as: k.o: No space left on device' >&2; exit 1", ResourceError),
        ("echo 'cc1plus: out of memory allocating 8 bytes' >&2; exit 1", ResourceError),
        ("kill -s KILL $$", ResourceError),
        ("echo 'k.cu:1:2: error: out of memory was not declared' >&2; exit 1", CompileError),
    ],
)
def test_the_machine_s_trouble_is_no_compile_error(tmp_path, monkeypatch, script, error):
    compiler_version()
    (tmp_path / "cxx").write_text(script)
    monkeypatch.setenv("CXX", f"sh {tmp_path / 'cxx'}")
    with pytest.raises(error):
        open_backend("cpu").compiler.compile(Source.inline(KERNEL).kernel("k"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_compile_leaves_no_folder(tmp_path, ending):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (tmp_path / "cxx").write_text("touch started; sleep 60")
    program = (
        "import autotune.backends as b, autotune;"
        "b.open_backend('cpu').compiler.compile(autotune.Source.inline('').kernel('k'))"
    )
    env = {**os.environ, "TMPDIR": str(scratch), "CXX": f"sh {tmp_path / 'cxx'}"}
    with subprocess.Popen([sys.executable, "-c", program], env=env, process_group=0) as process:
        started = wait_for(lambda: list(scratch.glob("*/started")))
        os.killpg(process.pid, ending)
    assert started
    assert wait_for(lambda: not list(scratch.iterdir()))


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
