"""Where each problem's journal lies. Finding it does not need Optuna, which is slow to import."""

import hashlib
import re
from pathlib import Path

import msgspec

from autotune.catalogue import Case
from autotune.contract import Device
from autotune.store import Fields, Store, problem_fields, writing


class JournalPaths:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._listings: dict[Path, dict[str, Path]] = {}

    def path(self, device: Device, case: Case, former_fields: Fields | None = None) -> Path:
        """A journal filed under `former_fields`, from before the op gained some, is renamed."""
        folder, key = self._store.studies(device, case.op.name), _key(problem_fields(case.problem))
        listing = self._listing(folder)
        # The id only helps a reader: a problem that is renamed keeps its file.
        if key not in listing:
            label = re.sub(r"[^\w-]+", "_", case.id, flags=re.ASCII)[:64]
            former = listing.pop(_key(former_fields), None) if former_fields else None
            listing[key] = folder / f"{label}.{key}.log"
            if former:
                with writing(former):
                    former.rename(listing[key])
        return listing[key]

    def existing(self, device: Device, op: str, fields: Fields) -> Path | None:
        return self._listing(self._store.studies(device, op)).get(_key(fields))

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:  # A large folder is listed once, and not for each problem.
            paths = sorted(folder.glob("*.*.log"), reverse=True)
            self._listings[folder] = {path.suffixes[-2][1:]: path for path in paths}
        return self._listings[folder]


def _key(fields: Fields) -> str:
    return hashlib.sha256(msgspec.json.encode(fields, order="sorted")).hexdigest()[:12]
