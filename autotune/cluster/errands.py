"""What a machine is asked to do. Each errand gets a process, so it sees today's plugins."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import autotune
from autotune import paths
from autotune.backends import choose_backend, open_backend
from autotune.catalogue import Case
from autotune.cluster.devices import local_backends
from autotune.contract import AutotuneError, Device
from autotune.registry import load_registry
from autotune.store import Peaks, Results, user_store, write_results
from autotune.tuning.job import Order
from autotune.tuning.run import tune_cases
from autotune.tuning.settings import Settings


@dataclass(frozen=True)
class Introduction:
    version: str
    missing: list[str]
    """The ops that no plugin there has."""
    devices: list[tuple[str, str, Device]]
    """The name, the serial and the model of each."""
    digests: dict[Device, dict[str, str]]


@dataclass(frozen=True)
class Luggage:
    """The part of the caller's cache that bears on one problem."""

    results: list[Results]
    journal: bytes


@dataclass(frozen=True)
class Receipt:
    tuned: dict[str, Any]
    """The fields of a `TuneResult`, but for its case."""
    peaks: Peaks | None
    journal: bytes
    warnings: list[str]


class Errands:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._ops = load_registry().ops

    def introduce(self, device: str, orders: Sequence[Order], timeout: float) -> Introduction:
        every = device.strip().lower() in ("all", "auto")
        backends = local_backends() if every else [choose_backend(device)[0]]
        cases = [order.case(self._ops) for order in orders if order.op in self._ops]
        models = {backend.device for backend in backends}
        return Introduction(
            version=autotune.__version__,
            missing=[order.op for order in orders if order.op not in self._ops],
            devices=[(backend.name, backend.serial, backend.device) for backend in backends],
            digests={model: source_digests(cases, model, timeout) for model in models},
        )

    def tune(
        self, device: str, order: Order, settings: Settings, luggage: Luggage | None
    ) -> Receipt:
        """With no luggage, this is the caller's machine, and the caller's cache is used."""
        backend, case = open_backend(device), order.case(self._ops)
        if luggage:
            self._unpack(luggage, backend.device, case)
        with warnings.catch_warnings(record=True) as caught:
            (tuned,) = tune_cases(backend, [case], settings)
        return Receipt(
            tuned=tuned.without_case(),
            peaks=user_store().read(backend.device).peaks,
            journal=read_journal(backend.device, case) if luggage else b"",
            warnings=[str(warning.message) for warning in caught],
        )

    def _unpack(self, luggage: Luggage, model: Device, case: Case) -> None:
        """Make a cache of the luggage, which shares only its binaries with this machine's own."""
        with contextlib.suppress(OSError):  # on a read-only home, each problem compiles afresh
            binaries = paths.binaries_dir().absolute()
            binaries.mkdir(parents=True, exist_ok=True)
            (self._scratch / binaries.name).symlink_to(binaries)
        os.environ["AUTOTUNE_CACHE_DIR"] = str(self._scratch)
        for results in luggage.results:
            write_results(user_store().path(results.device), results)
        if luggage.journal:
            path = journal_path(model, case)
            path.parent.mkdir(parents=True)
            path.write_bytes(luggage.journal)


def source_digests(cases: Sequence[Case], model: Device, timeout: float) -> dict[str, str]:
    """For each case's op, a hash of its tolerance, and every candidate's source and launches."""
    from autotune.tuning.candidates import Candidates  # Optuna is slow to import

    digests = dict.fromkeys((case.op.name for case in cases), "cannot be planned")
    for case in cases:
        with contextlib.suppress(AutotuneError):
            digests[case.op.name] = Candidates(case, model, timeout).digest()
    return digests


def journal_path(model: Device, case: Case) -> Path:
    from autotune.studies.journal import Journal  # Optuna is slow to import

    return Journal(user_store(), model, case).path


def read_journal(model: Device, case: Case) -> bytes:
    path = journal_path(model, case)
    return path.read_bytes() if path.is_file() else b""
