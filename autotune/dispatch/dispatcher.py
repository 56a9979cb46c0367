"""The memo in front of every library call."""

import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar

from autotune.contract import Array, Op
from autotune.dispatch.arrays import KINDS, kind_of
from autotune.dispatch.call import Call
from autotune.dispatch.choice import Choice, loaded_results

Problem = TypeVar("Problem")

MEMO_LIMIT = 4096

_memo: dict[Hashable, Call] = {}
_memo_lock = threading.Lock()
_explaining = ContextVar("explaining", default=False)


class _Explained(Exception):
    """Carries a choice out of the function being explained, in place of a launch."""


def dispatcher(
    op: Op[Problem], *arrays: str
) -> Callable[[Callable[..., Problem]], Callable[..., Any]]:
    """Turn a function that describes a call into one that runs it.

    The function's first parameters are the inputs named in `arrays`, each as a `Tensor` or None.
    The rest are options. It returns the problem, and runs once for each distinct call.

    The result takes the same arguments by position, with real arrays; then `out=` and the op's
    run-time scalars by keyword. It returns the output, or a tuple of them.
    """
    count = len(arrays)

    def decorate(describe: Callable[..., Problem]) -> Callable[..., Any]:
        def dispatch(*arguments: Any, out: Array = None, **scalars: Any) -> Any:
            outs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
            options = arguments[count:]
            key: list[object] = [describe, options]
            given, addresses = [], []
            for position, array in enumerate(arguments[:count] + outs):
                if array is None and position < count:
                    key.append(None)
                    continue
                kind = KINDS.get(type(array)) or kind_of(
                    (*arrays, "out")[min(position, count)], array
                )
                layout, address = kind.inspect(array)
                key += kind, layout
                given.append(array)
                addresses.append(address)

            try:
                call = _memo[tuple(key)]
            except (KeyError, TypeError):
                key[1] = _frozen(options)
                inputs = dict(zip(arrays, arguments, strict=False))
                call = _remember(tuple(key), lambda: Call(op, describe, inputs, options, outs))
            if _explaining.get():
                raise _Explained(call.choice)
            return call.run(given, addresses, scalars)

        return dispatch

    return decorate


def explain(function: Callable[..., object], /, *args: object, **kwargs: object) -> Choice:
    """The config that `function(*args, **kwargs)` would launch, and why. Nothing is launched."""
    token = _explaining.set(True)
    try:
        function(*args, **kwargs)
    except _Explained as explained:
        choice: Choice = explained.args[0]
        return choice
    finally:
        _explaining.reset(token)
    raise ValueError(f"{getattr(function, '__name__', function)} calls no autotune op")


def forget_choices() -> None:
    """Make later calls read the cache again."""
    with _memo_lock:
        loaded_results.cache_clear()
        _memo.clear()


def _frozen(option: object) -> object:
    return tuple(map(_frozen, option)) if isinstance(option, list | tuple) else option


def _remember(key: Hashable, prepare: Callable[[], Call]) -> Call:
    try:
        known = _memo.get(key)
    except TypeError:  # an option that cannot be hashed; the plugin says what is wrong with it
        return prepare()
    call = known or prepare()
    with _memo_lock:
        _memo[key] = call
        if len(_memo) > MEMO_LIMIT:
            del _memo[next(iter(_memo))]
    return call
