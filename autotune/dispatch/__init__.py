"""From a library call to a memoised launch. Nothing here times or waits for a device."""

from autotune.dispatch.choice import Choice, choose
from autotune.dispatch.dispatcher import dispatcher, explain, forget_choices

__all__ = ["Choice", "choose", "dispatcher", "explain", "forget_choices"]
