"""Reads catalogues: named problems, one TOML table each. docs/catalogues.md has the rules."""

import dataclasses
import fnmatch
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any

import msgspec

from autotune.contract import Op, UsageError
from autotune.contract.blame import blame
from autotune.contract.declarations import require_storable
from autotune.contract.names import match_name, unknown_name

MOST_CHARACTERS = 8_000_000

_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{16}}", re.MULTILINE)

Row = Mapping[str, object]

_LABELS: dict[str, Any] = {
    "id": str,
    "op": str,
    "tags": tuple[str, ...],
    "layers": tuple[str, ...],
    "count": Annotated[int, msgspec.Meta(ge=1)],
}


@dataclass(frozen=True)
class Case:
    """A problem under the name that a catalogue gives it."""

    id: str
    op: Op[Any]
    problem: Any
    tags: tuple[str, ...] = ()
    count: int = 1
    """How many times a workload calls the problem."""
    layers: tuple[str, ...] = ()
    """The layers of a network that call it."""


def read_catalogue(catalogue: Path | Sequence[Row], ops: Mapping[str, Op[Any]]) -> list[Case]:
    origin = str(catalogue) if isinstance(catalogue, Path) else "the plugin's catalogue"
    try:
        rows = _read_rows(catalogue) if isinstance(catalogue, Path) else catalogue
    except UsageError as error:
        raise UsageError(f"{origin}: {error}") from None
    cases: list[Case] = []
    numbers: dict[str, int] = {}
    for number, row in enumerate(rows, start=1):
        try:
            cases.append(_case(row, ops))
            if (first := numbers.setdefault(_folded(cases[-1].id), number)) != number:
                raise UsageError(f"id: problems {first} and {number} have the same one")
        except UsageError as error:
            name = next((str(row[key]).strip() for key in row if _folded(key) == "id"), "")
            raise UsageError(f"{origin}: problem {name or number!r}: {error}") from None
    return cases


def decode_problem(op: Op[Any], fields: Row) -> Any:
    """The problem that `fields` describe, or a `UsageError` that names the field at fault."""
    return _problem(op, _converted(fields, _field_types(op)))


def pick(cases: Sequence[Case], patterns: Iterable[str]) -> list[Case]:
    """The cases whose id, tag or layer matches one of the glob patterns; all, if there are none."""
    picked: set[Case] = set()
    for pattern in patterns:
        matches = {case for case in cases if _matches(case, pattern)}
        if not matches:
            names = (name for case in cases for name in (case.id, *case.tags, *case.layers))
            raise unknown_name("problem", pattern, names)
        picked |= matches
    return [case for case in cases if case in picked or not picked]


def vary(case: Case, **changes: object) -> Case:
    """`case` with those of `changes` that are not None and that its problem has fields for."""
    fields = {field.name for field in dataclasses.fields(case.problem)}
    applied = {key: value for key, value in changes.items() if key in fields and value is not None}
    try:
        return dataclasses.replace(case, problem=dataclasses.replace(case.problem, **applied))
    except Exception as error:
        raise UsageError(f"{case.id}: {_objection(error)}") from None


def _matches(case: Case, pattern: str) -> bool:
    wanted = _folded(pattern)
    names = map(_folded, (case.id, *case.tags, *case.layers))
    return any(name == wanted or fnmatch.fnmatchcase(name, wanted) for name in names)


def _folded(name: str) -> str:
    """Equal for names that differ only in case, in outer spaces or in how accents are encoded."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def _read_rows(path: Path) -> list[Row]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(error.strerror) from None
    except UnicodeDecodeError:
        raise UsageError("this is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MOST_CHARACTERS:
        raise UsageError(f"a catalogue has at most {MOST_CHARACTERS:,} characters")
    if deep := _DEEP_KEY.search(text):  # The parser's time and memory grow with the depth squared.
        line = text.count("\n", 0, deep.end()) + 1
        raise UsageError(f"line {line} has a key with many dots, and no field's name has one")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"this is not valid TOML: {error}{_quoted_line(text, error)}") from None
    rows: list[Row] = []
    for key, tables in document.items():
        if _folded(key) != "problem" or not _is_tables(tables):
            raise UsageError(f"{key!r} is out of place: start each problem with [[problem]]")
        rows += tables
    return rows


def _quoted_line(text: str, error: Exception) -> str:
    """The line that a TOML error points at, with its invisible characters spelled out."""
    place = re.search(r"\(at line (\d+),", str(error))
    return ": " + repr(text.split("\n")[int(place[1]) - 1][:100]) if place else ""


def _is_tables(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _case(row: Row, ops: Mapping[str, Op[Any]]) -> Case:
    names = {key: row[key] for key in row if _folded(key) in ("id", "op")}
    labels = _converted(names, _LABELS)
    for key in ("id", "op"):
        if not labels.get(key):
            raise UsageError(f"{key} is missing")
    op = ops[match_name("op", labels["op"], ops)]
    types = _field_types(op)
    values = _converted({key: row[key] for key in row if key not in names}, _LABELS | types)
    fields = {name: value for name, value in values.items() if name in types}
    notes = {name: value for name, value in values.items() if name not in types}
    return Case(labels["id"], op, _problem(op, fields), **notes)


@cache
def _field_types(op: Op[Any]) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(op.problem, include_extras=True)
        types = {f.name: hints[f.name] for f in dataclasses.fields(op.problem) if f.init}
        msgspec.inspect.multi_type_info(types.values())  # This raises for an unsupported type.
    except (NameError, TypeError) as error:
        raise UsageError(
            f"the field types of {op.problem.__name__} are unusable: {error}"
        ) from None
    return types


def _converted(row: Row, types: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in row.items():
        name = key if key in types else match_name("field", key, types)
        if name in values:
            raise UsageError(f"{name} is given twice")
        if isinstance(value, str) and name in ("id", "op", "dtype"):
            value = value.strip().lower() if name == "dtype" else value.strip()
        try:
            values[name] = _convert(value, types[name])
        except msgspec.ValidationError as error:
            complaint = re.sub(r"`| - at .*", "", str(error))
            raise UsageError(f"{name}: {complaint[0].lower()}{complaint[1:]}") from None
    return values


def _convert(value: object, wanted: Any) -> Any:
    """`value` as the type `wanted`. Where a list is needed, one item stands for a list of one."""
    try:
        return msgspec.convert(value, wanted)
    except msgspec.ValidationError:
        union = typing.get_origin(wanted) in (typing.Union, UnionType)
        choices = typing.get_args(wanted) if union else (wanted,)
        takes_list = any(typing.get_origin(choice) is tuple for choice in choices)
        if isinstance(value, list | tuple) or not takes_list:
            raise
        return msgspec.convert([value], wanted)


def _problem(op: Op[Any], values: Mapping[str, Any]) -> Any:
    for field in dataclasses.fields(op.problem):
        optional = (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
        if field.init and not optional and field.name not in values:
            raise UsageError(f"{field.name} is missing")
    try:
        problem = op.problem(**values)
    except Exception as error:
        raise UsageError(_objection(error)) from None
    require_storable(problem)
    return problem


def _objection(error: Exception) -> str:
    """A problem refuses a value with one of these two errors. Any other is the plugin's bug."""
    return str(error) if isinstance(error, ValueError | TypeError) else blame(error)
