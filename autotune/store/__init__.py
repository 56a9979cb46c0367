"""The JSON cache of tuned results: one file for each device model."""

from autotune.store.codec import entry_document, read_results, write_results
from autotune.store.files import StoreError, writing
from autotune.store.fingerprints import fingerprint
from autotune.store.records import Entry, FailedCheck, Fields, Peaks, Race, problem_fields
from autotune.store.results import Results, describes
from autotune.store.store import Store, shipped_store, user_store

__all__ = [
    "Entry",
    "FailedCheck",
    "Fields",
    "Peaks",
    "Race",
    "Results",
    "Store",
    "StoreError",
    "describes",
    "entry_document",
    "fingerprint",
    "problem_fields",
    "read_results",
    "shipped_store",
    "user_store",
    "write_results",
    "writing",
]
