"""Studies on disk: an Optuna journal for each problem, which gains a line as each trial ends."""

import contextlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import msgspec
import optuna
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

from autotune.backends.resources import Resources
from autotune.contract import Config, Device
from autotune.search.loop import frozen_trial, quiet_optuna
from autotune.search.space import Space, from_params
from autotune.search.trial import Outcome, Timing, Trial
from autotune.store import Fields, Store, StoreError, writing
from autotune.store.files import DamagedFile, set_aside, warn_unreadable, write_atomically
from autotune.store.migrations import renamed_config


class StudyInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A study's user attributes."""

    id: str
    op: str
    problem: Fields
    device: Device
    candidates: int
    sampled: bool = False
    """Whether the candidates are only a sample of a larger space."""
    rejections: dict[str, int]
    """The reasons that plans gave for refusing configs, and how many each refused."""
    versions: dict[str, str] | None = None
    tolerance: str = ""
    """The fingerprint of the tolerance that the trials were checked by, and any baseline."""
    bytes_read: int = 0
    bytes_written: int = 0
    """What one call moves, for a report that lacks the op."""
    inherited: int = 0
    """How many trials came from the study before. They do not count against the budget."""
    concluded: int = 0
    """How many candidates had been tried when a winner was last chosen."""
    cut_short: bool = False
    """Whether the last search ended before its budget did."""
    source: str
    """The fingerprint of the space and its plans. It is written last, to mark a whole study."""


class StoredStudy(StudyInfo, frozen=True, kw_only=True):
    path: Path
    name: str
    trials: list[Trial]
    """In the order tried, each config once, with what last became of it."""


def load_studies(store: Store) -> list[StoredStudy]:
    """The latest study of each problem on each device. A damaged one costs only a warning."""
    studies = []
    for path in sorted((store.folder / "studies").glob("*/*/*.log")):
        try:
            studies.append(latest_study(path))
        except StoreError as error:
            warn_unreadable(error)
    return [study for study in studies if study]


def latest_study(path: Path) -> StoredStudy | None:
    """The journal's last study, or None if it has none; `DamagedFile` if it cannot be replayed."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error
    try:
        if content.strip() and not _whole_lines(content):
            raise ValueError("it has no whole line")
        storage = JournalStorage(_InMemory(map(json.loads, _whole_lines(content))))
        whole = [study for study in storage.get_all_studies() if "source" in study.user_attrs]
        if not whole:
            return None
        study = optuna.load_study(study_name=whole[-1].study_name, storage=storage)
        info = msgspec.structs.asdict(msgspec.convert(study.user_attrs, StudyInfo))
        ended = (each for each in study.get_trials(deepcopy=False) if "outcome" in each.user_attrs)
        trials = [_trial(info["op"], each) for each in ended]
    except Exception as error:  # Optuna raises whatever a garbled record happens to cause.
        raise DamagedFile(f"the study {path} is damaged: {error}") from error
    latest = list({trial.config: trial for trial in trials}.values())
    return StoredStudy(**info, path=path, name=study.study_name, trials=latest)


class Journal:
    """Continues the latest study at `path` if it still holds, and otherwise begins one.

    A new study inherits the trials that `still_holds` accepts. Several processes may add to one
    journal at once.
    """

    def __init__(
        self,
        path: Path,
        space: Space,
        info: StudyInfo,
        still_holds: Callable[[Trial], bool] = lambda trial: False,
        *,
        resume: bool = True,
    ) -> None:
        self._path, self._space, self._deleted = path, space, False
        # Optuna's own lock outlives a killed process by half a minute, and this one does not.
        with writing(path), quiet_optuna(), filelock.FileLock(path.with_suffix(".lock")) as lock:
            latest = self._repaired()
            storage = JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
            if not (resume and latest and _is_comparable(latest, info)):
                latest = None
            if latest and latest.source == info.source:
                self.earlier, self.inherited = latest.trials, latest.inherited
                self._study = optuna.load_study(study_name=latest.name, storage=storage)
            else:
                self.earlier = list(filter(still_holds, latest.trials)) if latest else []
                self.inherited = len(self.earlier)
                name = f"{info.id} #{len(storage.get_all_studies()) + 1}"
                self._study = optuna.create_study(study_name=name, storage=storage)
                self._study.add_trials(frozen_trial(space, trial) for trial in self.earlier)
                self._note(
                    **msgspec.to_builtins(msgspec.structs.replace(info, inherited=self.inherited))
                )
            self._note(cut_short=True)  # This stands if the run ends before it concludes.

    def add(self, trial: Trial) -> None:
        with writing(self._path):
            if self._is_kept():
                self._study.add_trial(frozen_trial(self._space, trial))

    def conclude(self, tried: int, *, cut_short: bool) -> None:
        with writing(self._path):
            self._note(cut_short=cut_short, concluded=tried)

    def _note(self, **attributes: object) -> None:
        for key, value in attributes.items():
            if self._is_kept():
                self._study.set_user_attr(key, value)

    def _repaired(self) -> StoredStudy | None:
        """The latest study, with the file made fit to append to, or else set aside."""
        try:
            latest = latest_study(self._path)
        except DamagedFile as damage:
            set_aside(self._path, damage)
            return None
        with contextlib.suppress(FileNotFoundError):
            content = self._path.read_bytes()
            if content != (clean := b"".join(line + b"\n" for line in _whole_lines(content))):
                write_atomically(self._path, clean)
        return latest

    def _is_kept(self) -> bool:
        """Once `cache clear` has deleted the file, the search goes on without it."""
        self._deleted = self._deleted or not self._path.exists()
        return not self._deleted


class _InMemory(BaseJournalBackend):
    def __init__(self, logs: Iterable[dict[str, Any]]) -> None:
        self._logs = list(logs)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._logs += logs


def _is_comparable(study: StoredStudy, info: StudyInfo) -> bool:
    # Where nothing passed, the fault may have lain in the reference.
    alike = (study.versions, study.tolerance) == (info.versions, info.tolerance)
    return alike and any(trial.timing for trial in study.trials)


def _whole_lines(content: bytes) -> list[bytes]:
    """A full disk or a crash may have cut the last line short, and an editor may add blank ones."""
    *lines, _ = content.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return [line.strip() for line in lines if line.strip()]


def _trial(op: str, frozen: FrozenTrial) -> Trial:
    attributes = frozen.user_attrs
    timing = None if frozen.value is None else Timing(frozen.value, float(attributes["spread_us"]))
    return Trial(
        Config.from_dict(renamed_config(op, from_params(frozen.params).as_dict())),
        Outcome(attributes["outcome"]),
        timing,
        float(attributes["error"]),
        str(attributes["reason"]),
        attributes.get("source", ""),
        msgspec.convert(attributes, Resources) if "registers" in attributes else None,
    )
