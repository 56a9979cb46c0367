"""What both CUDA compilers share: the architecture's name, and the report of ptxas."""

import re

import msgspec

from autotune.backends.binaries import Binary, described
from autotune.contract import CompileError, Kernel

# Code with this note has been seen to copy accumulators before their wait, and so to be wrong.
_WAIT_INJECTED = "warpgroup.wait is injected"
# A cooperative launch puts the address of the grid's barrier in these two registers.
_GRID_BARRIER = re.compile(r"%envreg[12]\b")
_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)")


def architecture(capability: int) -> str:
    """Hopper's own instructions, such as wgmma, need the "a" target."""
    return "sm_90a" if capability == 90 else f"sm_{capability}"


def reported(kernel: Kernel, image: bytes, symbol: str, report: str, ptx: str) -> Binary:
    """The binary of a cubin, with the resources that the report gives for `symbol`."""
    if _WAIT_INJECTED in report and dict(kernel.defines).get("AUTOTUNE_STRICT_WGMMA") != "0":
        raise CompileError(
            "error: ptxas moves accumulators while wgmma may write them; wait for the wgmma "
            "before they are used, or define AUTOTUNE_STRICT_WGMMA as 0 to take this code"
        )
    # ptxas reports on every kernel of the source in turn.
    own = report.partition(f"entry function '{symbol}'")[2].partition("Compiling entry")[0]
    return described(
        image,
        symbol,
        registers=_largest(r"Used (\d+) registers", own),
        spilled_bytes=_largest(r"(\d+) bytes spill stores", own),
        shared_bytes=_largest(r"(\d+) bytes smem", own),
        is_cooperative=_waits_for_grid(ptx, symbol) or msgspec.UNSET,
    )


def _waits_for_grid(ptx: str, symbol: str) -> bool:
    """Whether the kernel, or a function that it reaches, has a `grid.sync()`."""
    if not _GRID_BARRIER.search(ptx):
        return False
    _, *parts = _FUNCTION.split(re.sub("//.*", "", ptx))
    bodies = dict(
        zip(parts[::2], parts[1::2], strict=True)
    )  # A definition follows its declaration.
    reached = [symbol]
    for name in reached:
        reached += bodies.keys() & set(re.findall(r"[\w$]+", bodies[name])).difference(reached)
    return any(_GRID_BARRIER.search(bodies[name]) for name in reached)


def _largest(pattern: str, report: str) -> int:
    return max(map(int, re.findall(pattern, report)), default=0)
