"""An edit to anything that a function reads changes its digest, and nothing else does."""

import pytest

from autotune.functions.reach import Reach

IMPORTS = "import argparse, dataclasses, enum, types\n"
SETTINGS = {
    "namespace": "cfg = types.SimpleNamespace(scale={})",
    "parsed arguments": "cfg = argparse.Namespace(scale={})",
    "slots": "@dataclasses.dataclass(slots=True)\nclass C:\n  scale: int\ncfg = C({})",
    "private constant": "class cfg:\n  _scale = {}",
    "private class method": "class cfg:\n  @classmethod\n  def _scale(cls): return {}",
    "enum": "class cfg(enum.Enum):\n  scale = {}",
    "list": "cfg = [{}]",
}


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_an_edited_setting_is_seen(setting):
    def digest(number, gap=""):
        scope = {"__name__": "__main__"}
        function = "\ndef f(x): return launch(x, cfg, 'add')"
        exec(IMPORTS + gap + setting.format(number) + function, scope)
        return Reach(scope["f"]).digest

    assert digest(1) == digest(1, gap="\n\n") != digest(2)
