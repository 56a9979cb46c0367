"""The plan for device_reference.cu, which checks layers that NumPy would take too long over."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from autotune import Device, Launch, Plan, Source
from autotune.plugins.common.product import Product, ceil_div
from autotune.plugins.conv.common import prologue
from autotune.plugins.conv.problems import Conv, DataGradient, WeightGradient, WithPrologue
from autotune.plugins.conv.transposed import Transposed

_SOURCE = Source(Path(__file__).with_name("device_reference.cu"))
_THREADS, _TILE = 256, 64
_LEAST_TILED = 32  # With fewer pairs of channels in a group, a tile would be nearly all zeros.
_BLOCKS_A_MULTIPROCESSOR = 16


def plan(given: Conv | Transposed, device: Device) -> Plan:
    dense: dict[str, Any] = {name: 0 for name in vars(given) if name.endswith("_pitch")}
    exact = dataclasses.replace(given, dtype="float64", **dense)
    if isinstance(exact, WithPrologue):
        return prologue.before(plan(exact.plain, device), exact, device)
    conv = exact.gradient if isinstance(exact, Transposed) else exact
    window = conv.size, conv.out_size, conv.kernel_size, conv.stride, conv.padding, conv.dilation
    axes = *[(1, 1, 1, 1, 0, 1)] * (3 - len(conv.size)), *zip(*window, strict=True)
    inputs, outputs = conv.group_inputs, conv.group_outputs
    products, rows, columns, steps, depth = _products(conv)

    is_tiled, is_summed = inputs * outputs >= _LEAST_TILED, isinstance(conv, WeightGradient)
    blocks = ceil_div(products * rows * columns, _THREADS)
    if is_tiled:
        blocks = products * ceil_div(rows, _TILE) * ceil_div(columns, _TILE)
    room = ceil_div(_BLOCKS_A_MULTIPROCESSOR * device.multiprocessors, max(blocks, 1))
    shares = min(room, steps) if is_summed else 1

    signature = conv.tensors()
    largest = max(tensor.size for tensor in signature.tensors.values())
    product = Product(conv, signature, largest)
    kernel = product.shared_kernel(_SOURCE, "conv_reference", PASS=conv.name, TILED=is_tiled)
    layer = axes, conv.groups, inputs, outputs, conv.taps, products, rows, columns, steps, depth
    launch = Launch(kernel, (blocks, shares), _THREADS, (product.operands, layer))
    return Plan([launch], zeroed=tuple(signature.outputs) * is_summed)


def _products(conv: Conv) -> tuple[int, int, int, int, int]:
    """How many there are, and the rows, columns, steps and depth of each."""
    inputs, outputs = conv.group_inputs, conv.group_outputs
    if isinstance(conv, WeightGradient):
        *outer, width = conv.out_size
        return conv.groups * conv.taps, outputs, inputs, conv.batch * math.prod(outer), width
    if isinstance(conv, DataGradient):
        return conv.groups, conv.batch * math.prod(conv.size), inputs, conv.taps, outputs
    return conv.groups, conv.batch * math.prod(conv.out_size), outputs, conv.taps, inputs
