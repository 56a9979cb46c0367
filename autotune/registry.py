"""Finds plugins and gathers their families. A faulty plugin is named, and left out."""

import hashlib
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pluggy

from autotune.catalogue import read_catalogue
from autotune.contract import AutotuneError, Family, Op, UsageError, hooks
from autotune.contract.blame import blame
from autotune.contract.names import match_name, unknown_name
from autotune.paths import user_path

PLUGINS_VARIABLE = "AUTOTUNE_PLUGINS"
"""Lists plugin files, separated as in `PATH`."""

_BUILT_IN = "autotune.plugins"
_SHARED = "autotune.plugins.common"  # It serves the built-in plugins, and is not one.
_HOOK = hooks.autotune_families.__name__
_PATTERNS_HOOK = hooks.autotune_torch_patterns.__name__

Patterns = TypeVar("Patterns")


@dataclass(frozen=True)
class Registry:
    families: dict[str, Family]
    faults: dict[str, str] = field(default_factory=dict)
    """The plugins that were left out, each with the reason."""
    files: list[Path] = field(default_factory=list)

    @property
    def ops(self) -> dict[str, Op[Any]]:
        return _ops(self.families.values())

    def select(self, names: Iterable[str]) -> list[Family]:
        """The families called `names`, or all of them if there are no names."""
        try:
            chosen = dict.fromkeys(match_name("family", name, self.families) for name in names)
        except UsageError as error:
            if self.faults:
                raise UsageError(f"{error} (not loaded: {', '.join(self.faults)})") from None
            raise
        return [self.families[name] for name in chosen or self.families]


def load_registry(files: Iterable[str | Path] = ()) -> Registry:
    """The families of the built-in plugins, the installed ones, the listed files and `files`.

    Of two plugins that claim one name, the earlier in that order keeps it.
    """
    families: list[Family] = []
    owners: dict[tuple[str, str], str] = {}

    def add(label: str, hook: pluggy.HookRelay) -> None:
        declared = _families(hook)
        claimed = _claimed(owners, declared, label)
        ops = _ops([*families, *declared])
        for family in declared:
            read_catalogue(family.catalog, ops)  # A bad one stops only this plugin.
        owners.update(claimed)
        families.extend(declared)

    faults = _visit_plugins(paths := _plugin_files(files), add)
    return Registry({f.name: f for f in sorted(families, key=lambda f: f.name)}, faults, paths)


def torch_patterns(kind: type[Patterns]) -> list[Patterns]:
    """What each plugin's `autotune_torch_patterns` returns, which must be of this kind."""
    found: list[Patterns] = []

    def add(label: str, hook: pluggy.HookRelay) -> None:
        results = hook.autotune_torch_patterns()
        if not all(isinstance(result, kind) for result in results):
            raise AutotuneError(f"{_PATTERNS_HOOK} must return autotune.torch.patterns.Patterns")
        found.extend(results)

    _visit_plugins(_plugin_files(()), add)
    return found


def _visit_plugins(
    paths: list[Path], visit: Callable[[str, pluggy.HookRelay], None]
) -> dict[str, str]:
    """Returns the plugins that are left out, each with the reason."""
    faults: dict[str, str] = {}
    seen: list[object] = []
    for label, load in (*_built_in(), *_installed(), *_files(paths)):
        try:
            if (plugin := load()) not in seen:
                seen.append(plugin)
                visit(label, _hooks(plugin))
        except (Exception, SystemExit) as error:
            faults[label] = blame(error)
            warnings.warn(f"the plugin {label} is left out: {faults[label]}", stacklevel=1)
    return faults


def _ops(families: Iterable[Family]) -> dict[str, Op[Any]]:
    return {op.name: op for family in families for op in family.ops}


def _plugin_files(more: Iterable[str | Path]) -> list[Path]:
    listed = os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)
    names = (*listed, *more)
    return list(dict.fromkeys(user_path(name).resolve() for name in names if name))


_Found = Iterator[tuple[str, Callable[[], object]]]


def _built_in() -> _Found:
    package = importlib.import_module(_BUILT_IN)
    for module in pkgutil.iter_modules(package.__path__, f"{_BUILT_IN}."):
        if module.name != _SHARED:
            yield module.name, partial(importlib.import_module, module.name)


def _installed() -> _Found:
    for entry in sorted(importlib.metadata.entry_points(group=hooks.PROJECT), key=lambda e: e.name):
        yield entry.value, entry.load


def _files(paths: list[Path]) -> _Found:
    for path in paths:
        yield str(path), partial(_import_file, path)


def _import_file(path: Path) -> object:
    """Import under a name of its own, so that a file called random.py hides no other module."""
    name = f"autotune_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise AutotuneError("there is no such file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Like a script, it may import its neighbours.
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # The bytecode cache is bypassed, since it misses an edit made within the same second.
        exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _hooks(plugin: object) -> pluggy.HookRelay:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    try:
        manager.register(plugin)
    except pluggy.PluginValidationError as error:
        raise AutotuneError(re.sub(r"(?s).*\n", f"{_HOOK}: ", str(error))) from None
    implemented = {c.name: c.get_hookimpls() for c in manager.get_hookcallers(plugin) or ()}
    known = _HOOK, _PATTERNS_HOOK
    for name, implementations in implemented.items():
        if name not in known and not all(each.optionalhook for each in implementations):
            raise unknown_name("hook", name, known)
    if _HOOK not in implemented:
        raise AutotuneError(f"it has no function {_HOOK} marked with @autotune.hookimpl")
    return manager.hook


def _families(hook: pluggy.HookRelay) -> list[Family]:
    results = hook.autotune_families()
    families = [f for result in results if isinstance(result, Iterable) for f in result]
    returned_lists = results and all(isinstance(result, Iterable) for result in results)
    if not (returned_lists and all(isinstance(family, Family) for family in families)):
        raise AutotuneError(f"{_HOOK} must return a list of autotune.Family")
    return families


def _claimed(
    owners: dict[tuple[str, str], str], families: list[Family], plugin: str
) -> dict[tuple[str, str], str]:
    """`owners` with the names that `plugin` declares. Users type names in any letter case."""
    owners = dict(owners)
    names = [("family", family.name) for family in families]
    names += [("op", op.name) for family in families for op in family.ops]
    for kind, name in names:
        if owner := owners.get((kind, name.casefold())):
            raise AutotuneError(f"the {kind} name {name!r} is already taken by {owner}")
        owners[kind, name.casefold()] = plugin
    return owners
