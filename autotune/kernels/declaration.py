"""What a user says about a kernel, checked before anything is compiled."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autotune.contract import Config, Source, Value
from autotune.contract.by_name import ByName
from autotune.contract.config import plain_value
from autotune.contract.declarations import checked_space, constraints_of, expect
from autotune.contract.names import unknown_name

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# Functions, trials and saved spaces have these names beside the tunables'.
_NO_TUNABLE = ("device", "problem", "outcome", "reason", "time_us", "time_ms")
# `tune` and a call have these keywords beside the constants'.
_NO_CONSTANT = (
    *("config", "expected", "baseline", "verify", "tolerance"),
    *("trials", "time", "seed", "force", "device", "objective", "l2"),
)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What a call must know of its arguments, by their names."""

    outputs: tuple[str, ...] = ()
    """Here and in `updates`, `p` stands for all the arrays in a tuple, and `p[1]` for one."""
    updates: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    strided: tuple[str, ...] = ()
    key: tuple[str, ...] | None = None
    """Those that select a config. None stands for the arrays, the integers and the tuples."""
    planned: frozenset[str] = frozenset()
    """Those that some function asks for."""

    def fixes(self, name: str) -> bool | None:
        """Whether the argument's numbers are part of a problem. None leaves that to their type."""
        if name in self.planned or name in (self.key or ()):
            return True
        return None if self.key is None else False


class Declaration:
    def __init__(
        self,
        name: str,
        names: Mapping[str, Sequence[str] | None],
        space: Mapping[str, Iterable[Value]],
        where: object,
        launch: Mapping[str, object],
    ) -> None:
        """`names` has the args and the lists in `Roles`, and `launch` the four settings."""
        expect(isinstance(name, str), f"the kernel's name must be a string, not {name!r}")
        words = _IDENTIFIER.findall(name.partition("<")[0])
        expect(words, f"{name!r} is no kernel's name")
        self.name, self.short_name = name, words[-1]
        self.args, outputs, updates, constants, strided = (
            _names(label, names[label])
            for label in ("args", "outputs", "updates", "constants", "strided")
        )
        key = None if names["key"] is None else _names("key", names["key"])
        self.space = checked_space(space)
        self.passed = tuple(name for name in self.args if name not in self.space)
        """The arguments that a call gives. The config gives the others."""
        self.macros = tuple(name for name in self.space if name not in self.args)

        known = dict.fromkeys([*self.space, *self.args, *constants, "device"])
        self.roles = Roles(
            outputs=outputs, updates=updates, constants=constants, strided=strided, key=key
        )
        self._require_distinct_names()
        self.constraints = constraints_of(where, known)
        self.launch = {label: _function(label, given, known) for label, given in launch.items()}
        functions = [*self.constraints, *self.launch.values()]
        planned = frozenset(name for function in functions for name in function.names)
        self.roles = replace(self.roles, planned=planned)

    def require_macros(self, source: Source) -> None:
        """Fail on a value that could be more than a value once it is pasted into the source."""
        for name in self.macros:
            for value in self.space[name]:
                if isinstance(value, str | tuple):
                    source.kernel(self.name, **{name: value})

    def arguments(self, args: Sequence[object], constants: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments and constants, by name."""
        if len(args) != len(self.passed):
            wanted = f"{len(self.passed)} arguments ({', '.join(self.passed)})"
            raise TypeError(f"{self.short_name} takes {wanted}, not {len(args)}")
        named = dict(zip(self.passed, args, strict=True))
        for name in set(constants) - set(self.roles.constants):
            raise TypeError(f"{self.short_name} has no keyword or constant {name!r}")
        for name in self.roles.constants:
            if name not in constants:
                raise TypeError(f"{self.short_name} needs its constant {name}, by keyword")
            named[name] = constants[name]
        return named

    def config(self, label: str, given: Config | Mapping[str, Value]) -> Config:
        """The config that a user names. Tunables that are left out take their first value."""
        params = given.params if isinstance(given, Config) else given
        expect(isinstance(params, Mapping), f"{label} must be a dict of tunables, not {given!r}")
        for name, value in params.items():
            if name not in self.space:
                raise unknown_name("tunable", name, self.space)
            is_listed = plain_value(value) in self.space[name]
            expect(is_listed, f"{label} has {name}={value!r}, which is not in the space")
        return Config(self.short_name, **params)

    def _require_distinct_names(self) -> None:
        expect(self.space, "the space is empty: give each tunable a list of its values")
        roles = self.roles
        written = (*roles.outputs, *roles.updates)
        for name in (*written, *roles.strided):
            if argument_of(name) not in self.passed:
                raise unknown_name("argument", name, self.passed)
        for name in set(roles.key or ()).difference(self.passed, roles.constants):
            raise unknown_name("argument", name, self.passed)
        for name in set(roles.outputs).intersection(roles.updates):
            expect(False, f"{name} is in outputs and in updates; if it is read, it is an update")
        for name, values in self.space.items():
            is_free = name not in (*_NO_TUNABLE, *roles.constants)
            expect(_IDENTIFIER.fullmatch(name), f"a tunable is a macro, and {name!r} cannot be one")
            expect(is_free, f"{name!r} cannot name a tunable, since it already means something")
            is_allowed = name in self.macros or all(map(_is_numeric, values))
            expect(is_allowed, f"{name} is an argument, so its values must be numbers")
        for name in roles.constants:
            is_free = name not in (*_NO_CONSTANT, *self.args)
            expect(is_free, f"{name!r} cannot name a constant, since it already means something")


def argument_of(name: str) -> str:
    """The argument that `name` is, or is a member of."""
    return name.partition("[")[0]


def _is_numeric(value: Value) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, tuple) else not isinstance(value, str)


def _names(label: str, given: Any) -> tuple[str, ...]:
    names = tuple(given.replace(",", " ").split()) if isinstance(given, str) else given
    are_names = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
    expect(are_names, f"{label} must be a tuple of names, not {given!r}")
    expect(len(set(names)) == len(names), f"the names in {label} repeat")
    return tuple(names)


def _function(label: str, given: object, known: Collection[str]) -> ByName:
    function: Callable[..., object] = given if callable(given) else lambda: given
    return ByName(label, function, known)
