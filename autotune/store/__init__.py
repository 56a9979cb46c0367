"""The JSON cache of tuned results: one file for each device model."""

from autotune.store.codec import StoreError, entry_document, read_results
from autotune.store.fingerprints import fingerprint
from autotune.store.records import Entry, Peaks, Results, problem_fields
from autotune.store.store import Store, shipped_store, user_store, write_results, writing

__all__ = [
    "Entry",
    "Peaks",
    "Results",
    "Store",
    "StoreError",
    "entry_document",
    "fingerprint",
    "problem_fields",
    "read_results",
    "shipped_store",
    "user_store",
    "write_results",
    "writing",
]
