"""Finds each library call in the memo, or prepares it. A shortcut repeats what is decided here."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from marshal import dumps
from typing import Any, TypeVar

from autotune.contract import Array, Op
from autotune.dispatch.arrays import Key, Values, adapter_for
from autotune.dispatch.call import Call
from autotune.dispatch.dynamo import is_traced, untraced
from autotune.dispatch.memo import calls, explaining, offer, remember, shortcuts
from autotune.dispatch.operands import out_labels
from autotune.dispatch.recording import recorders
from autotune.dispatch.shortcut import BY_VALUE, entry_for
from autotune.dispatch.state import State, inspect_state

Problem = TypeVar("Problem")

dispatched_ops: dict[str, Op[Any]] = {}
"""Every op that has a dispatcher, including those that no plugin declares."""

_inspectors: dict[type, Callable[[Any, str, Values], Key]] = defaultdict(
    lambda: _inspect_new_type, {State: inspect_state}
)


def dispatcher(
    op: Op[Problem], *arrays: str
) -> Callable[[Callable[..., Problem]], Callable[..., Any]]:
    """Turn a function that describes a call into one that runs it.

    The function's first parameters are the inputs named in `arrays`, each as a `Tensor` or None.
    The rest are options. It returns the problem, and runs once for each distinct call.

    The result takes the same arguments by position, with real arrays; then `out=` and the op's
    run-time scalars by keyword. It returns the output, or a tuple of them. Its attributes `op`,
    `describe` and `arrays` are what it was made from.
    """
    dispatched_ops[op.name] = op

    def decorate(describe: Callable[..., Problem]) -> Callable[..., Any]:
        def dispatch(
            inputs: Sequence[Array],
            options: tuple[Any, ...],
            out: Array,
            values: Values,
            shortcut_key: Key | None,
        ) -> Any:
            if is_traced():
                return untraced(dispatch, inputs, options, out, values, shortcut_key)
            try:
                # Unlike a tuple, marshalled options may hold lists, and tell 2 from 2.0.
                key: Key = (describe, dumps(options, BY_VALUE))
            except ValueError:
                key = (describe, _typed(options))
            if values:  # So far `values` holds only the scalars.
                key += tuple(values)
            for position, name in positions:
                if (array := inputs[position]) is not None:
                    key += _inspectors[type(array)](array, name, values)
            outs: Sequence[Array] = ()
            if out is not None:
                outs = out if isinstance(out, (tuple, list)) and out else (out,)
                for label, array in zip(out_labels(len(outs)), outs, strict=True):
                    key += _inspectors[type(array)](array, label, values)

            call = calls.get(key) or prepare(key, inputs, options, outs, values)
            if explaining:
                offer(call)
            if recorders and call.signature.bytes_written:
                for recorder in list(recorders.values()):
                    recorder.count(op, call.problem)
            if shortcut_key and call.shortcut and _is_plain(options):
                remember(shortcuts, shortcut_key, call.shortcut)
            return call.run(inputs, outs, values)

        def prepare(
            key: Key,
            inputs: Sequence[Array],
            options: Sequence[object],
            outs: Sequence[Array],
            values: Values,
        ) -> Any:
            if not _is_plain(options):  # Marshal keeps only a NumPy value's bytes.
                key = (describe, _typed(options), *key[2:])
                if known := calls.get(key):
                    return known
            given = dict(zip(arrays, inputs, strict=True))
            addresses = [name for name in given if given[name] is not None]
            scalars = [name for name in values if name not in (*addresses, *out_labels(len(outs)))]
            return remember(calls, key, Call(op, describe, given, options, outs, scalars))

        positions = list(enumerate(arrays))
        entry = entry_for(len(arrays), dispatch, shortcuts, explaining)
        vars(entry).update(op=op, describe=describe, arrays=arrays)
        return entry

    return decorate


def _inspect_new_type(array: Array, label: str, values: Values) -> Key:
    """Inspect a type of array that no call has brought before."""
    inspect = _inspectors[type(array)] = adapter_for(label, array).inspect
    return inspect(array, label, values)


def _is_plain(option: object) -> bool:
    if isinstance(option, list | tuple):
        return all(map(_is_plain, option))
    return option is None or type(option) in (bool, int, float, str)


def _typed(option: object) -> Hashable:
    """A key for options that are not plain data. One that could change matches nothing."""
    if isinstance(option, list | tuple):
        return tuple(map(_typed, option))
    may_change = hasattr(option, "__setitem__")  # A tensor can change, although it has a hash.
    return (type(option), option) if not may_change and isinstance(option, Hashable) else object()
