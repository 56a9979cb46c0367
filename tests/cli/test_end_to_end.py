"""The command line as a user meets it, with the pool family."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.backends.cpu.compiler import compiler_version
from autotune.contract import DeviceError
from tests.faulty.harness import skip_peaks

SAXPY = (Path(__file__).parents[2] / "examples" / "saxpy.py").read_text()
CATALOGUE = """
[[problem]]
id = "small"
op = "max_pool"
batch = 2
size = [16, 16]
channels = 8
kernel_size = 3
stride = 2
padding = 1
"""
LATER_PROGRAM = """
import json, sys, autotune, {module} as xp
from autotune.plugins import pool
x = xp.ones((2, 16, 16, 8), "float32")
assert pool.max_pool2d(x, 3, 2, 1).shape == (2, 8, 8, 8)
assert "optuna" not in sys.modules
choice = autotune.explain(pool.max_pool2d, x, 3, 2, 1)
print(json.dumps([choice.origin, choice.config.as_dict()]))
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def catalogue(tmp_path):
    (tmp_path / "small.toml").write_text(CATALOGUE)
    return tmp_path / "small.toml"


def document(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_winner_is_stored_used_and_not_tuned_again(cli, backend, catalogue, pytestconfig):
    options = ["--catalog", catalogue, "--device", backend.name, "--json"]
    first = document(cli("run", "POOL", "--trials", 3, *options))
    (result,) = first["results"]
    assert first["device"]["name"] == backend.device.name
    assert (result["id"], result["status"]) == ("small", "tuned")
    assert result["candidates"] == {"passed": 3}
    assert result["gain"] >= 1
    assert result["share"] == pytest.approx(result["limit_us"] / result["time_us"])

    program = LATER_PROGRAM.format(module="cupy" if backend.device.is_gpu else "numpy")
    later = subprocess.run(
        [sys.executable, "-c", program], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert document(later) == ["user", result["config"]]

    (again,) = document(cli("run", "pool", "--trials", 3, *options))["results"]
    assert (again["status"], again["candidates"]) == ("current", {})
    (benched,) = document(cli("bench", "pool", *options))["results"]
    assert (benched["origin"], benched["config"]) == ("user", result["config"])


@pytest.mark.parametrize("timing", ["device", "system"])
def test_bench_times_the_peers_and_survives_one_that_fails(
    cli, backend, catalogue, tmp_path, timing
):
    pytest.importorskip("torch")
    (tmp_path / "rivals.py").write_text("""
import dataclasses, autotune
from autotune.plugins.pool import ops, peers

def rivals(pool):
    return {"clone": lambda x: x.clone, "broken": lambda x: lambda: 1 / 0}

@autotune.hookimpl
def autotune_families():
    return [autotune.Family("rival", [dataclasses.replace(ops.MAX[0], name="rival", peers=rivals)])]
""")
    catalogue.write_text(CATALOGUE.replace("max_pool", "rival"))
    options = ["--catalog", catalogue, "--plugin", "rivals.py", "--device", backend.name]
    (row,) = document(cli("bench", "--peers", "--timing", timing, "--json", *options))["results"]
    assert row["speedup"] == pytest.approx(row["peers_us"]["clone"] / row["time_us"])
    assert "ZeroDivisionError" in row["peer_failures"]["broken"]


def test_list_shows_spaces_and_problems(cli):
    (family,) = document(cli("list", "pool", "--device", "cpu", "--json"))["families"]
    assert family["ops"]["max_pool"]["window"]["tile"] == [1, 2, 4, 8]
    assert [problem["status"] for problem in family["problems"]] == ["untuned"] * 10


def test_a_plugin_s_prints_and_refusals_spoil_no_document(cli, tmp_path):
    (tmp_path / "chatty.py").write_text("""
import dataclasses, autotune
from autotune.plugins.pool import ops

def reference(pool, x):
    print("debug")
    return ops.MAX[0].reference(pool, x)

def needs_more(pool, device):
    autotune.require(False, "it needs sm_200")

@autotune.hookimpl
def autotune_families():
    chatty = dataclasses.replace(ops.MAX[0], name="chatty", reference=reference)
    algorithms = {"a": autotune.Algorithm(needs_more, {})}
    picky = dataclasses.replace(chatty, name="picky", algorithms=algorithms, default=None)
    pool = {"batch": 1, "size": [4], "channels": 1, "kernel_size": 2}
    rows = [{"id": name, "op": name, **pool} for name in ("chatty", "picky")]
    return [autotune.Family("mine", [chatty, picky], rows)]
""")
    options = ["mine", "--plugin", "chatty.py", "--device", "cpu", "--json"]
    assert document(cli("run", "--problem", "chatty", "--trials", 1, *options))["results"]
    (family,) = document(cli("list", *options))["families"]
    assert [problem["status"] for problem in family["problems"]] == ["tuned", "no config"]


@pytest.mark.parametrize("command", ["run", "list", "bench", "check", "cache verify"])
def test_no_print_printf_or_numpy_number_spoils_a_document(cli, backend, tmp_path, command):
    text = SAXPY.replace("2**22", "64").replace("(1, 2, 4)", "(1,)").replace("256, 512", "")
    text = text.replace("  int i =", '  if (!threadIdx.x) printf("kernel");\n  int i =')
    text = text.replace("Tensor((problem.n,)", "Tensor((np.int64(problem.n),)")
    text = text.replace("samples=", "work=lambda p: Work(np.int64(p.n), 'float32'), samples=")
    text = text.replace("Tensor, hookimpl", "Tensor, Work, hookimpl")
    (tmp_path / "chatty.py").write_text(text + "print('loaded')")
    skip_peaks(backend)
    options = ["saxpy", "--plugin", "chatty.py", "--device", backend.name, "--json"]
    done = cli(*command.split(), *options)
    assert document(done)["format"] == 1
    assert "loaded" in done.stderr


def test_a_path_that_is_not_utf_8_is_compiled_from_and_printed(cli, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "saxpy.py").write_text(SAXPY.replace("i < n", "i <= n"))
    options = ["--plugin", folder / "saxpy.py", "--sample", 1, "--config", "strided", "--json"]
    done = cli("check", "saxpy", "--device", "cpu", *options, env={"AUTOTUNE_CACHE_DIR": folder})
    failure = json.loads(done.stdout)["results"][0]["failures"][0]
    assert failure["reason"] == "it wrote past the end of z"
    assert str(folder) in failure["command"]


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_full_disk_under_the_output_gets_a_message(form):
    command = [sys.executable, "-m", "autotune", "cache", "show", "--device", "cpu", *form]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == ["error: [Errno 28] No space left on device"]


def test_results_are_utf_8_in_any_locale(cli):
    done = cli("list", "pool", "--device", "cpu", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "µs" in done.stdout) == (0, True)


def test_auto_says_why_it_takes_the_cpu(cli):
    done = cli("list", "pool", env=NO_GPU)
    assert "Device: cpu" in done.stderr
    assert "no GPU can be used" in done.stderr
    assert "max_pool2d_fwd_resnet_init" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["run", "pol"], "did you mean 'pool'?"),
        (["run", "pool", "--device", "cuda"], "no GPU can be used"),
        (["run", "pool", "--device", "tpu"], "device must be"),
        (
            ["bench", "pool", "--problem", "max_pool2d_fwd_dep"],
            "did you mean 'max_pool2d_fwd_deep'",
        ),
        (["run", "random", "--batch", "2"], "none of the chosen problems has a batch"),
        (["bench", "pool", "--dtype", "int8"], "dtype must be one of"),
    ],
)
def test_a_mistake_gets_one_sentence_and_status_2(cli, args, words):
    done = cli(*args, env=NO_GPU)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert words in line


def test_doctor_names_what_is_missing_and_the_fix(cli):
    done = cli("doctor", "--json", env={**NO_GPU, "CXX": "no-such-compiler"})
    findings = {finding["part"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert done.returncode == 1
    assert "no-such-compiler" in findings["CPU"]["detail"]
    assert "apt install g++" in findings["CPU"]["fix"]
    assert not findings["GPU"]["ok"]
    assert findings["cache"]["ok"]


@pytest.mark.parametrize("compiler", ["false", "sh -c :", '"g++'])
def test_a_compiler_that_is_none_is_named(monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(DeviceError, match=re.escape(f"compiler {compiler!r} cannot be run")):
        compiler_version.__wrapped__()


def test_an_unknown_user_s_home_is_an_ordinary_path(cli):
    paths = {"AUTOTUNE_CACHE_DIR": "~no-such-user/c", "AUTOTUNE_PLUGINS": "~no-such-user/p.py"}
    done = cli("cache", "show", "--device", "cpu", env=paths)
    assert "0 entries in ~no-such-user/c/" in done.stdout
    assert "p.py is left out: there is no such file" in done.stderr


def test_tune_takes_numpy_numbers(backend, catalogue):
    skip_peaks(backend)
    limits = {"time": np.float32(600), "trials": np.int64(1)}
    [choice] = autotune.tune(catalog=catalogue, device=backend.name, **limits)
    assert choice.origin == "user"
