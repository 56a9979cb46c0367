"""An export: a cache file, with the studies and the compiled kernels that it may also carry."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from autotune.contract import Device, UsageError
from autotune.store.codec import decoding, read_results, write_results
from autotune.store.files import (
    MOST_BYTES,
    DamagedFile,
    StoreError,
    read_limited,
    write_file,
    writing,
)
from autotune.store.maintenance import IsCurrent, merge
from autotune.store.results import Results
from autotune.store.store import Store, model_name

# These names become paths on import, so neither may lead out of its folder.
_JOURNAL = re.compile(r"^\w[\w.+-]*/[\w-]+\.[0-9a-f]{12}\.log\Z")
_JournalName = Annotated[str, msgspec.Meta(pattern=_JOURNAL.pattern)]
_BinaryKey = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}\Z")]


class Attachments(msgspec.Struct, omit_defaults=True):
    """Gzipped files, by name. They never go into a cache file."""

    studies: dict[_JournalName, bytes] = {}
    binaries: dict[_BinaryKey, bytes] = {}


def read_export(file: Path) -> tuple[Results, Attachments]:
    results = read_results(file)
    with decoding(file):
        attachments = msgspec.convert(_detach(results), Attachments)
    for name, content in (attachments.studies | attachments.binaries).items():
        try:
            unpack(content)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise DamagedFile(f"{file} is damaged: {name}: {error}") from error
    return results, attachments


def write_export(
    file: Path, results: Results, attachments: Attachments, is_current: IsCurrent
) -> None:
    """Write a new file, or merge into an earlier export for the same device."""
    with writing(file):
        if file.exists() and not file.is_file():
            raise UsageError(f"{file} is not a regular file")
        is_new = not file.exists() or not file.stat().st_size
    target, earlier = Results(device=results.device), Attachments()
    if not is_new:
        try:
            target, earlier = read_export(file)
        except StoreError as error:
            raise UsageError(f"{file} exists, and is not an export to merge into") from error
    if model_name(target.device) != model_name(results.device):
        raise UsageError(f"{file} holds results for another device, {target.device.name}")
    _detach(results)  # A cache that version 0.1 imported into has kept them as unknown keys.
    merge(target, results, is_current)
    earlier.studies |= attachments.studies
    earlier.binaries |= attachments.binaries
    target.unknown |= msgspec.to_builtins(earlier, order="deterministic")
    write_results(file, target)


def packed_studies(store: Store, device: Device, ops: Iterable[str]) -> dict[str, bytes]:
    paths = (path for op in ops for path in store.studies(device, op).glob("*.log"))
    named = {f"{path.parent.name}/{path.name}": path for path in paths}
    return {name: pack(read_limited(path)) for name, path in named.items() if _JOURNAL.match(name)}


def import_studies(store: Store, device: Device, studies: dict[str, bytes]) -> int:
    """Take the journals of the problems that have none here, and say how many those are."""
    taken = 0
    for name, content in studies.items():
        path = store.studies(device) / name
        if not any(path.parent.glob(f"*{''.join(path.suffixes[-2:])}")):  # The id is only a label.
            write_file(path, unpack(content))
            taken += 1
    return taken


def pack(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def unpack(packed: bytes) -> bytes:
    content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it holds more than the limit of {MOST_BYTES >> 20} MiB")
    return content


def _detach(results: Results) -> dict[str, object]:
    keys = results.unknown.keys() & Attachments.__struct_fields__
    return {key: results.unknown.pop(key) for key in keys}
