"""Reads catalogues: named problems, one TOML table each."""

import dataclasses
import fnmatch
import tomllib
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from autotune.contract import Op, UsageError
from autotune.contract.names import match_name, unknown_name

Row = Mapping[str, object]


@dataclass(frozen=True)
class Case:
    """A problem under the name that a catalogue gives it."""

    id: str
    op: Op[Any]
    problem: Any
    tags: tuple[str, ...] = ()


class _Labels(msgspec.Struct):
    """The keys of a row that are not fields of its problem."""

    id: str
    op: str
    tags: tuple[str, ...] = ()


def read_catalogue(catalogue: Path | Sequence[Row], ops: Mapping[str, Op[Any]]) -> list[Case]:
    origin = str(catalogue) if isinstance(catalogue, Path) else "the plugin's catalogue"
    rows = _read_rows(catalogue) if isinstance(catalogue, Path) else catalogue
    cases: dict[str, Case] = {}
    for number, row in enumerate(rows, start=1):
        try:
            case = _case(row, ops)
            if cases.setdefault(case.id.casefold(), case) is not case:
                raise ValueError("an earlier problem has the same id")
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise UsageError(f"{origin}: problem {row.get('id', number)!r}: {error}") from None
    return list(cases.values())


def decode_problem(op: Op[Any], fields: Row) -> Any:
    """The problem that `fields` describe. One number stands for a list of one."""
    types = typing.get_type_hints(op.problem)
    values: dict[str, object] = {}
    for name, value in fields.items():
        if name not in types:
            raise unknown_name("field", name, types)
        if typing.get_origin(types[name]) is tuple and isinstance(value, int):
            value = [value]
        values[name] = value.lower() if name == "dtype" and isinstance(value, str) else value
    return msgspec.convert(values, op.problem)


def pick(cases: Sequence[Case], patterns: Iterable[str]) -> list[Case]:
    """The cases whose id or tag matches one of the glob patterns; all, if there are none."""
    picked: set[Case] = set()
    for pattern in patterns:
        matches = {case for case in cases if _matches(case, pattern)}
        if not matches:
            names = (name for case in cases for name in (case.id, *case.tags))
            raise unknown_name("problem", pattern, names)
        picked |= matches
    return [case for case in cases if case in picked or not picked]


def vary(case: Case, **changes: object) -> Case:
    """`case` with those of `changes` that are not None and that its problem has fields for."""
    fields = {field.name for field in dataclasses.fields(case.problem)}
    applied = {key: value for key, value in changes.items() if key in fields and value is not None}
    try:
        return dataclasses.replace(case, problem=dataclasses.replace(case.problem, **applied))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{case.id}: {error}") from None


def _matches(case: Case, pattern: str) -> bool:
    wanted = pattern.casefold()
    names = (name.casefold() for name in (case.id, *case.tags))
    return any(name == wanted or fnmatch.fnmatchcase(name, wanted) for name in names)


def _read_rows(path: Path) -> list[dict[str, object]]:
    class Document(msgspec.Struct, forbid_unknown_fields=True):
        problem: list[dict[str, object]] = []

    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Document).problem
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}") from None


def _case(row: Row, ops: Mapping[str, Op[Any]]) -> Case:
    labels = msgspec.convert(row, _Labels)
    op = ops[match_name("op", labels.op, ops)]
    fields = {key: value for key, value in row.items() if key not in _Labels.__struct_fields__}
    return Case(labels.id, op, decode_problem(op, fields), labels.tags)
