import json
import os
import sys

import pytest

from autotune.contract import UsageError
from autotune.registry import load_registry

PLUGIN = """\
from dataclasses import dataclass
import autotune

@dataclass(frozen=True)
class Size:
    n: int

def plan(problem, device, threads):
    return autotune.Plan([])

ALGORITHMS = {"only": autotune.Algorithm(plan, {"threads": (32, 64)})}
OP = autotune.Op("NAME_op", Size, print, print, ALGORITHMS, samples=[Size(1)])

@autotune.hookimpl
def autotune_families():
    return [autotune.Family("NAME", [OP], [])]
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def plugin(name, old="", new=""):
        assert old in PLUGIN
        path = tmp_path / f"{name}.py"
        path.write_text(PLUGIN.replace(old, new).replace("NAME", name))
        return path

    return plugin


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("import autotune\n", "import absent\n", "bad.py:2: ModuleNotFoundError"),
        ("n: int", "n int", "bad.py:6: SyntaxError"),
        ("import autotune\n", "raise SystemExit(3)\n", "bad.py:2: SystemExit"),
        ("import autotune\n", "import json; json.loads('')\n", "bad.py:2: JSONDecodeError"),
        ("\n@data", "autotune.require_contract(4)\n@data", "needs plugin contract 4"),
        ("autotune_families", "autotune_familes", "did you mean 'autotune_families'"),
        ("@autotune.hookimpl\n", "", "marked with @autotune.hookimpl"),
        ("families()", "families(device)", "'device'"),
        ("return [autotune.F", "[autotune.F", "must return a list"),
        ('[autotune.Family("NAME", [OP], [])]', "[OP]", "must return a list"),
        ('[autotune.Family("NAME", [OP], [])]', 'autotune.Family("x", [OP])', "must return a list"),
        ("[OP], []", "[1 / 0]", "bad.py:16: ZeroDivisionError"),
        ('"NAME", [OP]', '"POOL", [OP]', "'POOL' is already taken by autotune.plugins.pool"),
        ("NAME_op", "Max_Pool", "op name 'Max_Pool' is already taken"),
        ("[OP]", "[OP, OP]", "op name 'bad_op' is already taken"),
        ("[OP]", "OP", "bad.py:16: the ops of bad must be a list"),
        ("[OP], []", "[OP], 'rows.toml'", "must be a pathlib.Path"),
        ("[OP], []", "[OP], [], 'small'", "default_problems of bad must be a list"),
        ("[OP], []", "[OP], [{'id': 'a', 'op': 'NAME_op'}]", "problem 'a': n is missing"),
        ("[OP], []", "[OP], __import__('pathlib').Path('gone.toml')", "gone.toml: No such file"),
        ("NAME_op", "two words", "bad.py:12: the name of an op"),
        ("(frozen=True)", "", "frozen=True"),
        ("n: int", "op: int", "cannot have a field 'op'"),
        ("[Size(1)]", "[1]", "samples must be a list of Size"),
        ("print, print", "print, None", "reference must be a function"),
        ("ALGORITHMS, samples", "{}, samples", "algorithms of bad_op must be a dict"),
        ("(32, 64)", "(32)", "bad.py:11: the values of threads must be a tuple"),
        ("(32, 64)", "'wide'", "must be a tuple"),
        ("(32, 64)", "()", "must be a tuple"),
        ("(32, 64)", "(32, 32)", "repeat"),
        ("(32, 64)", "(32, None)", "must be a bool, finite number or str"),
        ("(32, 64)", "(32, float('inf'))", "must be a bool, finite number or str"),
        ("(32, 64)", "range(10**12)", "above the limit of 1,000,000"),
        ("device, threads", "device, thread", "must take (problem, device, threads)"),
        ('"threads"', '"algorithm"', "cannot name a parameter"),
    ],
)
def test_a_faulty_plugin_is_named_and_the_others_work(write, old, new, reason):
    bad, good = write("bad", old, new), write("good")
    with pytest.warns(UserWarning, match="bad.py is left out"):
        registry = load_registry([bad, good])
    assert list(registry.faults) == [str(bad)]
    assert reason in registry.faults[str(bad)]
    assert {"pool", "good"} <= registry.families.keys()
    assert "bad_op" not in registry.ops
    with pytest.raises(UsageError, match=r"not loaded: .*bad\.py"):
        registry.select(["bad"])


def test_files_come_from_the_environment_each_once(write, monkeypatch):
    one, two = write("one"), write("two")
    monkeypatch.chdir(one.parent)
    monkeypatch.setenv("AUTOTUNE_PLUGINS", os.pathsep.join(["one.py", "", str(two), str(one)]))
    registry = load_registry()
    assert (registry.files, registry.faults) == ([one, two], {})
    assert load_registry().ops["one_op"] is registry.ops["one_op"]


def test_a_file_hides_no_module_and_may_import_its_neighbours(write, tmp_path):
    (tmp_path / "plugin_neighbour.py").write_text("")
    path = write("json", "import autotune\n", "import autotune, json, plugin_neighbour\n")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "json" in load_registry([path]).families
    assert sys.modules["json"] is json


def test_installed_plugins_are_found_by_their_entry_points(write, tmp_path, monkeypatch):
    write("installed_plugin")
    metadata = tmp_path / "some_plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: some-plugins\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[autotune]\na = gone\nb = installed_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="gone is left out: ModuleNotFoundError"):
        assert "installed_plugin" in load_registry().families


def test_the_command_line_names_a_faulty_file_and_carries_on(write, cli):
    bad, good = write("bad", "n: int", "n int"), write("good")
    done = cli("list", "good", "--plugin", bad.name, "--plugin", good, "--device", "cpu")
    assert done.returncode == 0
    assert "good_op" in done.stdout
    assert "bad.py:6: SyntaxError" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bad_catalogue_stops_only_its_own_plugin(write, cli):
    options = ["--plugin", write("bad", "[OP], []", "[OP], [{'id': 'a'}]"), "--device", "cpu"]
    done = cli("list", *options)
    assert (done.returncode, "max_pool" in done.stdout) == (0, True)
    assert "problem 'a': op is missing" in done.stderr
    assert cli("run", "bad", *options).returncode == 2


def test_the_command_line_refuses_a_missing_file(cli):
    done = cli("list", "--plugin", "absent.py")
    assert (done.returncode, done.stderr) == (
        2,
        "error: --plugin absent.py: there is no such file\n",
    )
