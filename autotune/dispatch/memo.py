"""What earlier calls decided, and `explain`, which asks a call for its decision."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakSet

from autotune.dispatch.choice import Choice
from autotune.dispatch.stored import forget_results

Kept = TypeVar("Kept")

LIMIT = 4096

calls: dict[Any, Any] = {}
"""Each kind of call, prepared. Every one has a `choice`."""
prepared: dict[Any, Any] = {}
"""What calls of several kinds may share."""
explaining: list[int] = []
"""The threads that are inside `explain`."""
on_forget: list[Callable[[], object]] = []
"""Each of these drops what its owner has kept of the choices."""

_latest: WeakSet["Latest"] = WeakSet()
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Latest:
    """The key and the call that one function last found in `calls`."""

    def __init__(self) -> None:
        self.found: tuple[Hashable, Any] = None, None
        with _lock:
            _latest.add(self)


class _Explained(BaseException):
    """Carries a choice out of the function being explained, past any `except Exception`."""


def remember(memo: dict[Any, Any], key: Hashable, kept: Kept) -> Kept:
    with _lock:
        memo[key] = kept
        if len(memo) > LIMIT:
            del memo[next(iter(memo))]
    return kept


def forget_choices() -> None:
    """Make later calls read the cache again."""
    with _lock:
        forget_results()
        calls.clear()
        prepared.clear()
        for latest in _latest:
            latest.found = None, None
        for forget in on_forget:
            forget()


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Choice:
    """The config that `function(*args, **kwargs)` would launch, and why. Nothing is launched."""
    explaining.append(threading.get_ident())
    try:
        function(*args, **kwargs)
    except _Explained as explained:
        choice: Choice = explained.args[0]
        return choice
    finally:
        explaining.remove(threading.get_ident())
    raise ValueError(f"{getattr(function, '__name__', function)} calls no autotune op")


def offer(call: Any) -> None:
    """End the call with its choice, if this thread is inside `explain`."""
    if threading.get_ident() in explaining:
        raise _Explained(call.choice)
