"""Finds each library call in the memo, or prepares it."""

import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from autotune.backends.generated import each
from autotune.contract import Array, Op, Signature
from autotune.contract.names import unknown_name
from autotune.dispatch import memo
from autotune.dispatch.call import Call
from autotune.dispatch.keys import entry_scope, inspection, inspector, lookup
from autotune.dispatch.recording import recorders
from autotune.dispatch.state import inspect_state

Problem = TypeVar("Problem")

dispatched_ops: dict[str, Op[Any]] = {}
"""Every op that has a dispatcher, including those that no plugin declares."""

# Unlike a tuple, marshalled options may hold lists, and tell 2 from 2.0. Version 2 is the last
# whose bytes do not depend on objects' identities.
_ENTRY = """
def entry({args} *options, out=None, **scalars):
    if "torch._dynamo" in modules and is_traced():
        return untraced(entry, {args} *options, out=out, **scalars)
    arg{out} = out{inspections}
    try:
        marshalled = dumps(options, 2)
    except ValueError:
        marshalled = None
    names = values = None
    if scalars:
        names, values = tuple(scalars), tuple(scalars.values()){lookup}
"""
_inspect = inspector(inspect_state)


def dispatcher(
    op: Op[Problem],
    *arrays: str,
    differentiable: str | None = None,
    strided: Sequence[str] = (),
    tensors: Callable[..., Signature] | None = None,
) -> Callable[[Callable[..., Problem]], Callable[..., Any]]:
    """Turn a function that describes a call into one that runs it.

    The function's first parameters are the inputs named in `arrays`, each as a `Tensor` or None.
    The rest are options. It returns the problem, and runs once for each distinct call.

    Only the arrays named in `strided` come with their strides, and `"out"` there adds the keyword
    `out`. An array whose layout is not that of the problem's tensor is copied.

    `tensors(problem, **arrays)` lets calls of many shapes be one problem. It gives the problem's
    signature as this call sees it: the same memory in the same order, under any names and shapes.

    The result takes the same arguments by position, with real arrays; then `out=` and the op's
    run-time scalars by keyword. It returns the output, or a tuple of them. Its attributes `op`,
    `describe`, `arrays`, `strided` and `tensors` are what it was made from. It refuses a tensor
    that needs a gradient, and names the `differentiable` function to use instead.
    """
    for name in set(strided).difference(arrays, ["out"]):
        raise unknown_name("array", name, [*arrays, "out"])
    dispatched_ops[op.name] = op
    as_called = tensors or (lambda problem, /, **_: op.tensors(problem))

    def decorate(describe: Callable[..., Problem]) -> Callable[..., Any]:
        def find(
            key: tuple[Hashable, ...],
            inputs: Sequence[Array],
            options: Sequence[object],
            out: Array,
            scalars: Sequence[str],
        ) -> Any:
            if not _is_plain(options):  # Marshal keeps only a NumPy value's bytes.
                key = (describe, _typed(options), *key[2:])
                if known := memo.calls.get(key):
                    return known
            given = dict(zip(arrays, inputs, strict=True))
            call = Call(
                op, describe, as_called, given, options, out, scalars, differentiable, strided
            )
            return memo.remember(memo.calls, key, call)

        args, with_out = each("arg#, ", range(len(arrays))), len(arrays) + 1
        found_by = f"({args}), options, out, scalars"
        source = _ENTRY.format(
            args=args,
            out=len(arrays),
            inspections=each(inspection("inspect"), range(with_out)),
            lookup=lookup(with_out, "describe, marshalled, names", found_by, "values, values"),
        )
        scope = entry_scope(
            describe=describe, find=find, report=_report, inspect=_inspect, dumps=marshal.dumps
        )
        entry = scope.define(source)
        vars(entry).update(
            op=op, describe=describe, arrays=arrays, strided=tuple(strided), tensors=as_called
        )
        return entry

    return decorate


def _report(call: Call) -> None:
    """Tell `explain` and the recorders of a call."""
    memo.offer(call)
    prepared = call.prepared
    if prepared.signature.bytes_written:
        for recorder in list(recorders.values()):
            recorder.count(prepared.op, prepared.problem)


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
