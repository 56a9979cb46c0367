"""The configs for problems that have not been tuned. The thresholds were fitted on an H100."""

from collections.abc import Iterator

from autotune import Config, Device
from autotune.plugins.pool.geometry import SlidingAxis
from autotune.plugins.pool.layout import VECTORS, widest_vector
from autotune.plugins.pool.problems import Pool

_FEW_TAPS = 16  # One thread reduces this many taps sooner than a block could share them out.
_MANY_TAPS = 2048


def forward(pool: Pool, device: Device) -> Iterator[Config]:
    widest = widest_vector(pool, device, pool.writes_indices)
    outputs = pool.output.size // device.multiprocessors
    shared = list(_shared_windows(pool, device, widest))
    if pool.taps > max(outputs, _FEW_TAPS) and device.is_gpu:
        yield from shared
    # Indices make a thread's work longest, and a sum of 16-bit values is quickest in pairs.
    wanted = 2048 if pool.writes_indices else 512
    least = 1 if pool.is_max else 4 // pool.input.itemsize
    vector = _spread(device, widest, pool.output.size, wanted, least)
    yield _unrolled("window", pool, device, vector)
    if pool.taps > max(outputs // 128, _FEW_TAPS):
        yield from shared
    yield Config("direct", tile=4, vector=vector, threads=128)
    yield Config("direct", tile=1, vector=vector, threads=128)
    yield from shared


def backward(pool: Pool, device: Device) -> Iterator[Config]:
    widest = widest_vector(pool, device, pool.is_max)
    yield Config("broadcast", tile=2, vector=widest, threads=256)
    yield _unrolled("cells", pool, device, _spread(device, widest, pool.output.size, 256))
    vector = _spread(device, widest, pool.input.size, 128)
    if pool.input.size >= 4096 * vector * device.multiprocessors:
        yield Config("gather", tile=4, vector=vector, threads=128)
    yield Config("gather", tile=1, vector=vector, threads=128)


def _unrolled(algorithm: str, pool: Pool, device: Device, vector: int) -> Config:
    """Eight bytes a thread suit all but the largest, and a tile only windows that overlap much."""
    vector = _spread(device, vector, pool.output.size, 16384, least=8 // pool.input.itemsize)
    first = pool.axes[0]
    overlaps = isinstance(first, SlidingAxis) and first.kernel > 2 * first.stride
    plenty = pool.output.size >= 2048 * vector * device.multiprocessors
    tile = 2 if overlaps and plenty and first.outputs > 1 else 1
    return Config(algorithm, tile=tile, vector=vector, threads=128, prefetch_mb=1)


def _shared_windows(pool: Pool, device: Device, widest: int) -> Iterator[Config]:
    widest = min(widest, 2) if pool.is_max else widest  # Merging maxima is slow.
    reads = pool.output.size * pool.taps
    vector = _spread(device, widest, reads, 8192, least=8 // pool.input.itemsize)
    # Large blocks need fewer splits, and adding up many takes as long as reading a small input.
    if pool.taps >= _MANY_TAPS and pool.input.nbytes < device.l2_bytes:
        yield Config("split", tile=8, vector=vector, threads=512, waves=4)
    # A narrower vector puts more lanes on the channels, so a small window keeps them all busy.
    for narrower in VECTORS[VECTORS.index(vector) :]:
        yield Config("split", tile=4, vector=narrower, threads=256, waves=4)


def _spread(device: Device, vector: int, elements: int, wanted: int, least: int = 1) -> int:
    """A vector so narrow that each multiprocessor has `wanted` of them, down to `least`.

    A small problem is over when one thread is, so each thread gets as little as it can.
    """
    while device.is_gpu and vector > max(least, 1):
        if elements >= wanted * vector * device.multiprocessors:
            break
        vector //= 2
    return vector
