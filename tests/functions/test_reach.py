"""An edit to anything that a function reads changes its digest, and nothing else does."""

import importlib
import sys

import pytest

from autotune.functions.reach import Reach

IMPORTS = "import argparse, collections, dataclasses, enum, fractions, functools, string, types\n"
SETTINGS = {
    "namespace": "cfg = types.SimpleNamespace(scale={})",
    "parsed arguments": "cfg = argparse.Namespace(scale={})",
    "slots": "@dataclasses.dataclass(slots=True)\nclass C:\n  scale: int\ncfg = C({})",
    "private constant": "class cfg:\n  _scale = {}",
    "private class method": "class cfg:\n  @classmethod\n  def _scale(cls): return {}",
    "enum": "class cfg(enum.Enum):\n  scale = {}",
    "list": "cfg = [{}]",
    "list that holds itself": "cfg = [{}]; cfg.append(cfg)",
    "deque": "cfg = collections.deque([{}])",
    "fraction": "cfg = fractions.Fraction({}, 3)",
    "slice": "cfg = slice({})",
    "template": "cfg = string.Template('x + {}')",
    "generic function": "@functools.singledispatch\ndef cfg(x): return {}",
    "method of a member": "class E(enum.Enum):\n  a = 0\n  def f(self): return {}\ncfg = E.a",
    "method of a tuple": "class T(tuple):\n  def f(self): return {}\ncfg = T()",
}


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_an_edited_setting_is_seen(setting):
    def digest(number, gap=""):
        scope = {"__name__": "__main__"}
        function = "\ndef f(x): return launch(x, cfg, 'add')"
        exec(IMPORTS + gap + setting.format(number) + function, scope)
        return Reach(scope["f"]).digest

    assert digest(1) == digest(1, gap="\n\n") != digest(2)


ROUTES = {
    "import of an importer": "def f(): import ours.middle",
    "module from a package": "def f(): from ours import leaf",
    "relative import": "def f(): from .leaf import g",
    "namespace package": "import ours.leaf\ndef f(): return ours.leaf.g()",
    "getattr": "from ours import leaf\ndef f(): return getattr(leaf, 'g')()",
    "default": "from ours import leaf\ndef f(module=leaf): return module.g()",
    "table": "from ours import leaf\nALL = [leaf]\ndef f(): return ALL[0].g()",
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_an_edit_in_another_module_is_seen(route, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package := tmp_path / "ours").mkdir()
    (package / "top.py").write_text(route)
    (package / "middle.py").write_text("from . import leaf")

    def digest(number):
        (package / "leaf.py").write_text(f"def g(): return {number}")
        importlib.invalidate_caches()
        try:
            return Reach(importlib.import_module("ours.top").f).digest
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "ours"]:
                del sys.modules[name]

    assert digest(1) == digest(1) != digest(2)


def test_a_memo_in_another_module_is_no_edit():
    helpers = type(sys)("__main__")
    exec("memo = {}\ndef g(n): return memo.setdefault(n, n)", vars(helpers))
    scope = {"__name__": "__main__", "helpers": helpers}
    exec("def f(): return helpers.g(1)", scope)
    before = Reach(scope["f"]).digest
    scope["f"]()
    assert Reach(scope["f"]).digest == before


CHANGES = {
    "global": ("n = 1\ndef f(): return n", "n = 2"),
    "attribute": ("c = types.SimpleNamespace(n=1)\ndef f(): return c.n", "c.n = 2"),
    "class": ("class c:\n  n = 1\ndef f(): return c.n", "c.n = 2"),
    "item": ("c = {'n': 1}\ndef f(): return c['n']", "c['n'] = 2"),
    "module": ("c = types.ModuleType('__main__'); c.n = 1\ndef f(): return c.n", "c.n = 2"),
    "list item": ("c = [1]\ndef f(): return c[0]", "c[0] = 2"),
    "longer list": ("c = [1]\ndef f(): return sum(c)", "c.append(2)"),
    "set": ("c = {1}\ndef f(): return max(c)", "c.add(2)"),
    "slot": ("class C: __slots__ = 'n'\nc = C(); c.n = 1\ndef f(): return c.n", "c.n = 2"),
    "closure": ("f = (lambda n: lambda: n)(1)", "f.__closure__[0].cell_contents = 2"),
}
COUNTERS = {
    "global": "n = 0\ndef g():\n  global n; n += 1\ndef f(): g(); return n",
    "attribute": "c = types.SimpleNamespace(n=0)\ndef f(): c.n += 1",
    "log": "c = types.SimpleNamespace(log=[])\ndef f(): c.log.append(1)",
    "item": "c = {'n': 0}\ndef f(): c['n'] += 1",
}


@pytest.mark.parametrize(("source", "change"), CHANGES.values(), ids=CHANGES)
def test_a_new_value_is_seen_within_a_process(source, change):
    exec(IMPORTS + source, scope := {"__name__": "__main__"})
    reach = Reach(scope["f"])
    assert not reach.is_outdated()
    exec(change, scope)
    assert reach.is_outdated()
    assert Reach(scope["f"]).digest != reach.digest


@pytest.mark.parametrize("source", COUNTERS.values(), ids=COUNTERS)
def test_what_the_code_itself_counts_is_no_edit(source):
    exec(IMPORTS + source, scope := {"__name__": "__main__"})
    reach = Reach(scope["f"])
    scope["f"]()
    assert not reach.is_outdated()
