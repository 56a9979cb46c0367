"""The configs for problems that have not been tuned. The thresholds were fitted on an H100."""

import math
from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.reduce.algorithms import column_vector
from autotune.plugins.reduce.passes import ceil_div, power_of_two
from autotune.plugins.reduce.problems import Reduction, TopK

_PREFETCH_MB = 4
_FEW_THREADS = 384  # for each multiprocessor; fewer cannot keep memory busy


def total(problem: Reduction, device: Device) -> Iterator[Config]:
    name, params = ("rows", _rows) if problem.inner <= 1 else ("columns", _columns)
    yield Config(name, **params(problem, device), prefetch_mb=_PREFETCH_MB)


def topk(problem: TopK, device: Device) -> Iterator[Config]:
    if problem.k == 1:
        yield from total(problem, device)
    for name, params in _tiles(problem, device):
        yield Config(name, **params, prefetch_mb=_PREFETCH_MB)


def _rows(problem: Reduction, device: Device) -> dict[str, int]:
    """A row is quickest when its threads have all of it in flight at once."""
    vectors = ceil_div(problem.length * problem.input.itemsize, 16)
    is_one_wave = 0.8 < problem.outer / device.multiprocessors <= 2
    if vectors <= (16384 if is_one_wave else 4096):
        lanes = power_of_two(ceil_div(vectors, 8 if vectors > 64 else 4))
        if problem.outer > 4 * device.multiprocessors:  # Few large blocks would fit at a time.
            lanes = min(lanes, 128)
        # Fewer lanes would read less than 64 bytes at a time, or leave the device idle.
        filling = power_of_two(_FEW_THREADS * device.multiprocessors // max(problem.outer, 1))
        lanes = min(max(lanes, 4 * (vectors >= 8), min(filling, power_of_two(vectors // 2))), 512)
        return {"lanes": lanes, "loads": 8 if vectors > 4 * lanes else 4, "waves": 0}
    if problem.input.nbytes < device.l2_bytes // 4:
        return {"lanes": 32, "loads": 4, "waves": 1}
    return {"lanes": 128, "loads": 8, "waves": 8}


def _columns(problem: Reduction, device: Device) -> dict[str, int]:
    """Depth fills the device, as far as it leaves a warp's loads contiguous and a thread some."""
    vector = column_vector(problem, device)
    across, wanted = problem.inner // vector, _FEW_THREADS * device.multiprocessors
    side_by_side = min(power_of_two(across), 16 if problem.input.nbytes > device.l2_bytes else 8)
    filling = power_of_two(wanted // max(problem.outer * across, 1))
    depth = min(max(filling, 8), 256 // side_by_side, power_of_two(problem.length // 6), 128)
    is_starved = problem.outer * across * depth < wanted and problem.length > 24 * depth
    # Eight loads beside many totals would take too many registers.
    loads = 4 if vector * (1 + problem.writes_indices) >= 8 else 8
    return {"depth": depth, "loads": loads, "waves": int(is_starved)}


def _tiles(problem: TopK, device: Device) -> Iterator[tuple[str, dict[str, int]]]:
    k, length = problem.k, problem.length
    # Extraction goes over its elements k times, where selection has a fixed cost for each chunk.
    if length <= 512 and k * max(length, 64) <= (2048 if problem.inner == 1 else 8192):
        yield "extract", {"lanes": power_of_two(ceil_div(length, 16)), "items": 16}
    if problem.inner >= 4 and k <= 8:
        yield "extract", {"lanes": 8, "items": 32}
    one_pass = power_of_two(ceil_div(length, 32))
    # A small input is quickest in the smallest blocks that need only two passes.
    two_passes = min(power_of_two(ceil_div(math.isqrt(length * k), 32)), 128)
    chunked = two_passes if problem.input.nbytes < device.l2_bytes // 3 else 128
    sorting = power_of_two(k) // (2 if length > 256 else 4)
    threads = min(max(one_pass if one_pass <= 512 else chunked, sorting, 32), 512)
    items = min(max(power_of_two(ceil_div(length, threads)), 8), 32)
    yield "select", {"threads": threads, "items": items}
