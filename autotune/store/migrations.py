"""Reads what earlier releases kept in other places, or under other names."""

import contextlib
import hashlib
from collections.abc import Container, Mapping
from pathlib import Path

import msgspec

from autotune.contract import Config, Value
from autotune.store.files import writing
from autotune.store.records import Entry, Race
from autotune.store.results import Results

_CONVOLUTIONS = ("conv", "conv_backward_data", "conv_backward_weight", "conv_transpose")
# Version 0.2's name for a parameter of those ops and today's, by algorithm.
_RENAMED: dict[str, dict[str, str]] = {
    "gemm": {"teams": "warps_k", "steps": "k_steps"},
    "hopper": {
        "teams": "consumer_warpgroups",
        "bands": "m64_tiles",
        "down": "consumers_m",
        "across": "consumers_n",
        "pieces": "n_blocks",
        "pixels": "tile_k",
    },
}


def renamed_config(op: str, config: Mapping[str, Value]) -> dict[str, Value]:
    """The flat form of one of the op's configs, with today's names for its parameters."""
    names = _RENAMED.get(str(config.get("algorithm")), {}) if op in _CONVOLUTIONS else {}
    return {names.get(name, name): value for name, value in config.items()}


def renamed_entry(entry: Entry) -> Entry:
    """The entry with today's names in all of its configs."""
    if entry.op not in _CONVOLUTIONS:
        return entry

    def renamed(printed: str) -> str:
        algorithm, *settings = printed.split(" ")
        params = dict(setting.partition("=")[::2] for setting in settings)
        return str(Config.from_dict(renamed_config(entry.op, params | {"algorithm": algorithm})))

    race = entry.race
    return msgspec.structs.replace(
        entry,
        config=renamed_config(entry.op, entry.config),
        wrong={source: renamed(config) for source, config in entry.wrong.items()},
        race=race and msgspec.structs.replace(race, config=renamed(race.config)),
    )


def adopt_races(folder: Path, results: Results) -> None:
    """Give the entries without a race those of version 0.2, which kept a file for each."""
    if not (files := {file.stem: file for file in folder.glob("*.json")}):
        return
    for entry in results.entries:
        digest = hashlib.sha256(msgspec.json.encode(entry.problem, order="sorted")).hexdigest()
        if not entry.race and (file := files.get(f"{entry.op}-{digest[:16]}")):
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):  # It is run again.
                race = msgspec.json.decode(file.read_bytes(), type=Race)
                results.put(renamed_entry(msgspec.structs.replace(entry, race=race)))


def drop_races(folder: Path, ops: Container[str] | None) -> None:
    """Delete version 0.2's races of some ops, or with None those of all."""
    for file in folder.glob("*.json"):
        if ops is None or file.stem.rpartition("-")[0] in ops:
            with writing(file):
                file.unlink(missing_ok=True)
