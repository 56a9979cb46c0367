import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from autotune.contract import UsageError
from autotune.scaffold import write_plugin

ROOT = Path(__file__).parent.parent

USE = """
import sys, numpy, autotune, autotune_my_op
xp = numpy if sys.argv[1] == "cpu" else __import__("cupy")
x = xp.ones((64, 1000), "float16")
assert (autotune_my_op.my_op(x, 3) == 3).all()
print(autotune.explain(autotune_my_op.my_op, x).origin)
"""


def install(project, site):
    """Build the project's wheel and unpack it, which is what pip does, but offline."""
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(project))
    [wheel] = builder.build(directory=str(site), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(site)])}


def test_a_new_plugin_installs_tunes_dispatches_and_passes_its_tests(backend, cli, tmp_path):
    assert "pip install --editable ./My-Op" in cli("new", "My-Op").stdout
    env = install(tmp_path / "My-Op", tmp_path / "site")
    done = cli("run", "My-Op", "--trials", 2, "--device", backend.name, env=env)
    assert done.returncode == 0, done.stderr

    def python(*args):
        command = [sys.executable, *args]
        done = subprocess.run(command, env=os.environ | env, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    assert python("-c", USE, backend.name) == "user\n"
    assert "2 passed" in python("-m", "pytest", "My-Op")


def test_no_plugin_makes_pip_fetch_anything(tmp_path):
    write_plugin(tmp_path / "demo")
    for folder in (tmp_path / "demo", ROOT / "examples" / "softmax"):
        settings = tomllib.loads((folder / "pyproject.toml").read_text())
        assert settings["project"]["dependencies"] == []
        assert settings["build-system"]["requires"] == ["hatchling"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        *((name, "cannot name") for name in ("2d", "a b", "é", "a$b", "a-", "x" * 49, "class")),
        ("autotune", "reserved"),
        ("Pool", "already installed"),
        ("max-pool", "already installed"),
        ("full", "not empty"),
        ("full/kept", "cannot write"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_written(tmp_path, name, complaint):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "kept").write_text("mine")
    before = sorted(tmp_path.glob("*")), sorted(tmp_path.glob("full/*"))
    with pytest.raises(UsageError, match=re.escape(complaint)):
        write_plugin(tmp_path / name)
    assert before == (sorted(tmp_path.glob("*")), sorted(tmp_path.glob("full/*")))
