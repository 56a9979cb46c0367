"""The algorithms: two that keep one total for each output, and two for top-k."""

from collections.abc import Callable

from autotune import Algorithm, Device, Divisor, Launch, Plan, require
from autotune.plugins.reduce.passes import Pass, ceil_div, in_passes, power_of_two, source
from autotune.plugins.reduce.problems import Max, Reduction, Sum, TopK

_ROWS, _COLUMNS = source("rows.cu"), source("columns.cu")
_EXTRACT, _SELECT = source("extract.cu"), source("select.cu")

_WARP = 32
_THREADS = 128
_COLUMN_THREADS = 256
_LONGEST_SUM = 2048  # One thread's float32 sum of more terms loses too much precision.
_LONGEST_EXTRACTION = 64
_MOST_GROUPS = 8


def rows(
    problem: Reduction, device: Device, lanes: int, loads: int, waves: int, prefetch_mb: int
) -> Plan:
    """`lanes` threads for each row. Few rows are cut up, to make `waves` times 1024 threads for
    each multiprocessor."""
    require(problem.inner <= 1, "the axis is not the last")
    vector, macros = 16 // problem.input.itemsize, _total(problem)
    require(lanes == 1 or lanes * vector < 4 * problem.length, "the row is too short to share")

    def lanes_of(number: int, length: int) -> int:
        return min(power_of_two(length // 8), 512) if number else lanes

    def chunks(number: int, length: int) -> int:
        per_row = lanes_of(number, length)
        wanted = 0 if number else _spread(device, waves, problem.outer * per_row)
        return _chunks(length, per_row, wanted, least=vector * loads)

    def launch(step: Pass) -> Launch:
        per_row = lanes_of(step.number, step.length)
        threads = per_row if per_row > _WARP else _THREADS
        kernel = step.kernel(
            _ROWS, "reduce_rows", VECTOR=16 // step.itemsize, LOADS=loads, **macros
        )
        args = step.argument(), per_row.bit_length() - 1
        blocks = ceil_div(step.items() * per_row, threads)
        return Launch(kernel, blocks, threads, args, overlap=True)

    return in_passes(problem, prefetch_mb, chunks, launch)


def columns(
    problem: Reduction, device: Device, depth: int, loads: int, waves: int, prefetch_mb: int
) -> Plan:
    """`depth` threads for each vector of columns, with `waves` as for rows."""
    require(problem.inner > 1, "the axis is the last")
    require(depth == 1 or depth < problem.length, "the axis is too short to share")
    widest, macros = column_vector(problem, device), _total(problem)
    across = problem.inner // widest

    def depth_of(number: int, length: int) -> int:
        return min(power_of_two(length // loads), _COLUMN_THREADS) if number else depth

    def chunks(number: int, length: int) -> int:
        per_column = depth_of(number, length)
        wanted = 0 if number else _spread(device, waves, problem.outer * across * per_column)
        return _chunks(length, per_column, wanted, least=2 * loads)

    def launch(step: Pass) -> Launch:
        per_column = depth_of(step.number, step.length)
        vector, lanes = min(widest, 16 // step.itemsize), _COLUMN_THREADS // per_column
        if across < min(lanes, _WARP):  # Two blocks that shared a narrow row would both fetch it.
            lanes -= lanes % across
        sizes = {"VECTOR": vector, "LOADS": loads, "THREADS": _COLUMN_THREADS}
        kernel = step.kernel(_COLUMNS, "reduce_columns", **sizes, **macros)
        args = step.argument(vector), Divisor(lanes), per_column
        blocks = ceil_div(step.items(vector), lanes)
        return Launch(kernel, blocks, lanes * per_column, args, overlap=True)

    return in_passes(problem, prefetch_mb, chunks, launch)


def extract(problem: TopK, device: Device, lanes: int, items: int, prefetch_mb: int) -> Plan:
    require(problem.k <= _LONGEST_EXTRACTION, "k is too large to take one at a time")

    def launch(step: Pass) -> Launch:
        macros = {"ITEMS": items, "THREADS": _THREADS, "LARGEST": problem.largest}
        kernel = step.kernel(_EXTRACT, "topk_extract", VECTOR=1, **macros)
        args = step.argument(), lanes.bit_length() - 1
        blocks = ceil_div(step.items() * lanes, _THREADS)
        return Launch(kernel, blocks, _THREADS, args, overlap=True)

    return _in_tiles(problem, prefetch_mb, lanes * items, launch)


def select(problem: TopK, device: Device, threads: int, items: int, prefetch_mb: int) -> Plan:
    groups = ceil_div(power_of_two(2 * problem.k), threads)
    require(groups <= _MOST_GROUPS, "the block is too small to sort that many")
    vector = 16 // problem.input.itemsize if problem.inner == 1 else 1

    def launch(step: Pass) -> Launch:
        macros = {"ITEMS": items, "THREADS": threads, "GROUPS": groups, "VECTOR": vector}
        kernel = step.kernel(_SELECT, "topk_select", LARGEST=problem.largest, **macros)
        return Launch(kernel, step.items(), threads, (step.argument(),), overlap=True)

    return _in_tiles(problem, prefetch_mb, threads * items, launch)


def column_vector(problem: Reduction, device: Device) -> int:
    """The most columns that one load can take, and one store of their indices."""
    itemsize = problem.input.itemsize
    stored = max(itemsize, 4 if problem.writes_indices else 0)
    vector = 16 // itemsize if device.alignment >= 16 else max(device.alignment // stored, 1)
    while problem.inner % vector:
        vector //= 2
    return vector


def _total(problem: Reduction) -> dict[str, int]:
    """The macros of total.cuh. Top-k ranks a NaN as the largest value, where min prefers it."""
    if isinstance(problem, TopK):
        require(problem.k == 1, "it finds only the best element")
    largest = problem.largest if isinstance(problem, TopK) else isinstance(problem, Max)
    return {
        "SUM": int(isinstance(problem, Sum)),
        "LARGEST": largest,
        "NAN_WINS": largest or not isinstance(problem, TopK),
        "INDICES": int(problem.writes_indices),
    }


def _spread(device: Device, waves: int, threads: int) -> int:
    return waves * 1024 * device.multiprocessors // max(threads, 1)


def _chunks(length: int, threads: int, wanted: int, least: int) -> int:
    """About `wanted` chunks, if that leaves `least` elements for each of a chunk's threads."""
    return max(min(wanted, length // (threads * least)), ceil_div(length, threads * _LONGEST_SUM))


def _in_tiles(problem: TopK, prefetch_mb: int, tile: int, launch: Callable[[Pass], Launch]) -> Plan:
    """A chunk has at least half a tile, so each pass halves the length or better."""
    require(problem.length <= tile or 4 * problem.k <= tile, "a tile has too few more than k")
    return in_passes(problem, prefetch_mb, lambda number, length: ceil_div(length, tile), launch)


_PREFETCH = {"prefetch_mb": (0, 4, 8)}
_STREAM = {"loads": (4, 8), "waves": (2, 0, 1, 4, 8), **_PREFETCH}
TOTALS = {
    "rows": Algorithm(rows, {"lanes": (32, 1, 2, 4, 8, 16, 64, 128, 256, 512), **_STREAM}),
    "columns": Algorithm(columns, {"depth": (8, 1, 2, 4, 16, 32, 64, 128), **_STREAM}),
}
TOPK = {
    "select": Algorithm(
        select, {"threads": (128, 32, 64, 256, 512), "items": (32, 16, 8), **_PREFETCH}
    ),
    "extract": Algorithm(
        extract, {"lanes": (8, 1, 2, 4, 16, 32), "items": (16, 8, 32), **_PREFETCH}
    ),
    **TOTALS,
}
