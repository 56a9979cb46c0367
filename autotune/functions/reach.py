"""All the code and the constants that a function can reach, so that an edit to any is seen."""

import dis
import enum
import hashlib
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from numbers import Number
from operator import is_not
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autotune.functions.modules import LIBRARIES, imported_names, is_users, users_sources

_PLAIN = Number | str | bytes | range | slice | PurePath | np.generic | np.dtype | enum.Enum
# Where the wrappers of Python, of the libraries and of autotune keep their code and settings.
_PARTS = (
    *("__func__", "__self__", "__wrapped__", "func", "args", "keywords", "fget"),
    *("fn", "configs", "values", "kwargs", "num_warps", "num_stages", "pre_hook", "value"),
    *("py_func", "targetoptions", "_func", "pyfunc", "template", "_modules"),
    *("code", "name", "options", "operation", "preamble", "map_expr", "reduce_expr"),
    *("post_map_expr", "identity"),
    *("_op", "_kernel", "space", "launch", "function"),
)
_WRAPPERS = (*LIBRARIES, "builtins", "cupyx", "functools", "numba_cuda", "string")
_MUTATORS = ("append", "extend", "add", "setdefault", "update", "clear", "pop")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_STORES = ("STORE_GLOBAL", "STORE_ATTR")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def is_jitted(value: object) -> bool:
    """Whether it comes from `triton.jit` or its like, whose source is what counts."""
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in type(value).__mro__}
    jitted = ("triton.runtime.jit.JITCallable", "triton.runtime.interpreter.InterpretedFunction")
    return not kinds.isdisjoint(jitted)


class Reach:
    """A library counts by its version. Comments, and where the code stands, do not count."""

    def __init__(self, root: object) -> None:
        self.names: set[str] = set()
        """Every global and attribute that the code mentions."""
        self.members: set[str] = set()
        """Every attribute that it reads, and every string, which `getattr` may be given."""
        self._modules: list[ModuleType] = []
        self._holders: list[Mapping[str, object]] = []
        self._assigned: set[str] = set()
        self._mutated: set[str] = set()
        self._watched: list[tuple[Callable[[str], object], str, object]] = []
        self._versions: dict[str, str] = {}
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}
        self._visit(root)
        self._visit_members()
        for holder in [*self._holders, *map(vars, self._modules)]:
            self._watch(holder, self.members & holder.keys())
        # Several functions may read one variable, and a call should look it up only once.
        unique = {(read, name): value for read, name, value in self._watched}
        self._watched = [(read, n, x) for (read, n), x in unique.items() if n not in self._assigned]
        self._collections = [
            (value, [*value])
            for _, name, value in self._watched
            if isinstance(value, list | set | deque) and name not in self._mutated
        ]
        self.digest = self._hash.hexdigest()[:16]
        self.versions = " ".join(f"{n}={v}" for n, v in sorted(self._versions.items()))

    def is_outdated(self) -> bool:
        """Whether something that it reads by name, and never changes, has since changed."""
        for read, name, value in self._watched:
            if read(name) is not value:
                return True
        for now, before in self._collections:
            if len(now) != len(before) or any(map(is_not, now, before)):
                return True
        return False

    def _watch(self, holder: Mapping[str, object], names: Iterable[str]) -> None:
        self._watched += [(holder.get, name, holder[name]) for name in names]

    def _note(self, *facts: object) -> None:
        self._hash.update(repr(facts).encode())

    def _visit(self, value: Any) -> None:
        if isinstance(value, enum.Enum | tuple) and type(value) is not tuple:
            self._visit(type(value))  # It may have methods.
        if isinstance(value, str):
            self.members.add(value)
        if value is None or isinstance(value, _PLAIN):
            self._note(value)
        elif isinstance(value, tuple):
            self._visit_all(value)
        elif isinstance(value, set | frozenset):
            self._note(sorted(Reach(item).digest for item in value))
        elif id(value) in self._seen:
            self._note(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(value)

    def _visit_all(self, values: Any) -> None:
        self._note(len(values))
        for value in values:
            self._visit(value)

    def _visit_object(self, value: Any) -> None:
        if isinstance(value, list | deque):
            self._visit_all(value)
        elif isinstance(value, Mapping):
            self._holders += [value] * isinstance(value, dict)
            self._visit_all([*value.items()])
        elif isinstance(value, CodeType):
            self._note(value.co_code, value.co_names, value.co_varnames)
            self._visit(value.co_consts)
        elif isinstance(value, ModuleType):
            self._note_library(value.__name__)
            self._modules += [value] * is_users(value)
        elif is_jitted(value):
            self._note_library("triton")
            self._note(getattr(value, "src", None))
            self._visit_function(value.fn, by_bytecode=not hasattr(value, "src"))
        elif not isinstance(value, FunctionType | type):
            self._visit_instance(value)
        elif not is_users(sys.modules.get(value.__module__)):
            self._note_library(value.__module__, value.__qualname__)
        elif isinstance(value, type):
            members = {n: x for n, x in vars(value).items() if _is_code_or_setting(n, x)}
            self._holders.append(vars(value))
            self._visit_all([value.__bases__, members])
        else:
            self._visit_function(value)

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        self._visit(kind)
        if is_users(sys.modules.get(kind.__module__)) or kind in (SimpleNamespace, Namespace):
            self._holders.append(getattr(value, "__dict__", {}))
            self._visit(state := object.__getstate__(value))
            slots = state[1] if isinstance(state, tuple) else {}
            self._watched += [(partial(getattr, value), n, x) for n, x in slots.items()]
        elif hasattr(value, "shape") and hasattr(value, "dtype"):
            self._note(str(value.shape), str(value.dtype))
        elif kind.__name__ == "dtype":
            self._note(str(value))
        elif kind.__module__.partition(".")[0] in _WRAPPERS:
            self._note(parts := [part for part in _PARTS if hasattr(value, part)])
            self._visit([getattr(value, part) for part in parts])

    def _visit_function(self, function: Any, by_bytecode: bool = True) -> None:
        code = function.__code__
        steps = [step for each in _codes(code) for step in dis.get_instructions(each)]
        names = dict.fromkeys(name for each in _codes(code) for name in each.co_names)
        self.names.update(names)
        self._visit([by_bytecode and code, function.__defaults__, function.__kwdefaults__])
        loaded = dict.fromkeys(step.argval for step in steps if step.opname in _LOADS[:2])
        scope = {
            name: function.__globals__[name] for name in loaded if name in function.__globals__
        }
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        scope |= {name: _contents(cell) for name, cell in cells.items()}
        for name in [*_state(steps, scope)]:
            scope.pop(name, None)
        self._assigned.update(step.argval for step in steps if step.opname in _STORES)
        self._mutated.update(step.argval for step in _mutated(steps))
        self._watch(function.__globals__, scope.keys() - cells.keys())
        self._watched += [(partial(_contents, cells[n]), n, scope[n]) for n in scope.keys() & cells]
        self._note([*scope])
        self._visit([*scope.values()])
        self._visit([getattr(function, part, None) for part in ("__wrapped__", "registry")])
        self.members.update(step.argval for step in steps if step.opname in _ATTRIBUTES)
        package = function.__globals__.get("__package__") or ""
        self._note(sorted(users_sources(_imports(steps, package)).items()))

    def _visit_members(self) -> None:
        """A module may be passed around, so any code may be what reads a member of it."""
        visited: set[tuple[ModuleType, str]] = set()
        while found := [
            (module, name)
            for module in self._modules
            for name in sorted(self.members & vars(module).keys())
            if (module, name) not in visited and not name.startswith("__")
        ]:
            visited.update(found)
            self._visit([vars(module)[name] for module, name in found])

    def _note_library(self, module: str, *names: str) -> None:
        self._note(module, *names)
        top = sys.modules.get(module.partition(".")[0])
        if top and top.__name__ != "autotune" and (version := vars(top).get("__version__")):
            self._versions[top.__name__] = str(version)


def _is_code_or_setting(name: str, member: object) -> bool:
    """Python's own members tell where a class stands, and a private container is mostly a memo."""
    is_memo = name.startswith("_") and isinstance(member, list | dict | set)
    return callable(member) or not (name.startswith("__") or is_memo)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _state(steps: list[dis.Instruction], scope: Mapping[str, object]) -> Iterator[str]:
    """The variables that the code changes, such as a log or a memo. They are not part of it."""
    yield from (step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF"))
    for step in _mutated(steps):
        if step.opname in _LOADS and isinstance(scope.get(step.argval), list | dict | set):
            yield step.argval


def _mutated(steps: list[dis.Instruction]) -> Iterator[dis.Instruction]:
    """The steps that load a variable or an attribute in order to change it in place."""
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        is_mutator = second.opname in _ATTRIBUTES and second.argval in _MUTATORS
        is_augmented = (third.opname, third.arg) == ("COPY", 2)  # As in `counts[key] += 1`.
        is_changed = is_mutator or is_augmented or third.opname == "STORE_SUBSCR"
        if is_changed and step.opname in _LOADS + _ATTRIBUTES:
            yield step


def _imports(steps: list[dis.Instruction], package: str) -> Iterator[str]:
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield from imported_names(step.argval, members.argval or (), level.argval, package)


def _contents(cell: Any, name: str = "") -> object:
    """It takes a name, as a scope's `get` does."""
    try:
        return cell.cell_contents
    except ValueError:
        return None
