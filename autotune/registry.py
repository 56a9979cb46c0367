"""Finds plugins and gathers their families."""

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pluggy

from autotune.contract import Family, Op, hooks
from autotune.contract.names import match_name

_BUILT_IN = "autotune.plugins"


@dataclass(frozen=True)
class Registry:
    families: dict[str, Family]

    @property
    def ops(self) -> dict[str, Op[Any]]:
        return {op.name: op for family in self.families.values() for op in family.ops}

    def select(self, names: Iterable[str]) -> list[Family]:
        """The families called `names`, or all of them if there are no names."""
        chosen = dict.fromkeys(match_name("family", name, self.families) for name in names)
        return [self.families[name] for name in chosen or self.families]


def load_registry() -> Registry:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    for module in _built_in_modules():
        manager.register(importlib.import_module(module))
    manager.load_setuptools_entrypoints(hooks.PROJECT)
    manager.check_pending()
    found = [family for families in manager.hook.autotune_families() for family in families]
    return Registry({family.name: family for family in sorted(found, key=lambda f: f.name)})


def _built_in_modules() -> Iterator[str]:
    package = importlib.import_module(_BUILT_IN)
    return (module.name for module in pkgutil.iter_modules(package.__path__, f"{_BUILT_IN}."))
