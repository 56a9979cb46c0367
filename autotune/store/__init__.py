"""The JSON cache of tuned results: one file for each device model."""

from autotune.store.records import Entry, Peaks, Results, fingerprint, problem_fields
from autotune.store.store import Store, StoreError, shipped_store, user_store

__all__ = [
    "Entry",
    "Peaks",
    "Results",
    "Store",
    "StoreError",
    "fingerprint",
    "problem_fields",
    "shipped_store",
    "user_store",
]
