"""Reads what earlier releases kept in places where nothing is written any more."""

import contextlib
import hashlib
from collections.abc import Container
from pathlib import Path

import msgspec

from autotune.store.files import writing
from autotune.store.records import Race
from autotune.store.results import Results


def adopt_races(folder: Path, results: Results) -> None:
    """Give the entries without a race those of version 0.2, which kept a file for each."""
    if not (files := {file.stem: file for file in folder.glob("*.json")}):
        return
    for entry in results.entries:
        digest = hashlib.sha256(msgspec.json.encode(entry.problem, order="sorted")).hexdigest()
        if not entry.race and (file := files.get(f"{entry.op}-{digest[:16]}")):
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):  # It is run again.
                race = msgspec.json.decode(file.read_bytes(), type=Race)
                results.put(msgspec.structs.replace(entry, race=race))


def drop_races(folder: Path, ops: Container[str] | None) -> None:
    """Delete version 0.2's races of some ops, or with None those of all."""
    for file in folder.glob("*.json"):
        if ops is None or file.stem.rpartition("-")[0] in ops:
            with writing(file):
                file.unlink(missing_ok=True)
