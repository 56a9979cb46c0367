"""Reads and writes stored files so that no reader, and no crash, sees half of one."""

import contextlib
import glob
import itertools
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path

from autotune.contract import AutotuneError

MOST_BYTES = 64 << 20
_POLL_SECONDS = 0.01


class StoreError(AutotuneError):
    """A stored file cannot be read or written."""


class DamagedFile(StoreError):
    """A file that no version of autotune could read."""


def read_limited(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error
    _require_size(content, f"cannot read {path}")
    return content


def write_file(path: Path, content: bytes) -> None:
    """Write what `read_limited` can read, or raise `StoreError` and leave the file as it was."""
    _require_size(content, f"cannot write {path}")
    with writing(path):
        write_atomically(path, content)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    path = path.resolve()  # A symbolic link stays a link.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a read-only or full disk as a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror or error}") from error


@contextlib.contextmanager
def locked(path: Path, lock: Path) -> Iterator[None]:
    """Become the only writer of `path`, and delete the drafts that killed writers left."""
    import filelock  # It is slow to import, and dispatch only reads.

    with contextlib.ExitStack() as held:
        with writing(path):
            held.enter_context(filelock.FileLock(lock).acquire(poll_interval=_POLL_SECONDS))
            target = path.resolve()
            for draft in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
                draft.unlink(missing_ok=True)
        yield


def warn_unreadable(error: StoreError) -> None:
    warnings.warn(f"{error}; carrying on without it", stacklevel=1)


def set_aside(path: Path, damage: DamagedFile) -> None:
    """Rename a damaged file, never over an earlier one, and say so."""
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    with writing(path):
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    warnings.warn(f"{damage}; it is kept as {kept.name}", stacklevel=1)


def _require_size(content: bytes, failure: str) -> None:
    if len(content) > MOST_BYTES:
        raise StoreError(f"{failure}: such a file holds at most {MOST_BYTES >> 20} MiB")
