"""Reads and updates a folder of cache files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from autotune import paths
from autotune.contract import AutotuneError, Device
from autotune.store.files import write_atomically
from autotune.store.records import FORMAT, Results


class StoreError(AutotuneError):
    """A cache file cannot be read or written."""


class _Header(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, device: Device) -> Path:
        model = re.sub(r"[^a-z0-9]+", "-", device.name.lower()).strip("-")
        return self.folder / f"{model}-{device.architecture}-{device.multiprocessors}.json"

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def read(self, device: Device) -> Results:
        path = self.path(device)
        return read_results(path) if path.exists() else Results(device=device)

    @contextmanager
    def update(self, device: Device) -> Iterator[Results]:
        """Lock the device's file, yield what it holds now, and write that back as changed."""
        import filelock  # slow to import, and dispatch only reads

        path = self.path(device)
        try:
            with filelock.FileLock(self.folder / "locks" / path.stem):
                results = self.read(device)
                yield results
                write_atomically(path, encode_results(results))
        except OSError as error:
            raise StoreError(f"cannot write {path}: {error.strerror}") from error


def user_store() -> Store:
    return Store(paths.cache_dir())


def shipped_store() -> Store:
    return Store(paths.SHIPPED_RESULTS)


def read_results(path: Path) -> Results:
    try:
        text = path.read_text("utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version > FORMAT:
            raise StoreError(f"{path} has format {version}, so it needs a newer autotune")
        return msgspec.json.decode(text, type=Results)
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StoreError(f"{path} is damaged: {error}") from error


def encode_results(results: Results) -> bytes:
    return msgspec.json.format(msgspec.json.encode(results, order="deterministic")) + b"\n"
