"""What a user says about a kernel, checked before anything is compiled."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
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
    *("trials", "time", "seed", "force", "device", "objective"),
)


class Declaration:
    def __init__(
        self,
        name: str,
        names: Mapping[str, Sequence[str]],
        space: Mapping[str, Iterable[Value]],
        where: object,
        launch: Mapping[str, object],
    ) -> None:
        """`names` has the args, outputs, updates and constants, and `launch` the four settings."""
        expect(isinstance(name, str), f"the kernel's name must be a string, not {name!r}")
        words = _IDENTIFIER.findall(name.partition("<")[0])
        expect(words, f"{name!r} is no kernel's name")
        self.name, self.short_name = name, words[-1]
        self.args, self.outputs, self.updates, self.constants = (
            _names(label, names[label]) for label in ("args", "outputs", "updates", "constants")
        )
        self.written = (*self.outputs, *self.updates)
        self.space = checked_space(space)
        self._require_distinct_names()

        known = dict.fromkeys([*self.space, *self.args, *self.constants, "device"])
        self.constraints = constraints_of(where, known)
        self.launch = {label: _function(label, given, known) for label, given in launch.items()}
        functions = [*self.constraints, *self.launch.values()]
        self.planned = frozenset(name for function in functions for name in function.names)
        """The names that some function asks for."""

    def require_macros(self, source: Source) -> None:
        """Fail on a value that could be more than a value once it is pasted into the source."""
        for name, values in self.space.items():
            for value in values:
                if isinstance(value, str | tuple):
                    source.kernel(self.name, **{name: value})

    def arguments(self, args: Sequence[object], constants: Mapping[str, Any]) -> dict[str, Any]:
        """A call's arguments and constants, by name."""
        if len(args) != len(self.args):
            wanted = f"{len(self.args)} arguments ({', '.join(self.args)})"
            raise TypeError(f"{self.short_name} takes {wanted}, not {len(args)}")
        if not (constants or self.constants):
            return dict(zip(self.args, args, strict=True))
        for name in constants.keys() - self.constants:
            raise TypeError(f"{self.short_name} has no keyword or constant {name!r}")
        for name in self.constants:
            if name not in constants:
                raise TypeError(f"{self.short_name} needs its constant {name}, by keyword")
        return dict(zip(self.args, args, strict=True)) | {n: constants[n] for n in self.constants}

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
        expect(self.written, "name the arguments that the kernel writes, in outputs= or updates=")
        for name in self.written:
            if name not in self.args:
                raise unknown_name("argument", name, self.args)
        for name in set(self.outputs).intersection(self.updates):
            expect(False, f"{name} is in outputs and in updates; if it is read, it is an update")
        for name in self.space:
            is_free = name not in (*_NO_TUNABLE, *self.args, *self.constants)
            expect(_IDENTIFIER.fullmatch(name), f"a tunable is a macro, and {name!r} cannot be one")
            expect(is_free, f"{name!r} cannot name a tunable, since it already means something")
        for name in self.constants:
            is_free = name not in (*_NO_CONSTANT, *self.args)
            expect(is_free, f"{name!r} cannot name a constant, since it already means something")


def _names(label: str, given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(given.replace(",", " ").split()) if isinstance(given, str) else given
    are_names = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
    expect(are_names, f"{label} must be a tuple of names, not {given!r}")
    expect(len(set(names)) == len(names), f"the names in {label} repeat")
    return tuple(names)


def _function(label: str, given: object, known: Collection[str]) -> ByName:
    function: Callable[..., object] = given if callable(given) else lambda: given
    return ByName(label, function, known)
