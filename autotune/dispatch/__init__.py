"""From a library call to a memoised launch. No call times a kernel."""

from autotune.dispatch.choice import Choice, choose
from autotune.dispatch.dispatcher import dispatched_ops, dispatcher
from autotune.dispatch.memo import explain, forget_choices
from autotune.dispatch.prepared import Prepared, prepare
from autotune.dispatch.pytorch import is_traced, untraced
from autotune.dispatch.races import races_digest, store_race, stored_race
from autotune.dispatch.recording import record
from autotune.dispatch.state import State

__all__ = [
    "Choice",
    "Prepared",
    "State",
    "choose",
    "dispatched_ops",
    "dispatcher",
    "explain",
    "forget_choices",
    "is_traced",
    "prepare",
    "races_digest",
    "record",
    "store_race",
    "stored_race",
    "untraced",
]
