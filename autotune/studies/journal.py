"""Studies on disk: an Optuna journal for each problem, which gains a line as each trial ends."""

import hashlib
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import msgspec
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from autotune.catalogue import Case
from autotune.contract import Config, Device
from autotune.search.loop import frozen_trial, quiet_optuna
from autotune.search.space import Space, from_params
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Store, problem_fields, writing
from autotune.store.files import DamagedFile, set_aside

_DAMAGE = (ValueError, LookupError, TypeError, AssertionError)


@dataclass(frozen=True)
class StoredStudy:
    """What a journal holds of one search."""

    path: Path
    name: str
    id: str
    op: str
    problem: dict[str, Any]
    device: Device
    source: str
    """A hash of the space, the tolerance, and every candidate's source and launches."""
    candidates: int
    rejections: dict[str, int]
    """The reasons that plans gave for refusing configs, and how many each refused."""
    trials: list[Trial]
    """In the order tried, each config once, with what last became of it."""
    concluded: int = 0
    """How many candidates had been tried when a winner was last chosen."""
    cut_short: bool = False
    """Whether the clock stopped that search."""
    versions: dict[str, str] | None = None


def load_studies(store: Store) -> list[StoredStudy]:
    """The latest study of each problem on each device."""
    paths = sorted((store.folder / "studies").glob("*/*/*.log"))
    return [study for path in paths for study in _read(path)[-1:]]


class Journal:
    """One problem's studies on one device. Several processes may add to it at once."""

    def __init__(self, store: Store, device: Device, case: Case) -> None:
        self._device, self._case, self._deleted = device, case, False
        fields = msgspec.json.encode(problem_fields(case.problem), order="sorted")
        key = hashlib.sha256(fields).hexdigest()[:12]
        label = re.sub(r"[^\w-]+", "_", case.id, flags=re.ASCII)[:64]
        folder = store.studies(device, case.op.name)
        # The id only helps a reader: a problem that is renamed keeps its file.
        self.path = min(folder.glob(f"*.{key}.log"), default=folder / f"{label}.{key}.log")

    def latest(self) -> StoredStudy | None:
        return next(reversed(_read(self.path)), None)

    def open(
        self,
        source: str,
        candidates: int,
        rejections: Mapping[str, int],
        *,
        resume: bool,
        versions: dict[str, str] | None = None,
    ) -> list[Trial]:
        """Continue the latest study, and return its trials, if they still hold; or begin one."""
        with writing(self.path), quiet_optuna(), _lock(self.path) as lock:
            if latest := self.latest():
                _drop_torn_line(self.path)
            elif self.path.exists():
                set_aside(self.path, DamagedFile(f"{self.path} is damaged"))
            storage = JournalStorage(JournalFileBackend(str(self.path), lock))  # type: ignore[arg-type]
            same = latest and (latest.source, latest.versions) == (source, versions)
            # Where nothing passed, the fault may have lain in the reference, or in the machine.
            if resume and latest and same and any(trial.timing for trial in latest.trials):
                self._study = optuna.load_study(study_name=latest.name, storage=storage)
                return latest.trials
            name = f"{self._case.id} #{len(storage.get_all_studies()) + 1}"
            self._study = optuna.create_study(study_name=name, storage=storage)
            attributes = {
                "id": self._case.id,
                "op": self._case.op.name,
                "problem": problem_fields(self._case.problem),
                "device": msgspec.to_builtins(self._device),
                "candidates": candidates,
                "rejections": dict(rejections),
                "versions": versions,
                "source": source,  # the last, so a study that has it is whole
            }
            for key, value in attributes.items():
                self._study.set_user_attr(key, value)
        return []

    def add(self, space: Space, trial: Trial) -> None:
        with writing(self.path):
            if self._is_kept():
                self._study.add_trial(frozen_trial(space, trial))

    def conclude(self, tried: int, *, cut_short: bool) -> None:
        with writing(self.path):
            if self._is_kept():
                self._study.set_user_attr("cut_short", cut_short)
                self._study.set_user_attr("concluded", tried)

    def _is_kept(self) -> bool:
        """Once `cache clear` has deleted the file, the search goes on without it."""
        self._deleted = self._deleted or not self.path.exists()
        return not self._deleted


def _lock(path: Path) -> filelock.BaseFileLock:
    """Optuna's own lock outlives a killed process by half a minute. This one does not."""
    return filelock.FileLock(path.with_suffix(".lock"))


def _drop_torn_line(path: Path) -> None:
    """A full disk or a crash may have cut the last line short, which would spoil the next."""
    with path.open("r+b") as file:
        file.truncate(file.read().rfind(b"\n") + 1)


def _read(path: Path) -> list[StoredStudy]:
    if not path.exists():
        return []
    try:
        storage = JournalStorage(JournalFileBackend(str(path)))
        whole = [study for study in storage.get_all_studies() if "source" in study.user_attrs]
        return [
            _stored(path, optuna.load_study(study_name=s.study_name, storage=storage))
            for s in whole
        ]
    except (OSError, *_DAMAGE) as error:
        warnings.warn(
            f"cannot read the study {path}: {error}; carrying on without it", stacklevel=1
        )
        return []


def _stored(path: Path, study: optuna.Study) -> StoredStudy:
    trials: dict[Config, Trial] = {}
    for frozen in study.get_trials(deepcopy=False):
        if "outcome" in (attributes := frozen.user_attrs):
            config = from_params(frozen.params)
            timing = None if frozen.value is None else Timing(frozen.value, attributes["spread_us"])
            outcome = Outcome(attributes["outcome"])
            trials[config] = Trial(
                config, outcome, timing, attributes["error"], attributes["reason"]
            )
    attributes = study.user_attrs
    return StoredStudy(
        path=path,
        name=study.study_name,
        id=attributes["id"],
        op=attributes["op"],
        problem=attributes["problem"],
        device=msgspec.convert(attributes["device"], Device),
        source=attributes["source"],
        candidates=attributes["candidates"],
        rejections=attributes["rejections"],
        trials=list(trials.values()),
        concluded=attributes.get("concluded", 0),
        cut_short=attributes.get("cut_short", False),
        versions=attributes.get("versions"),
    )
