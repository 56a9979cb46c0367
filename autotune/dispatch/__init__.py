"""From a library call to a memoised launch. No call times a kernel."""

from autotune.dispatch.choice import Choice, choose
from autotune.dispatch.dispatcher import dispatcher, explain, forget_choices
from autotune.dispatch.state import State

__all__ = ["Choice", "State", "choose", "dispatcher", "explain", "forget_choices"]
