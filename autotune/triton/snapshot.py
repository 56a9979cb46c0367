"""Copies of a call's arrays, which keep their strides, their alignment and their overlaps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.accuracy import HostArray
from autotune.contract import DTYPES, WIDEST_ALIGNMENT, numpy_dtype
from autotune.dispatch.arrays import HOST, adapter_for
from autotune.functions.shipping import Shipment
from autotune.functions.views import View, arrays_in, is_tensor
from autotune.kernels.buffers import POISON


class Snapshot:
    """Arrays that overlap share a buffer, which has the name of the first."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        arrays = arrays_in(arguments)
        ordinals = {name: adapter_for(name, x).ordinal(x) for name, x in arrays.items()}
        ordinal = max(ordinals.values(), default=HOST)
        if len(set(ordinals.values()) - {HOST}) > 1:
            raise ValueError("the arrays are on several GPUs, and only one can be tuned at a time")
        # Arrays in the host's memory travel as plain values, if the others are on a GPU.
        self.arrays = {name: x for name, x in arrays.items() if ordinals[name] == ordinal}
        self.views: dict[str, View] = {}
        self.buffers: dict[str, HostArray] = {}
        for group in _overlapping({name: _view(name, x) for name, x in self.arrays.items()}):
            self._add(group)
        places = {id(array): self.views[name] for name, array in self.arrays.items()}
        self.arguments = Shipment.of("an argument", dict(arguments), lambda x: places.get(id(x)))

    def _add(self, group: Mapping[str, View]) -> None:
        name, first = next(iter(group.items()))
        start = min(view.span[0] for view in group.values())
        start -= start % WIDEST_ALIGNMENT
        nbytes = max(view.span[1] for view in group.values()) - start
        views = {
            each: dataclasses.replace(view, buffer=name, offset=view.offset - start)
            for each, view in group.items()
        }
        buffer = np.full(nbytes, POISON, np.uint8)
        for each in views:
            # A broadcast array may be far larger than its memory.
            once = (*(slice(None if step else 1) for step in views[each].strides), ...)
            array = self.arrays[each]
            views[each].within(buffer)[once] = adapter_for(each, array).to_host(array[once])
        if all(view.dtype == first.dtype for view in views.values()):
            buffer = buffer.view(first.dtype)
        whole = views[name].within(buffer)
        is_whole = whole.nbytes == nbytes and whole.flags.c_contiguous
        self.buffers[name] = whole if is_whole else buffer
        self.views |= views


def _view(name: str, array: Any) -> View:
    """The array as a view of all memory."""
    adapter = adapter_for(name, array)
    if (dtype := adapter.tensor(array).dtype) not in DTYPES:
        raise TypeError(f"{name} has the dtype {dtype}, which no kernel can be tuned on")
    address, strides = adapter.address(array), adapter.strides(array)
    return View(name, address, tuple(array.shape), numpy_dtype(dtype), strides, is_tensor(array))


def _overlapping(views: Mapping[str, View]) -> list[dict[str, View]]:
    """The views in groups that share no byte, with the order of the arguments kept."""
    group_of, first, end = {}, "", 0
    for name in sorted(views, key=lambda name: views[name].span):
        first = first if views[name].span[0] < end else name
        group_of[name], end = first, max(end, views[name].span[1])
    groups: dict[str, dict[str, View]] = {}
    for name, view in views.items():
        groups.setdefault(group_of[name], {})[name] = view
    return list(groups.values())
