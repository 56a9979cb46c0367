"""A shortcut past the dispatcher for the commonest call: dense CuPy arrays in, one new array out.

Loops, dictionaries and function calls would be a fifth of such a call's host time. So its steps
are written out as two straight functions, as `dataclasses` writes an `__init__`: one for each op,
which makes a key, and one for each key, which allocates and launches.
"""

import marshal
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

from autotune.backends.generated import defined
from autotune.contract import Array, Tensor, numpy_dtype
from autotune.dispatch.arrays import LOW_BITS, CupyAdapter, Key, Values
from autotune.dispatch.prepared import Prepared
from autotune.dispatch.recording import recorders

Shortcut = Callable[..., Array]
"""Takes the address of each input, or None, and returns the result."""

Dispatch = Callable[[Sequence[Array], tuple[Any, ...], Array, Values, Key | None], Any]
"""Takes a call's inputs, options, `out` and scalars, and the key that its shortcut would have."""

BY_VALUE = 2
"""The last version of marshal whose bytes do not depend on objects' identities."""

_ENTRY = """
def entry({arrays} *options, out=None, **scalars):
    key = None
    if out is None and not scalars {all_dense}:
        {inspections}
        try:
            key = dispatch, dumps(options, BY_VALUE), {layouts}
        except ValueError:
            pass
        if (shortcut := shortcuts.get(key)) and not (recorders or explaining):
            return shortcut({addresses})
    return dispatch(({arrays}), options, out, scalars, key)
"""
_DENSE = " and (array# is None or type(array#) in cupy_types and array#._c_contiguous)"
_INSPECTION = """
        if array# is None:
            address# = layout# = None
        else:
            data = array#.data
            address# = data.ptr
            layout# = array#.shape, array#.dtype, data.device_id, address# & LOW_BITS
"""

# This does the work of `CupyAdapter.allocator`.
_SHORTCUT = """
def shortcut({addresses}):
    result = new(ndarray)
    result._init(shape, dtype, None, None, None)
    launch({addresses} result.data.ptr, current_stream(ordinal).ptr)
    return result
"""


def entry_for(
    inputs: int, dispatch: Dispatch, shortcuts: Mapping[Key, Shortcut], explaining: Sized
) -> Callable[..., Any]:
    """The function that an op's calls enter. Those that take no shortcut go on to `dispatch`."""
    source = _ENTRY.format(
        arrays=_each("array#,", inputs),
        all_dense=_each(_DENSE, inputs),
        inspections=_each(_INSPECTION, inputs),
        layouts=_each("layout#,", inputs),
        addresses=_each("address#,", inputs),
    )
    return defined(
        source,
        cupy_types=CupyAdapter.types,
        dispatch=dispatch,
        shortcuts=shortcuts,
        explaining=explaining,
        recorders=recorders,
        dumps=marshal.dumps,
        BY_VALUE=BY_VALUE,
        LOW_BITS=LOW_BITS,
    )


def shortcut_for(
    program: Prepared, inputs: Sequence[str], name: str, result: Tensor, ordinal: int
) -> Shortcut:
    """A function that runs `program`, which must take only these inputs and the result `name`."""
    import cupy

    source = _SHORTCUT.format(addresses=_each("address#,", len(inputs)))
    return defined(
        source,
        ndarray=cupy.ndarray,
        new=cupy.ndarray.__base__.__new__,
        current_stream=cupy.cuda.get_current_stream,
        shape=result.shape,
        dtype=numpy_dtype(result.dtype).type,
        ordinal=ordinal,
        launch=program.bound([*inputs, name]),
    )


def _each(text: str, count: int) -> str:
    return "".join(text.replace("#", str(number)) for number in range(count))
