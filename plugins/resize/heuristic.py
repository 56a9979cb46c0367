"""The configs for problems that have not been tuned. The thresholds were fitted on an H100."""

import math
from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.resize.problems import Resize

_MOST_FUSED_TAPS = 70  # With more under each pixel, one pass for each axis is quicker.


def configs(problem: Resize, device: Device) -> Iterator[Config]:
    if problem.has_fixed_taps:
        yield from _fixed_taps(problem, device)
        return
    if problem.filter != "nearest":
        yield from _from_tables(problem, device)
    yield from _bands(problem, device)


def _fixed_taps(problem: Resize, device: Device) -> Iterator[Config]:
    taps, group = problem.filter_taps, _group(problem)
    *outer, across = (axis.ratio for axis in problem.axes)
    shrinks = across > 1
    widest = min(_pixels(problem) * group, _widest(problem), 4 if shrinks else 8)
    vector = _spread(problem, device, widest, wanted=512)
    # Where rows are not whole vectors, stores are narrow, and only shared weights repay that.
    row = problem.output_size[-1] * problem.channels
    vector = max(math.gcd(vector, row), min(vector, taps, 2))
    threads = _threads(problem, device, vector)
    skips_rows = any(ratio > taps for ratio in outer)
    prefetch_mb = (
        0 if skips_rows and problem.source.nbytes > device.l2_bytes // 4 else _prefetch_mb(problem)
    )

    shares_rows = taps > 1 and outer and outer[-1] <= max(taps / 2, taps - 2)
    if shares_rows and threads * taps >= (8192 if shrinks else 2048):
        # A long tile spreads the cost of the weights, and a short one keeps the writes in order.
        setup = {2: 4, 4: 8, 6: 20}[taps] * min(vector // group, 2) * len(outer) ** 2
        longest = setup * 4 / problem.source.itemsize / max(outer[-1] / 2, 1) ** 2
        rows = _power_of_two(min(threads / (256 if vector == 8 else 512), longest), 4, 64)
        yield Config("rolling", vector=vector, rows=rows, prefetch_mb=prefetch_mb)
    if taps == 1:
        rows = _power_of_two(threads / 256, 2, 8 if vector * problem.source.itemsize < 8 else 4)
    elif taps == 2:
        rows = _power_of_two(threads / 128, 1, 4)
    else:
        rows = _power_of_two(threads / 256, 1, 1 if shrinks else 4)
    # Starting a block takes as long as a short one runs, so a few waves of them are made fewer.
    tile = {"rows": rows, "threads": 256 if taps == 1 and 200 < threads / rows < 1280 else 128}
    for narrower in (8, 4, 2, 1):
        if narrower <= vector:
            yield Config("direct", vector=narrower, prefetch_mb=prefetch_mb, **tile)


def _from_tables(problem: Resize, device: Device) -> Iterator[Config]:
    """These kernels hold a pixel's weights, so each is rejected where there are too many."""
    group, step, itemsize = _group(problem), _steps(problem)[-1], problem.source.itemsize
    threads, prefetch_mb = _threads(problem, device, group), _prefetch_mb(problem)
    # A small image that grows has too few taps for rolling to spare many loads.
    if threads < (6144 if step <= 0.5 and problem.filter_taps == 2 else 768):
        rows = _power_of_two(threads / 320, 1, 16) if step < 1 else 1
        yield Config("direct", vector=min(group, 4), rows=rows, prefetch_mb=prefetch_mb)
    span = problem.filter_taps * step
    is_long = span > 7 and threads > 3000
    if is_long or step > (1.75 if group * itemsize <= 4 else 3):
        yield from _staged(problem, device)
    widest = max(group, 4 if step <= 1 or span < 3.5 else 2 if span < 7 else 1)
    vector = _spread(problem, device, min(widest, _widest(problem)), wanted=1024)
    if group * itemsize == 16:
        longest = 8 if span < 7 else 32
    else:
        longest = 32 // itemsize if span < 3.5 else 32
    rows = _power_of_two(_threads(problem, device, vector) / 576, 2 if step > 1.4 else 4, longest)
    yield Config("rolling", vector=vector, rows=rows, prefetch_mb=prefetch_mb)
    yield from _staged(problem, device)


def _staged(problem: Resize, device: Device) -> Iterator[Config]:
    """A long tile reads few rows twice, but there must be enough tiles to fill the device."""
    steps = _steps(problem)
    columns = _threads(problem, device, 1) * steps[-1]
    # Neighbouring strips share this many columns, so a wide filter or many channels need wide ones.
    overlap = problem.filter_taps * steps[-1] * min(problem.channels, 32)
    is_wide = (columns > 16384 and problem.channels > 1) or overlap > 180
    vector = min(_widest(problem), 8 if is_wide else 4)
    rows = _power_of_two(columns / vector / 384, 2, 32)
    is_crowded = rows == 2 and columns > 1024
    rows = 4 if is_crowded else rows
    threads = 256 if is_crowded or overlap > 40 * vector else 128
    sizes = {"vector": vector, "threads": threads, "rows": rows}
    loads = 8 if steps[0] >= 2 and rows > 4 else 4
    yield Config("staged", loads=loads, batch=min(rows, 4), **sizes)


def _bands(problem: Resize, device: Device) -> Iterator[Config]:
    taps, group = problem.filter_taps, _group(problem)
    steps = _steps(problem)
    spans = [taps * (max(step, 1) if problem.antialias else step) for step in steps]
    is_starved = taps > 1 and _threads(problem, device, group) < 256
    if math.prod(spans) > (_MOST_FUSED_TAPS // 2 if is_starved else _MOST_FUSED_TAPS):
        yield Config("separable", vector=_widest(problem))

    step, across, down = steps[-1], spans[-1], spans[-2] if len(spans) > 1 else 1
    pixels = 4 if across <= 3 else 2 if across <= 6 and group == 1 else 1
    vector = _spread(problem, device, min(pixels * group, _widest(problem)), wanted=512)
    if _threads(problem, device, vector) < 256:
        vector = min(vector, 4)
    rows = _power_of_two(_threads(problem, device, vector) / 512, 1, 2 if taps == 1 < across else 4)
    if across <= 1:
        sums, loads, ahead = rows, (1, 1), 4 if rows == 4 else 0
    elif step < 1:
        sums, loads, ahead = rows, (2, 2), 0
    else:
        is_tall = (taps == 1 and rows > 1) or down >= 2 * across
        sums, loads, ahead = min(rows, max(taps, 2), 4), (4, 2) if is_tall else (2, 4), 0
    tile = {"vector": vector, "rows": rows, "prefetch_mb": _prefetch_mb(problem)}
    yield Config("banded", sums=sums, loads=loads, ahead=ahead, **tile)


def _prefetch_mb(problem: Resize) -> int:
    """A source of a few megabytes is best fetched almost whole, while the previous kernel ends."""
    return 4 if 2 << 20 < problem.source.nbytes < 20 << 20 else 2


def _steps(problem: Resize) -> list[float]:
    """The source pixels to one of the destination, along each axis."""
    sizes = zip(problem.source.shape[1:-1], problem.destination.shape[1:-1], strict=True)
    return [source / destination for source, destination in sizes]


def _pixels(problem: Resize) -> int:
    """The most in one vector. More spread a warp's loads, above all when they skip pixels."""
    taps, is_narrow = problem.filter_taps, problem.source.itemsize < 4
    if problem.axes[-1].ratio > 1:
        return 4 if taps == 1 else 2 if _group(problem) == 1 and (taps != 4 or is_narrow) else 1
    return (8 if is_narrow else 2) if taps == 2 else 4


def _widest(problem: Resize) -> int:
    return min(16 // problem.source.itemsize, 8)


def _group(problem: Resize) -> int:
    """The most elements of one pixel that a load can take."""
    return math.gcd(problem.channels, _widest(problem))


def _threads(problem: Resize, device: Device, vector: int) -> float:
    """How many each multiprocessor would have, with one row in a tile."""
    return problem.destination.size / vector / device.multiprocessors


def _spread(problem: Resize, device: Device, vector: int, wanted: int) -> int:
    """A small problem is over when one thread is, so each gets little: down to one pixel."""
    while vector > _group(problem) and _threads(problem, device, vector) < wanted:
        vector //= 2
    return vector


def _power_of_two(near: float, least: int, most: int) -> int:
    return 1 << round(math.log2(min(max(near, least), most)))
