"""Reads and updates a folder of cache files."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from autotune import paths
from autotune.contract import Device
from autotune.store.codec import DamagedFile, StoreError, encode_results, read_results
from autotune.store.files import remove_drafts, set_aside, write_atomically
from autotune.store.records import Results

_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, device: Device) -> Path:
        name = f"{device.name}-{device.architecture}-{device.multiprocessors}"
        return self.folder / f"{re.sub(r'[^a-z0-9_]+', '-', name.lower()).strip('-')}.json"

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"))

    def studies(self, device: Device, op: str | None = None) -> Path:
        """The folder of the searches made on a device, or of those for one op."""
        return self.folder / "studies" / self.path(device).stem / (op or "")

    def read(self, device: Device, *, strict: bool = False) -> Results:
        """The device's results. Unless `strict`, they are skimmed, and damage is only a warning."""
        try:
            return self._read(device, skim=not strict)
        except DamagedFile as damage:
            if strict:
                raise
            warnings.warn(f"{damage}; carrying on without it", stacklevel=1)
            return Results(device=device)

    @contextmanager
    def update(self, device: Device) -> Iterator[Results]:
        """Lock the device's file, yield what it holds now, and write that back as changed."""
        import filelock  # slow to import, and dispatch only reads

        path = self.path(device)
        with ExitStack() as held:
            with writing(path):
                lock = filelock.FileLock(self.folder / "locks" / path.stem)
                held.enter_context(lock.acquire(poll_interval=_POLL_SECONDS))
                remove_drafts(path)
                try:
                    results = self._read(device)
                except DamagedFile as damage:
                    warnings.warn(f"{damage}; it is kept as {set_aside(path).name}", stacklevel=1)
                    results = Results(device=device)
            yield results
            write_results(path, results)

    def _read(self, device: Device, skim: bool = False) -> Results:
        path = self.path(device)
        try:
            return read_results(path, skim=skim)
        except StoreError as error:
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                return Results(device=device)
            raise


def user_store() -> Store:
    return Store(paths.cache_dir())


def shipped_store() -> Store:
    return Store(paths.SHIPPED_RESULTS)


def write_results(path: Path, results: Results) -> None:
    with writing(path):
        write_atomically(path, encode_results(results, path))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a read-only or full disk as a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error
