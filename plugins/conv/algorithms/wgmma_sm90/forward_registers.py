"""How forward.cu divides a multiprocessor's registers."""

from autotune import require
from autotune.plugins.common.sm90 import max_warps, registers_per_thread
from autotune.plugins.conv.algorithms.wgmma_sm90.weights import Weights
from autotune.plugins.conv.common.geometry import ceil_div, geometry_of
from autotune.plugins.conv.problems import WithPrologue

_BLOCK_WARPS = 32  # the most that a block can have
_LEAST_BOUND_WARPS = 12  # This leaves a thread 168 registers, which most configs stay within.
_OTHER_REGISTERS = 32  # for addresses and counters
_SPARE_REGISTERS = 24  # the compiler makes no use of more
# By the number of consumers: their registers and the producers', once those have given theirs up.
_REALLOCATED = {2: (232, 40), 3: (160, 32)}


def budget(
    weights: Weights, consumers: int, m64_tiles: int, tile_n: int, resident: int
) -> tuple[int, dict[str, int]]:
    """The block's threads, and the macros that say how many registers each has and for what.

    The launch bounds only cap registers, by a number of warps. They are not the launch's size.
    """
    geometry, tf32x3 = geometry_of(weights.conv), weights.conv.dtype == "float32"
    warps = 4 * consumers + (4 if tf32x3 else 2)
    split_operands = tile_n // 2 + weights.row_bytes // 4 if tf32x3 else 0
    # A prologue holds a K-tile of A, and the factors of two steps.
    fragments = 4 * (m64_tiles * weights.k_steps + 5) * isinstance(weights.conv, WithPrologue)
    needed = m64_tiles * tile_n // 2 + split_operands + fragments + _OTHER_REGISTERS
    late_residual = geometry.residual and (
        geometry.batch_norm or geometry.residual_last or geometry.phases > 1 or weights.ragged > 0
    )
    holdable = late_residual and not weights.ragged
    residual = holdable * (m64_tiles * tile_n * geometry.itemsize // 8 + 8)
    # Configs that leave a thread all the registers it can use get one bound, and so one kernel.
    roomy_warps = min(max_warps(needed + residual + _SPARE_REGISTERS), _BLOCK_WARPS)
    bound_warps = max(warps * resident, roomy_warps, _LEAST_BOUND_WARPS)
    if needed > registers_per_thread(bound_warps):
        bound_warps = warps * resident
    available, producer_registers = min(registers_per_thread(bound_warps), 255), 0
    if needed + residual > available and resident == 1 and consumers in _REALLOCATED and not tf32x3:
        available, producer_registers = _REALLOCATED[consumers]
        warps = bound_warps = 4 * consumers + 4
    require(needed <= available, "the accumulators do not fit in registers")
    bound_blocks = ceil_div(bound_warps, _BLOCK_WARPS)
    return 32 * warps, {
        "MAX_THREADS": 128 * ceil_div(bound_warps, 4) // bound_blocks // 32 * 32,
        "RESIDENT": bound_blocks,
        "CONSUMER_REGISTERS": available if producer_registers else 0,
        "PRODUCER_REGISTERS": producer_registers,
        "LATE_RESIDUAL": late_residual,
        "HOLD_RESIDUAL": holdable and needed + residual <= available,
    }
