"""What `bench --peers` last measured: a file for each device model. See docs/reports.md."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from autotune.contract import Device, Value
from autotune.store import files
from autotune.store.codec import Document, decoding, formatted, require_format
from autotune.store.migrations import renamed_config
from autotune.store.records import Fields, Microseconds, Peaks, builtin
from autotune.store.results import describes
from autotune.store.store import Store

FORMAT = 1


class PeerComparison(msgspec.Struct, frozen=True, kw_only=True):
    """One config and its peers, timed side by side."""

    id: str
    op: str
    problem: Fields
    config: dict[str, Value]
    time_us: Microseconds
    spread_us: Microseconds
    peers_us: dict[str, Microseconds]
    source: str
    versions: dict[str, str]


class PeersFile(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    device: Device
    peaks: Peaks | None = None
    comparisons: list[PeerComparison] = msgspec.field(default=[], name="races")


def load_comparisons(store: Store) -> list[PeersFile]:
    """The file of every device. One that cannot be read is left out, with a warning."""
    found = []
    for path in sorted((store.folder / "peers").glob("*.json")):
        try:
            found.append(msgspec.convert(_read(path), PeersFile))
        except files.StoreError as error:
            files.warn_unreadable(error)
    return found


def save_comparison(
    store: Store, device: Device, peaks: Peaks, problem: object, comparison: PeerComparison
) -> None:
    """Store `comparison` in place of any for the same problem."""
    with _update(store, device) as document:
        rows = [
            row
            for row in document.get("races", [])
            if not (row["op"] == comparison.op and describes(row["problem"], problem))
        ]
        rows.append(msgspec.to_builtins(comparison, enc_hook=builtin))
        document["races"] = sorted(rows, key=lambda row: row["id"])
        document["peaks"] = (document.get("peaks") or {}) | msgspec.to_builtins(peaks)


def drop_comparisons(store: Store, device: Device, ops: Container[str] | None) -> None:
    """Forget the comparisons of some ops, or with None those of all."""
    if peers_path(store, device).exists():
        with _update(store, device) as document:
            rows = document.get("races", [])
            document["races"] = [row for row in rows if ops is not None and row["op"] not in ops]


def peers_path(store: Store, device: Device) -> Path:
    return store.folder / "peers" / store.path(device).name


@contextmanager
def _update(store: Store, device: Device) -> Iterator[Document]:
    """The file is edited as plain JSON, which keeps the keys that this version does not know."""
    path = peers_path(store, device)
    with files.locked(path, store.folder / "locks" / f"peers-{path.stem}"):
        document = msgspec.to_builtins(PeersFile(device=device))
        try:
            document = _read(path) if path.exists() else document
        except files.DamagedFile as damage:
            files.set_aside(path, damage)
        yield document
        files.write_file(path, formatted(document))


def _read(path: Path) -> Document:
    with decoding(path):
        document = msgspec.json.decode(files.read_limited(path).decode("utf-8-sig"), type=Document)
        require_format(document, FORMAT, path)
        msgspec.convert(document, PeersFile)
    for row in document.get("races", []):
        row["config"] = renamed_config(row["op"], row["config"])
    return document
