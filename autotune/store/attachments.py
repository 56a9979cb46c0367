"""The studies and the compiled kernels that an export may carry."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from autotune.contract import Device
from autotune.store.files import MOST_BYTES, read_limited, write_file
from autotune.store.store import Store

MOST_UNPACKED_BYTES = 256 << 20
MOST_GROWTH = 100  # Real journals stay below this, so a large export of them still opens.
MOST_FILES = 100_000

# These names become paths on import, so neither may lead out of its folder.
_JOURNAL = re.compile(r"^\w[\w.+-]*/[\w-]+\.[0-9a-f]{12}\.log\Z")
_JournalName = Annotated[str, msgspec.Meta(pattern=_JOURNAL.pattern)]
_BinaryKey = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}\Z")]
_REASON = re.compile(rb'("reason"\s*:\s*)"(?:[^"\\\n]|\\.)*+\\?"?')


class Attachments(msgspec.Struct, omit_defaults=True):
    """Gzipped files, by name. They never go into a cache file."""

    studies: dict[_JournalName, bytes] = {}
    binaries: dict[_BinaryKey, bytes] = {}
    binaries_by_source: dict[str, list[_BinaryKey]] = {}
    """Which binaries the entries of each fingerprint need."""

    def require_unpackable(self) -> None:
        """Raise `ValueError` unless every file is whole, and all are within the limits."""
        files = self.studies | self.binaries
        if len(files) > MOST_FILES:
            raise ValueError(f"it has more than the limit of {MOST_FILES:,} studies and binaries")
        left = limit = max(MOST_UNPACKED_BYTES, MOST_GROWTH * sum(map(len, files.values())))
        for name, content in files.items():
            try:
                left -= len(unpack(content))
            except (OSError, EOFError, ValueError, zlib.error) as error:
                raise ValueError(f"{name}: {error}") from error
            if left < 0:
                raise ValueError(f"it unpacks to more than its limit of {limit >> 20} MiB")


def journals(store: Store, device: Device, ops: Iterable[str]) -> dict[str, bytes]:
    """The studies of these ops, packed, under the names that an export gives them."""
    paths = (path for op in ops for path in store.studies(device, op).glob("*.log"))
    named = {f"{path.parent.name}/{path.name}": path for path in paths}
    return {name: pack(read_limited(path)) for name, path in named.items() if _JOURNAL.match(name)}


def without_reasons(packed_journal: bytes) -> bytes:
    """The reason that a trial failed can quote the user's arrays."""
    journal = unpack(packed_journal)
    blanked = _REASON.sub(rb'\1""', journal)
    return packed_journal if blanked == journal else pack(blanked)


def import_studies(store: Store, device: Device, studies: dict[str, bytes]) -> int:
    """Take the journals of the problems that have none here, and say how many those are."""

    def problem(path: Path) -> tuple[str, ...]:
        return path.parent.name, *path.suffixes[-2:]  # The id is only a label.

    folder = store.studies(device)
    held = set(map(problem, folder.glob("*/*.log")))
    new = {key: name for name in studies if (key := problem(folder / name)) not in held}
    for name in new.values():
        write_file(folder / name, unpack(studies[name]))
    return len(new)


def pack(content: bytes) -> bytes:
    return gzip.compress(content, compresslevel=6, mtime=0)


def unpack(packed: bytes) -> bytes:
    content = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it holds more than the limit of {MOST_BYTES >> 20} MiB")
    return content
