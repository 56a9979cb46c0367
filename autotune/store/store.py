"""Reads and updates a folder of cache files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from autotune import paths
from autotune.contract import Device
from autotune.store.codec import decode_results, encode_results
from autotune.store.files import (
    DamagedFile,
    StoreError,
    locked,
    read_limited,
    set_aside,
    warn_unreadable,
    write_file,
)
from autotune.store.migrations import adopt_races
from autotune.store.results import Results


@dataclass(frozen=True)
class Store:
    folder: Path
    _decoded: dict[Path, tuple[bytes, Results]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """Each file as this object last saw it, so that only another writer costs a new decoding."""

    def path(self, device: Device) -> Path:
        return self.folder / f"{model_name(device)}.json"

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def studies(self, device: Device, op: str | None = None) -> Path:
        """The folder of the searches made on a device, or of those for one op."""
        return self.folder / "studies" / model_name(device) / (op or "")

    def read(self, device: Device, *, strict: bool = False) -> Results:
        """The device's results. Unless `strict`, a damaged file costs only a warning."""
        try:
            return self._read(device)
        except DamagedFile as damage:
            if strict:
                raise
            warn_unreadable(damage)
            return Results(device=device)

    def read_all(self) -> Iterator[Results]:
        """The results of every device. A file that cannot be read costs only a warning."""
        return self._read_each(self.files())

    def read_siblings(self, device: Device) -> Iterator[Results]:
        """As `read_all`, for the other models of the device's architecture."""
        named_alike = self.folder.glob(f"*-{_slug(device.architecture)}-*.json")
        return self._read_each(sorted(set(named_alike) - {self.path(device)}))

    @contextmanager
    def update(self, device: Device) -> Iterator[Results]:
        """Lock the device's file, yield what it holds now, and write that back as changed."""
        path = self.path(device)
        with locked(path, self.folder / "locks" / path.stem):
            try:
                results = self._read(device)
            except DamagedFile as damage:
                set_aside(path, damage)
                results = Results(device=device)
            self._decoded.pop(path, None)  # The caller may change the results, and then fail.
            yield results
            write_file(path, content := encode_results(results, path))
            self._decoded[path] = content, results

    def _read_each(self, files: Iterable[Path]) -> Iterator[Results]:
        for path in files:
            try:
                yield self._load(path)
            except StoreError as error:
                warn_unreadable(error)

    def _read(self, device: Device) -> Results:
        try:
            return self._load(self.path(device))
        except StoreError as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                return Results(device=device)
            raise

    def _load(self, path: Path) -> Results:
        content = read_limited(path)
        if path not in self._decoded or self._decoded[path][0] != content:
            results = decode_results(content, path)
            adopt_races(self.folder / "races" / path.stem, results)
            self._decoded[path] = content, results
        return self._decoded[path][1]


def model_name(device: Device) -> str:
    """The name that a device's results are filed under. Cards that share it are one model."""
    return _slug(f"{device.name}-{device.architecture}-{device.multiprocessors}")


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")


def user_store() -> Store:
    return Store(paths.cache_dir())


def shipped_store() -> Store:
    return Store(paths.SHIPPED_RESULTS)
