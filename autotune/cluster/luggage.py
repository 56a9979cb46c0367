"""Carries a problem's part of the cache to a machine that does not share it, and back."""

import contextlib

from autotune.catalogue import Case
from autotune.cluster.errands import Luggage, Receipt, journal_path, read_journal
from autotune.contract import Device
from autotune.dispatch import forget_choices
from autotune.store import StoreError, read_results, user_store, writing
from autotune.store.files import write_atomically
from autotune.tuning.job import TuneResult


def pack(model: Device, case: Case) -> Luggage:
    """The op's winners on every device, as warm starts, and the problem's study, to resume."""
    files = []
    for path in user_store().files():
        with contextlib.suppress(StoreError):  # a hint is not worth failing for
            files.append(read_results(path))
            files[-1].entries = [entry for entry in files[-1].entries if entry.op == case.op.name]
    return Luggage(files, read_journal(model, case))


def bring_home(model: Device, tuned: TuneResult, sent: Luggage, receipt: Receipt) -> None:
    with user_store().update(model) as results:
        results.peaks = results.peaks or receipt.peaks
        results.put(*filter(None, [tuned.entry]))
    forget_choices()
    tuned.study = None
    # If another run here has added to the study meanwhile, its trials stay.
    if receipt.journal and read_journal(model, tuned.case) == sent.journal:
        tuned.study = journal_path(model, tuned.case)
        with writing(tuned.study):
            write_atomically(tuned.study, receipt.journal)
