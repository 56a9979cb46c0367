"""A rough time for a plan, which orders the defaults and vets borrowed configs.

Each kernel's model gives the nanoseconds that the busiest multiprocessor spends on arithmetic, on
bringing its operands from the L2, and on waits that nothing hides. These overlap with each other
and with the traffic to memory. The factors are a least-squares fit to timings on an H100.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from autotune import Device, Launch, Plan
from autotune.plugins.conv.layout import ceil_div, layout_of
from autotune.plugins.conv.problems import Conv

_OVERLAP = 2  # the norm that adds times which overlap
_MEMORY_NS_A_BYTE = 0.00032
_L2_NS_A_BYTE = 0.0047  # for one multiprocessor


class _Costs(NamedTuple):
    arithmetic: float
    fetched_bytes: float
    waiting: float
    serial: float
    """What overlaps with nothing."""


class _Grid:
    """A launch, as the busiest multiprocessor sees it."""

    def __init__(self, launch: Launch, device: Device) -> None:
        self.width, height, self.depth = launch.grid_xyz
        self.tiling: Any = launch.args[-1]
        self.macros = {name: int(text) for name, text in launch.kernel.defines if text.isdigit()}
        self.warps = ceil_div(math.prod(launch.block_xyz), 32)
        # Large clusters do not pack evenly into the groups that multiprocessors come in.
        usable = device.multiprocessors * (0.91 if math.prod(launch.cluster_xyz) > 2 else 1)
        self.blocks = math.ceil(self.width * height * self.depth / usable)
        by_memory = (device.shared_bytes + 1024) // (launch.shared_bytes + 1024)
        by_registers = max(self.macros.get("RESIDENT", 1), 16 // self.warps)
        self.resident = max(min(self.blocks, by_memory, by_registers), 1)
        self.rounds = ceil_div(self.blocks, self.resident)

    def read(self, names: str) -> list[int]:
        return [self.macros[name] for name in names.split()]


def estimate_ns(conv: Conv, device: Device, plan: Plan) -> float:
    """Without a model: the depthwise weight gradient comes first, and the direct kernel last."""
    launch = next((x for x in plan.launches if x.kernel.name in _MODELS), None)
    if launch is None:
        return 0.0 if plan.kernels[0].name == "conv_depthwise_weights" else math.inf
    if not all(launch.grid_xyz):
        return 0.0
    arithmetic, fetched_bytes, waiting, serial = _MODELS[launch.kernel.name](
        conv, _Grid(launch, device)
    )
    memory = _MEMORY_NS_A_BYTE * (conv.input.nbytes + conv.weight.nbytes + conv.output.nbytes)
    overlapping = arithmetic, _L2_NS_A_BYTE * fetched_bytes, waiting, memory
    serial += sum(1200 + 0.0005 * tensor.nbytes for tensor in plan.workspace.values())
    return serial + math.pow(sum(time**_OVERLAP for time in overlapping), 1 / _OVERLAP)


def _gemm(conv: Conv, grid: _Grid) -> _Costs:
    layout = layout_of(conv)
    rows, columns, warps_m, warps_n, teams = grid.read("TILE_M TILE_N WARPS_M WARPS_N WARPS_K")
    steps, stages, left, right, triple = grid.read("STEPS STAGES LEFT_VECTOR RIGHT_VECTOR TRIPLE")
    slices = ceil_div(layout.depth * layout.itemsize, 32 * teams * steps * grid.depth)
    depth = 32 * teams * steps * slices  # in bytes
    products = rows * columns * depth * (0.00056 if triple else 0.00014)
    fragments = (rows * warps_n + columns * warps_m) * depth * (0.0038 if triple else 0.0026)
    copies = (rows / left + columns / right) * depth / layout.itemsize
    copy = {"forward": 0.05, "data_gradient": 0.071, "weight_gradient": 0.1}[conv.name]
    block = products + fragments + copies * copy + 0.065 * rows * columns * teams
    return _Costs(
        grid.blocks * block * (1 + 0.73 / (grid.resident * grid.warps)),
        grid.blocks * (rows + columns) * depth,
        grid.rounds * (52 + slices * (100 + 170 / (stages - 1))),
        1000 + 560 * (grid.macros["CLUSTER"] > 1),
    )


def _patch(conv: Conv, grid: _Grid) -> _Costs:
    layout = layout_of(conv)
    height, width, columns, vector, triple = grid.read(
        "TILE_HEIGHT TILE_WIDTH TILE_N VECTOR TRIPLE"
    )
    tiles = ceil_div(int(grid.tiling[-1]), grid.width)
    pixels = height * width
    depth = conv.taps * 4 * ceil_div(layout.depth // conv.taps * layout.itemsize, 4)
    products = pixels * columns * depth * (0.00051 if triple else 0.00017)
    fragments = (pixels + columns * grid.warps) * depth * (0.0039 if triple else 0.0013)
    patch_bytes = _patch_pixels(conv, height, width) * depth / conv.taps
    tile = products + fragments + 0.024 * pixels * columns + 0.018 * patch_bytes
    # Threads wait for halves that they copy one by one, but not for wider copies.
    halves = (vector * layout.itemsize < 4) / grid.warps
    waiting = tiles * (310 + 0.44 * depth + 0.83 * halves * patch_bytes)
    return _Costs(
        grid.blocks * tiles * tile * (1 + 1 / (grid.resident * grid.warps)),
        grid.blocks * (12 * columns * depth + tiles * patch_bytes),
        grid.rounds * (waiting + 0.22 * halves * columns * depth),
        1200,
    )


def _hopper(conv: Conv, grid: _Grid) -> _Costs:
    layout = layout_of(conv)
    teams, bands, columns, row, triple = grid.read("TEAMS BANDS TILE_N ROW_BYTES TRIPLE")
    stages, halo, split = grid.read("PIXEL_STAGES HALO SPLIT")
    all_tiles, (buffer_bytes, weight_stages) = grid.tiling[3], grid.tiling[-2:]
    tiles = ceil_div(all_tiles, grid.width)
    slices = layout.depth * layout.itemsize // (row * split)
    fetches = slices // conv.taps if halo else slices
    band = row * (0.028 * max(columns, 35) if triple else 0.008 * max(columns, 34 + columns / 2))
    pause = bands * 180 if triple else 31
    fetching = 620 * max(fetches / stages, slices / weight_stages * (weight_stages < slices))
    writing = bands * columns * layout.itemsize * 0.22
    weight_bytes = slices * columns * row * (1 if weight_stages == slices else tiles)
    return _Costs(
        grid.blocks * tiles * teams * (slices * bands * band + 3.1 * writing),
        grid.blocks * (weight_bytes + tiles * fetches * buffer_bytes * (1 + 180 / row)),
        grid.rounds * tiles * (max(slices * (0.61 * bands * band + pause), fetching) + writing),
        1200 + (split > 1) * (400 + 7.5 * teams * bands * columns),
    )


def _hopper_weights(conv: Conv, grid: _Grid) -> _Costs:
    down, across, pieces, halo, pixels = grid.read("DOWN ACROSS PIECES HALO PIXELS")
    grad_row, row, stages, cluster = grid.read("GRAD_BYTES ROW_BYTES STAGES CLUSTER")
    slices = ceil_div(grid.tiling[-1], pixels * cluster * grid.depth)
    columns, copies = pieces * row // 2, across * (1 if halo else pieces)
    step = 0.017 * max(columns, 33 + columns / 2)
    return _Costs(
        grid.blocks * slices * pixels * down * across * step,
        grid.blocks * slices * pixels * (down * (grad_row + 11) + copies * (row + 93)),
        grid.blocks * slices * (96 + 220 / stages),
        grid.blocks * (1400 + down * across * grad_row * columns * (0.1 if cluster > 1 else 0.028)),
    )


def _depthwise(conv: Conv, grid: _Grid) -> _Costs:
    layout = layout_of(conv)
    vector, rows, columns, channels, down, across = grid.read(
        "VECTOR ROWS COLUMNS CHANNELS DOWN ACROSS"
    )
    reads = _patch_pixels(conv, rows, columns) * (0.045 + 0.19 * vector * (layout.itemsize == 2))
    thread = vector * rows * columns * (0.2 * conv.taps + 0.087) + reads + 2.1 + 0.087 * conv.taps
    patch_bytes = _patch_pixels(conv, rows * down, columns * across) * channels * layout.itemsize
    return _Costs(
        grid.blocks * (grid.warps * thread + 0.0036 * patch_bytes),
        grid.blocks * patch_bytes * (1 + 15 / (channels * layout.itemsize)),
        grid.rounds * (270 + 0.67 * thread),
        980,
    )


def _patch_pixels(conv: Conv, height: int, width: int) -> int:
    """The inputs under that many outputs, leaving dilation aside."""
    layout = layout_of(conv)
    axes = zip((height, width), layout.stride, layout.kernel_size, strict=True)
    return math.prod((outputs - 1) * stride + kernel for outputs, stride, kernel in axes)


_MODELS: dict[str, Callable[[Conv, _Grid], _Costs]] = {
    "conv_gemm": _gemm,
    "conv_patch": _patch,
    "conv_hopper": _hopper,
    "conv_hopper_weights": _hopper_weights,
    "conv_depthwise": _depthwise,
}
