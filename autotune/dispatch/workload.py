"""Adds calls to a catalogue file that other processes, and its user, may also edit."""

import itertools
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock
import tomlkit

from autotune.catalogue import Row, read_catalogue
from autotune.contract import Op, UsageError
from autotune.store import problem_fields
from autotune.store.files import write_atomically

Called = tuple[Op[Any], object]
Layers = Mapping[Called, Iterable[str]]


def add_calls(path: Path, counts: Mapping[Called, int], layers: Layers) -> None:
    try:
        with filelock.FileLock(path.with_name(f".{path.name}.lock")):
            text = path.read_text("utf-8-sig") if path.exists() else ""
            # A new table would otherwise start on the last line.
            document = tomlkit.parse(text and text.removesuffix("\n") + "\n")
            name = _spelling("problem", document)
            rows = document.get(name, tomlkit.aot())
            if document.keys() - {name} or not isinstance(rows, tomlkit.items.AoT):
                raise ValueError(f"it must hold nothing but [[{name}]] tables")
            _add(rows, counts, layers)
            if rows:
                document.setdefault(name, rows)
            write_atomically(path, document.as_string().encode())
    except OSError as error:
        raise UsageError(f"cannot record to {path}: {error.strerror or error}") from None
    except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
        raise UsageError(f"cannot record to {path}: {error}") from None


def _add(rows: Any, counts: Mapping[Called, int], layers: Layers) -> None:
    ops = {op.name: op for op, _ in counts}
    known = {_called(row.unwrap(), ops): row for row in rows}
    ids = {str(row.get(_spelling("id", row))).strip().casefold() for row in rows}
    for (op, problem), count in counts.items():
        fields = {k: v for k, v in problem_fields(problem).items() if v is not None}
        names = [] if "layers" in fields else list(layers.get((op, problem), ()))
        if row := known.get((op, problem)):
            if "count" not in fields:
                key = _spelling("count", row)
                row[key] = row.get(key, 1) + count
            _add_layers(row, names)
            continue
        row = {"id": _unused_id(op, problem, ids), "op": op.name, "count": count, **fields}
        _add_layers(row, names)
        if _called(row, ops) == (op, problem):
            rows.append(row)
            rows[-1].add(tomlkit.nl())
        else:
            warnings.warn(f"{problem} is not recorded: TOML cannot hold it", stacklevel=1)


def _add_layers(row: Any, names: list[str]) -> None:
    written = row.get(key := _spelling("layers", row), [])
    known = [written] if isinstance(written, str) else list(written)
    if new := [name for name in names if name not in known]:
        row[key] = known + new


def _spelling(key: str, table: Mapping[str, object]) -> str:
    """`key` as the table has it: a catalogue ignores letter case and outer spaces."""
    return next((written for written in table if written.strip().casefold() == key), key)


def _called(row: Row, ops: Mapping[str, Op[Any]]) -> Called | None:
    """What a row stands for, if it is a valid problem of one of `ops`."""
    try:
        (case,) = read_catalogue([row], ops)
    except UsageError:
        return None
    return case.op, case.problem


def _unused_id(op: Op[Any], problem: object, taken: set[str]) -> str:
    output, *_ = op.tensors(problem).outputs.values()
    stem = f"{op.name}_{'x'.join(map(str, output.shape)) or 1}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
