"""How a block of kernel.cu spends its registers and its shared memory."""

from typing import NamedTuple

from autotune import Device, require
from autotune.plugins.common import sm90
from autotune.plugins.common.product import ceil_div
from autotune.plugins.matmul.algorithms.wgmma_sm90.maps import BOX_ROWS, swizzle
from autotune.plugins.matmul.algorithms.wgmma_sm90.tiling import ROW_BYTES, Tiling
from autotune.plugins.matmul.problems import Matmul

MAX_STAGES = 16

_ENOUGH_STAGES = 4
_MAX_BUFFERS = 4
_MAX_REGISTERS = 255
_OTHER_REGISTERS = 32  # for addresses, counters and the epilogue's first box
_RESIDUAL_REGISTERS = 12


def is_prepared(problem: Matmul) -> bool:
    """Whether some warps must transpose or split the operands in each stage."""
    is_k_major = problem.a.k_major and problem.b.k_major
    return problem.dtype == "float32" or (problem.dtype == "tf32" and not is_k_major)


def is_ragged(problem: Matmul) -> bool:
    return problem.n * problem.itemsize % 16 > 0


def _vectors(problem: Matmul, tiling: Tiling) -> tuple[int, int]:
    """How many vectors of the output a thread has, and the elements in each."""
    length = 8 if problem.itemsize == 2 else 2
    return tiling.m64_tiles * tiling.tile_n // (2 * length), length


class Registers(NamedTuple):
    """The macros of these names."""

    THREADS: int
    CONSUMER_REGISTERS: int
    PRODUCER_REGISTERS: int
    HELD_RESIDUAL: int

    @classmethod
    def of(cls, problem: Matmul, tiling: Tiling) -> "Registers":
        consumers, n, prepared = tiling.consumers, tiling.tile_n, is_prepared(problem)
        resident = tiling.resident
        needed = tiling.m64_tiles * n // 2 + _OTHER_REGISTERS
        needed += problem.bias * (4 + ceil_div(n, 64)) + problem.residual * _RESIDUAL_REGISTERS
        if problem.dtype == "float32":  # A K-tile has its own sums, and A is split in registers.
            needed += n // 2 + 36
        vectors, length = _vectors(problem, tiling)
        vector_registers = length * problem.itemsize // 4
        warps, producer = 4 * consumers + (4 if prepared else 2), 0
        available = min(sm90.registers_per_thread(warps * resident), _MAX_REGISTERS)
        wanted = needed + problem.residual * vectors * vector_registers
        if wanted > available and resident == 1 and consumers > 1:
            warps, producer = 4 * consumers + 4, 56 if prepared else 40 if consumers == 2 else 32
            pool = sm90.registers_per_thread(warps) * (consumers + 1)
            available = (pool - producer) // consumers // 8 * 8
        # The assembler holds one instruction to the launch bounds, whatever a warp gets later.
        at_launch = sm90.registers_per_thread(warps * resident)
        require(n // 2 + _OTHER_REGISTERS <= at_launch, "one MMA does not fit in registers")
        require(needed <= available, "the accumulators do not fit in registers")
        held = min(max((available - needed) // vector_registers, 2), vectors)
        if not problem.residual or is_ragged(problem) or (held < vectors and not tiling.buffers):
            held = 0
        return cls(32 * warps, available if producer else 0, producer, held)


def with_shared_memory(problem: Matmul, device: Device, tiling: Tiling) -> tuple[Tiling, int]:
    """The tiling with its stages and buffers, and the launch's bytes."""
    n, splits, warps = tiling.tile_n, tiling.k_splits, 4 * tiling.consumers
    stage_bytes = ROW_BYTES * (tiling.a_rows + n * (2 if problem.dtype == "float32" else 1))
    buffer_bytes = warps * BOX_ROWS * swizzle(n, problem.itemsize)
    boxes = 16 * warps * tiling.m64_tiles * n * problem.itemsize // buffer_bytes
    most_buffers = 0 if splits > 1 or is_ragged(problem) else min(boxes, _MAX_BUFFERS)
    vectors, length = _vectors(problem, tiling)
    sent_sums = warps * (splits - 1) * ceil_div(vectors, splits) * 32 * length * 4
    overread = ROW_BYTES * tiling.tile_m - stage_bytes  # by the MMAs, where A's rows are few

    def past_stages(buffers: int) -> int:
        return max(buffers * buffer_bytes, sent_sums, overread)

    room = sm90.room_for_stages(device, tiling.resident)
    loads = tiling.k_tiles * tiling.tiles_per_block
    # Stages come first until there are enough, and then buffers.
    beside_one = (room - past_stages(min(most_buffers, 1))) // stage_bytes
    beside_all = (room - past_stages(most_buffers)) // stage_bytes
    stages = min(max(min(beside_one, _ENOUGH_STAGES), beside_all), MAX_STAGES, loads)
    if tiling.keeps_b:
        stages -= stages % tiling.k_tiles
    require(stages >= min(2, loads), "the stages do not fit in shared memory")
    buffers = min((room - stages * stage_bytes) // buffer_bytes, most_buffers)
    nbytes = sm90.SWIZZLE_PERIOD + stages * stage_bytes + past_stages(buffers)
    spreading = sm90.shared_bytes_to_spread(tiling.resident * device.multiprocessors, device)
    return tiling._replace(stages=stages, buffers=buffers), max(nbytes, spreading)
